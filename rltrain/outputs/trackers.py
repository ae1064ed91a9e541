"""The callbacks `wandb` and `mlflow`, which copy a run's settings and curves to those services."""

import re
import time
from collections.abc import Iterator, Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rltrain.errors import UsageError


def _library(name: str) -> Any:
    if find_spec(name) is None:
        raise UsageError(f'It is not installed. Run: pip install "rltrain[{name}]"')
    return import_module(name)


class WeightsAndBiases:
    """Its keywords are those of `wandb.init`. Each behaviour's curves run over its own steps."""

    def __init__(self, **keywords: Any) -> None:
        self._wandb, self._keywords = _library("wandb"), keywords
        self._behaviors: set[str] = set()

    def on_start(self, settings: Mapping[str, Any], folder: Path) -> None:
        usual = {"name": settings["checkpoint_settings"]["run_id"], "dir": folder / "run_logs"}
        self._run = self._wandb.init(**usual | {"config": settings} | self._keywords)

    def on_summary(self, behavior: str, step: int, values: Mapping[str, float]) -> None:
        if behavior not in self._behaviors:
            self._behaviors.add(behavior)
            self._run.define_metric(f"{behavior}/*", step_metric=f"{behavior}/step")
        self._run.log({f"{behavior}/{tag}": x for tag, x in {**values, "step": step}.items()})

    def on_evaluation(self, behavior: str, step: int, scores: Mapping[str, float]) -> None:
        self.on_summary(behavior, step, {f"Evaluation/{name}": x for name, x in scores.items()})

    def on_end(self, summary: Mapping[str, Any]) -> None:
        self._run.finish(exit_code=int(summary["stopped_because"] == "error"))


class MLflow:
    """Logs to an experiment at `tracking_uri`, which is MLflow's default if it is left out."""

    def __init__(self, tracking_uri: str | None = None, experiment: str = "rltrain") -> None:
        self._mlflow, self._experiment = _library("mlflow"), experiment
        self._client = self._mlflow.MlflowClient(tracking_uri)

    def on_start(self, settings: Mapping[str, Any], folder: Path) -> None:
        client, name = self._client, settings["checkpoint_settings"]["run_id"]
        known = client.get_experiment_by_name(self._experiment)
        experiment = known.experiment_id if known else client.create_experiment(self._experiment)
        self._id = client.create_run(experiment, run_name=name).info.run_id
        parameters = [self._mlflow.entities.Param(_key(k), v) for k, v in _leaves(settings)]
        client.log_batch(self._id, params=parameters)

    def on_summary(self, behavior: str, step: int, values: Mapping[str, float]) -> None:
        metric, now = self._mlflow.entities.Metric, int(1000 * time.time())
        metrics = [metric(_key(f"{behavior}/{tag}"), x, now, step) for tag, x in values.items()]
        self._client.log_batch(self._id, metrics=metrics)

    def on_evaluation(self, behavior: str, step: int, scores: Mapping[str, float]) -> None:
        self.on_summary(behavior, step, {f"Evaluation/{name}": x for name, x in scores.items()})

    def on_end(self, summary: Mapping[str, Any]) -> None:
        statuses = {"error": "FAILED", "interrupted": "KILLED"}
        self._client.set_terminated(self._id, statuses.get(summary["stopped_because"], "FINISHED"))


def _key(name: str) -> str:
    """MLflow allows only some characters in a name."""
    return re.sub(r"[^\w ./-]", "_", name)[:250]


def _leaves(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value)[:500]
