"""Scoring a saved policy, without changing it."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

from rltrain.errors import RunError
from rltrain.training.interrupts import stop_requests
from rltrain.workflows.staging import stage_models


def evaluate(
    model: str | Path,
    *,
    episodes: int = 10,
    seed: int = 0,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, dict[str, float]]:
    """Play the best actions, and return each behaviour's episodes, mean_reward and std_reward.

    `model` is a run's folder, a `.pt` or an `.onnx`. It plays where it was trained, unless
    `overrides` (dotted paths, as for `--set`) say otherwise.
    """
    overrides = {"env_settings.seed": seed, **(overrides or {})}
    with stop_requests() as stop, stage_models(Path(model), overrides, episodes) as (stage, names):
        played = stage.play(episodes, None, stop.is_set)
    if played is None:
        raise RunError("The evaluation was interrupted before its episodes had ended.")
    return {
        names[behavior]: {
            "episodes": len(returns),
            "mean_reward": fmean(returns),
            "std_reward": pstdev(returns),
        }
        for behavior, returns in played.items()
    }
