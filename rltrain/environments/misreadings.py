"""Warnings about what a Python environment offers in a form that rltrain drops or misreads."""

import inspect
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

logger = logging.getLogger(__name__)

MASK_KEY = "action_mask"
# The keys and methods under which other libraries look for the allowed actions: sb3-contrib,
# OpenSpiel, SMAC, RLlib and others.
MASK_NAMES = frozenset(
    f"{verb}{name}"
    for verb in ("", "get_")
    for name in (
        *("action_mask", "action_masks", "actions_mask", "avail_agent_actions"),
        *(
            f"{which}_{what}"
            for which in ("legal", "illegal", "valid", "invalid", "avail", "available", "allowed")
            for what in ("actions", "moves", "mask", "action_mask", "action_masks", "actions_mask")
        ),
    )
)
# Tianshou's key. It could be any kind of mask, so its size must fit the actions too.
VAGUE_MASK_NAMES = frozenset(("mask", "masks"))
_ALL_MASK_NAMES = MASK_NAMES | VAGUE_MASK_NAMES
_DEEPEST_WRAPPING = 100


@cache
def warn_once(message: str) -> None:
    """Log a warning once in this process, however many copies of the environment cause it."""
    logger.warning(message)


class ForeignMasks:
    """Warns if an environment gives no `action_mask`, but has a mask in another library's form."""

    def __init__(self, owner: str, mask_size: int, env: Any = None) -> None:
        self._owner, self._mask_size = owner, mask_size
        self.is_settled = not mask_size  # true once there is nothing more to look for
        self._place = next(_mask_attributes(env), None)
        self._looks = 0

    def note_action_mask(self) -> None:
        """Stop looking, since the environment has given an `action_mask`."""
        self.is_settled = True

    def look(self, observations: Sequence[Any], infos: Sequence[Any]) -> None:
        """Look at a batch that came without an `action_mask`."""
        self._looks += 1
        if not self._place:
            self._place = self._find("info", infos[:1]) or self._find(
                "observation", observations[:1] if self._looks <= 2 else ()
            )
        # Some environments give their `action_mask` from `step` only, so wait for one step.
        if self._place and self._looks > 1:
            self.is_settled = True
            warn_once(
                f"{self._owner} has {self._place}, which rltrain does not use as an action mask, "
                "so forbidden actions can be chosen. To use it, return "
                f'info["{MASK_KEY}"] from `reset` and `step`, with a 1 for each allowed choice '
                "and a 0 for each forbidden one."
            )

    def _find(self, place: str, holders: Iterable[Any], depth: int = 3) -> str | None:
        for holder in holders:
            if not (depth and isinstance(holder, dict | tuple)):
                continue
            for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
                if key in _ALL_MASK_NAMES and value is not None and self._is_mask(key, value):
                    return f"{place}[{key!r}]"
                nests = place != "info" and isinstance(value, Mapping | tuple)
                if nests and (found := self._find(f"{place}[{key!r}]", [value], depth - 1)):
                    return found
        return None

    def _is_mask(self, key: str, value: Any) -> bool:
        if isinstance(value, list | tuple):
            return key in MASK_NAMES or len(value) == self._mask_size
        if np.isscalar(value):  # such as a count of invalid actions
            return False
        return key in MASK_NAMES or getattr(value, "size", None) == self._mask_size


def layers_of(env: Any) -> Iterator[Any]:
    """An environment and those that it wraps, outermost first, found without running their code."""
    for _ in range(_DEEPEST_WRAPPING):
        if env is None:
            return
        yield env
        inner = (inspect.getattr_static(env, name, None) for name in ("env", "aec_env"))
        env = next((each for each in inner if each is not None), None)


def _mask_attributes(env: Any) -> Iterator[str]:
    for layer in layers_of(env):
        for name in sorted(MASK_NAMES.intersection(object.__dir__(layer))):
            if callable(inspect.getattr_static(layer, name)):
                yield f"a method `{name}()`"
