"""Puts a config's wrappers around a Gymnasium or PettingZoo environment."""

import traceback
from collections.abc import Sequence
from typing import Any

from rltrain.config.named_code import create, failure, resolve
from rltrain.config.references import Reference
from rltrain.environments.spaces.layers import attributes_named, layers_of, remote_copies_have
from rltrain.errors import RunError, UsageError

# What a wrapper keeps running statistics in, the harm that they do, and what replaces them.
_RUNNING_STATISTICS = {
    "obs_rms": (
        "NormalizeObservation, keeps running statistics that cannot be saved, so evaluation, a "
        "resumed run and the exported model would see other numbers than training did. Remove "
        "it, and set network_settings.normalize: true."
    ),
    "return_rms": (
        "NormalizeReward, scales rewards by running statistics, so no reported score would be the "
        "task's. Remove it, and set hyperparameters.normalize_rewards: true if the trainer has it."
    ),
}


class Wrappers:
    """Make this before the environment: importing a wrapper's package may register its tasks."""

    def __init__(self, references: Sequence[Reference]) -> None:
        self._references = references
        self._makers: dict[int, Reference | None] = {}  # of each layer, by its id
        # A wrapper may need the environment to be made with certain arguments.
        needs = (getattr(resolve(each), "env_kwargs", {}) for each in references)
        self.env_kwargs: dict[str, Any] = {k: v for each in needs for k, v in each.items()}

    def around(self, env: Any) -> Any:
        _refuse_running_statistics(env, "env_settings.env")
        self._makers |= dict.fromkeys(map(id, layers_of(env)))
        for reference in self._references:
            env = create(reference, env)
            if not (hasattr(env, "step") and hasattr(env, "reset")):
                kind = type(env).__name__
                raise UsageError(f"{reference.label} gives a {kind}, but must give an environment.")
            for layer in layers_of(env):
                self._makers.setdefault(id(layer), reference)
            _refuse_running_statistics(env, reference.label)
        return env

    def failure(self, owner: str, when: str, error: BaseException) -> RunError:
        """The error for a failed call. It names the wrapper, if the innermost layer was one."""
        callers = (
            frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)
        )
        layers = [id(each) for each in callers if id(each) in self._makers]
        wrapper = self._makers[layers[-1]] if layers else None
        return failure(wrapper.label if wrapper else owner, when, error)


def _refuse_running_statistics(env: Any, owner: str) -> None:
    """Statistics that the user has loaded and frozen are the same everywhere, and may stay."""
    for name, harm in _RUNNING_STATISTICS.items():
        holders = [layer for layer in layers_of(env) if name in getattr(layer, "__dict__", ())]
        updating = [getattr(layer, "update_running_mean", True) for layer in holders]
        if remote_copies_have(env, name):
            updating += attributes_named(env, "update_running_mean") or [True]
        if any(updating):
            raise UsageError(f"{owner}: a wrapper, such as {harm}")
