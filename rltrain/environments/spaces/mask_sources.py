"""Finds the action masks of a Python environment, and refuses one whose masks would go unused."""

from __future__ import annotations  # older Gymnasium's spaces take no type arguments

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Space

from rltrain.config.named_code import FAILURES, failure
from rltrain.environments.spaces.layers import method_of, remote_copies_have
from rltrain.environments.spaces.masks import MASK_KEY, MaskForm
from rltrain.environments.spaces.step_results import snapshot
from rltrain.errors import UsageError
from rltrain.specs import Array

MASK_METHOD = "action_masks"  # as sb3-contrib calls it
# The keys and methods under which other libraries, such as OpenSpiel, SMAC and RLlib, look for the
# allowed actions. Some hold a mask, some its opposite, and some a list of choices.
FOREIGN_NAMES = frozenset(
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
VAGUE_NAMES = frozenset(("mask", "masks"))
STEPS_SEARCHED = 1000  # for a foreign mask in the info


class MaskSource:
    """Takes each mask from the observation, or else from the info, or else from `action_masks()`.

    With `is_used` false, as under `action_masks: false`, it finds none.
    """

    def __init__(self, env: Any, action_space: Space[Any], owner: str, is_used: bool) -> None:
        self._form, self._owner, self._is_used = MaskForm(action_space, owner), owner, is_used
        self.is_searching = is_used and self._form.size > 0  # for a foreign mask
        names = sorted(FOREIGN_NAMES) if self.is_searching else []
        methods = [x for x in names if method_of(env, x) or remote_copies_have(env, x)]
        self.has_method = MASK_METHOD in methods
        self._foreign = f"a method `{methods[0]}()`" if methods else None
        self._searched = 0

    def read(
        self, observations: Sequence[Any], infos: Sequence[Any], call_method: Callable[[int], Any]
    ) -> Array | None:
        """The allowed choices, [B, mask_size], or None if no agent was given a mask.

        `call_method(row)` gives the result of `action_masks()` for the agent in that row.
        """
        if not self._is_used:
            return None
        masks: list[Any] | None = None
        for row, observation in enumerate(observations):
            mask = observation.get(MASK_KEY) if isinstance(observation, dict) else None
            if mask is None and infos[row]:
                mask = infos[row].get(MASK_KEY)
            if mask is None and self.has_method:
                try:
                    mask = snapshot(call_method(row))
                except FAILURES as error:
                    raise failure(self._owner, f"in `{MASK_METHOD}`", error) from error
            if mask is not None:
                masks = masks or [None] * len(observations)
                masks[row] = mask
        if masks:
            self.is_searching = False
            return self._form.read(masks)
        if self.is_searching and observations:
            self.search(observations[0], infos[0])
        return None

    def search(self, observation: Any, info: Any) -> None:
        """Look for a mask in another library's form, in a step that came without rltrain's."""
        self._searched += 1
        self.is_searching = self._searched < STEPS_SEARCHED and not self.has_method
        self._foreign = self._foreign or self._find("info", info, depth=1)
        if self._searched <= 2:
            self._foreign = self._foreign or self._find("observation", observation, depth=3)
        # Some environments give their `action_mask` from `step` only, so wait for one step.
        if self._foreign and self._searched > 1:
            raise UsageError(
                f"{self._owner} has {self._foreign}, which rltrain cannot read as an action mask, "
                f'so forbidden actions would be chosen. Return info["{MASK_KEY}"] from `reset` '
                f"and `step`, or add a method `{MASK_METHOD}()`, with 1 for each allowed choice "
                "and 0 for each forbidden one. To play without a mask, set "
                "env_settings.action_masks: false."
            )

    def _find(self, place: str, holder: Any, depth: int) -> str | None:
        if not (depth and isinstance(holder, Mapping | tuple)):
            return None
        for key, value in holder.items() if isinstance(holder, Mapping) else enumerate(holder):
            if self._looks_like_mask(key, value):
                return f"{place}[{key!r}]"
            if depth > 1 and (found := self._find(f"{place}[{key!r}]", value, depth - 1)):
                return found
        return None

    def _looks_like_mask(self, key: Any, value: Any) -> bool:
        if key in VAGUE_NAMES:
            size = len(value) if isinstance(value, list | tuple) else getattr(value, "size", None)
            return size == self._form.size and not np.isscalar(value)
        # A scalar is no mask, but a count of invalid actions or the like.
        return key in FOREIGN_NAMES and value is not None and not np.isscalar(value)
