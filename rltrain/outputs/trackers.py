"""The callbacks `wandb` and `mlflow`, which copy a run's settings and curves to those services."""

import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import chdir, suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

from rltrain.errors import UsageError
from rltrain.outputs.files import best_effort, write_json
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.tracker_thread import TrackerThread

Settings = Mapping[str, Any]


class Tracker(ABC):
    """A callback that keeps one run of a service for all launches of a training run.

    The abstract methods are called in a `TrackerThread`, and may be slow or fail.
    """

    library: ClassVar[str]

    def __init__(self) -> None:
        if find_spec(self.library) is None:
            raise UsageError(f'It is not installed. Run: pip install "rltrain[{self.library}]"')
        self._directory = Path.cwd()

    @abstractmethod
    def open(self, settings: Settings, logs: Path, earlier: str | None) -> str:
        """Go on in the service's run with the id `earlier`, or begin one. Return its id."""

    @abstractmethod
    def log(self, behavior: str, step: int, values: Mapping[str, float], when: float) -> None: ...

    @abstractmethod
    def finish(self, reason: str) -> None: ...

    def on_start(self, settings: Settings, folder: Path) -> None:
        connect = partial(self._connect, settings, RunFolder(folder).logs)
        self._thread = TrackerThread(self.library, connect)
        with chdir(self._directory):  # from which a local store's path counts
            self._thread.start()

    def on_summary(self, behavior: str, step: int, values: Mapping[str, float]) -> None:
        self._thread.send(partial(self.log, behavior, step, dict(values), time.time()))

    def on_evaluation(self, behavior: str, step: int, scores: Mapping[str, float]) -> None:
        self.on_summary(behavior, step, {f"Evaluation/{name}": x for name, x in scores.items()})

    def on_end(self, summary: Mapping[str, Any]) -> None:
        self._thread.send(partial(self.finish, summary["stopped_because"]))
        self._thread.close()

    def _connect(self, settings: Settings, logs: Path) -> None:
        mode, path = settings["checkpoint_settings"], logs / f"{self.library}.json"
        if mode["inference"]:  # which is no part of the training run
            self.open(settings, logs, None)
            return
        earlier = None
        if mode["resume"]:
            # By run id, so that a copy of the folder does not write into the original's curves.
            with suppress(OSError, ValueError, LookupError, TypeError):
                earlier = json.loads(path.read_bytes())[mode["run_id"]]
        opened = self.open(settings, logs, earlier)
        with best_effort():
            write_json(path, {mode["run_id"]: opened})


class WeightsAndBiases(Tracker):
    """Its keywords are those of `wandb.init`. Each behaviour's curves run over its own steps."""

    library = "wandb"

    def __init__(self, **keywords: Any) -> None:
        super().__init__()
        self._keywords = keywords
        self._behaviors: set[str] = set()

    def open(self, settings: Settings, logs: Path, earlier: str | None) -> str:
        usual = {"name": settings["checkpoint_settings"]["run_id"], "dir": logs, "config": settings}
        if earlier:
            usual |= {"id": earlier, "resume": "allow", "allow_val_change": True}
        self._run = import_module("wandb").init(**usual | self._keywords)
        return str(self._run.id)

    def log(self, behavior: str, step: int, values: Mapping[str, float], when: float) -> None:
        if behavior not in self._behaviors:
            self._run.define_metric(f"{behavior}/*", step_metric=f"{behavior}/step")
            self._behaviors.add(behavior)
        self._run.log({f"{behavior}/{tag}": x for tag, x in {**values, "step": step}.items()})

    def finish(self, reason: str) -> None:
        self._run.finish(exit_code=int(reason == "error"))


class MLflow(Tracker):
    """Logs to an experiment at `tracking_uri`, which is MLflow's default if it is left out."""

    library = "mlflow"

    def __init__(self, tracking_uri: str | None = None, experiment: str = "rltrain") -> None:
        super().__init__()
        self._uri, self._experiment = tracking_uri, experiment
        self._metric_names = MLflowNames()

    def open(self, settings: Settings, logs: Path, earlier: str | None) -> str:
        self._mlflow = import_module("mlflow")
        self._client = self._mlflow.MlflowClient(self._uri)
        if run := self._active_run(earlier):
            self._client.update_run(run.info.run_id, status="RUNNING")
        else:
            name = settings["checkpoint_settings"]["run_id"]
            run = self._client.create_run(self._experiment_id(), run_name=name)
        self._id: str = run.info.run_id
        self._thread.send(partial(self._log_settings, settings, run.data.params))
        return self._id

    def log(self, behavior: str, step: int, values: Mapping[str, float], when: float) -> None:
        metric, names = self._mlflow.entities.Metric, self._metric_names
        metrics = [
            metric(names.of(f"{behavior}/{tag}"), value, int(1000 * when), step)
            for tag, value in values.items()
        ]
        self._client.log_batch(self._id, metrics=metrics)

    def finish(self, reason: str) -> None:
        statuses = {"error": "FAILED", "interrupted": "KILLED"}
        self._client.set_terminated(self._id, statuses.get(reason, "FINISHED"))

    def _active_run(self, run_id: str | None) -> Any:
        """The run with this id, or None if it was deleted or is in another store."""
        if run_id is None:
            return None
        try:
            run = self._client.get_run(run_id)
        except self._mlflow.MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        return run if run.info.lifecycle_stage == "active" else None

    def _experiment_id(self) -> str:
        """A deleted experiment keeps its name and takes no runs, so a number is added to it."""
        name, number = self._experiment, 1
        while known := self._client.get_experiment_by_name(name):
            if known.lifecycle_stage == "active":
                return str(known.experiment_id)
            number += 1
            name = f"{self._experiment}-{number}"
        return str(self._client.create_experiment(name))

    def _log_settings(self, settings: Settings, logged: Mapping[str, str]) -> None:
        """A parameter cannot be changed, so one that a resume changes becomes a tag."""
        entities, names = self._mlflow.entities, MLflowNames()
        parameters, tags = [], []
        for path, text in dict(_leaves(settings)).items():
            if (name := names.of(path)) not in logged:
                parameters.append(entities.Param(name, text))
            elif text != logged[name]:
                tags.append(entities.RunTag(f"resumed.{name}", text))
        self._client.log_batch(self._id, params=parameters, tags=tags)


class MLflowNames:
    """Gives each name one of its own that MLflow accepts: a normal path, of certain characters."""

    def __init__(self) -> None:
        self._given: dict[str, str] = {}

    def of(self, name: str) -> str:
        if name not in self._given:
            parts = re.sub(r"[^\w ./-]", "_", name).split("/")
            path = "/".join(re.sub(r"^\.", "_", part) or "_" for part in parts)
            stem = path[:230].rstrip("/")  # MLflow's limit is 250
            numbered = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
            self._given[name] = next(x for x in numbered if x not in self._given.values())
        return self._given[name]


def _leaves(settings: Settings, prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", str(value)[:500]
