"""Puts a config's wrappers around a Gymnasium or PettingZoo environment."""

import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium

from rltrain.config.importing import create, failure, resolve
from rltrain.config.references import Reference
from rltrain.environments.layers import layers_of
from rltrain.environments.misreadings import warn_once
from rltrain.errors import RunError, UsageError

# What a wrapper of Gymnasium's keeps running statistics in, and the setting that replaces it.
_RUNNING_STATISTICS = {
    "obs_rms": "network_settings.normalize",
    "return_rms": "hyperparameters.normalize_rewards, if the trainer has it",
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
        self._makers |= dict.fromkeys(map(id, layers_of(env)))
        for reference in self._references:
            env = create(reference, env)
            if not (hasattr(env, "step") and hasattr(env, "reset")):
                kind = type(env).__name__
                raise UsageError(f"{reference.label} gives a {kind}, but must give an environment.")
            for layer in layers_of(env):
                if self._makers.setdefault(id(layer), reference) is reference:
                    _warn_of_statistics(layer, reference)
        return env

    def failure(self, owner: str, when: str, error: BaseException) -> RunError:
        """The error for a failed call. It names the wrapper, if the innermost layer was one."""
        callers = (
            frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)
        )
        layers = [id(each) for each in callers if id(each) in self._makers]
        wrapper = self._makers[layers[-1]] if layers else None
        return failure(wrapper.label if wrapper else owner, when, error)

    def metadata(self, env: Any) -> dict[str, Any]:
        """What a trainer is to know of the wrapped environment, for its spec."""
        return dict(self._facts(env)) if self._references else {}

    def _facts(self, env: Any) -> Iterator[tuple[str, Any]]:
        if any(getattr(layer, "learns_from_clipped_rewards", False) for layer in layers_of(env)):
            yield "clips_rewards", True
        # Only the outermost layer is sure to give the stack as it made it.
        if (
            isinstance(env, gymnasium.wrappers.FrameStackObservation)
            and env.padding_type == "reset"
        ):
            yield "stacked_frames", int(env.stack_size)


def _warn_of_statistics(layer: Any, reference: Reference) -> None:
    for name in _RUNNING_STATISTICS.keys() & getattr(layer, "__dict__", {}).keys():
        warn_once(
            f"{reference.label} keeps running statistics, which are not saved. So evaluation, a "
            "resumed run and the exported model would get other numbers than training did. "
            f"Remove it, and set {_RUNNING_STATISTICS[name]}."
        )
