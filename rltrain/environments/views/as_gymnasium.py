"""An environment with one agent, as a `gymnasium.Env`."""

from typing import Any

import gymnasium
import numpy as np

from rltrain.environments.views.named_agents import Roster
from rltrain.errors import UsageError
from rltrain.specs import Array


class GymnasiumView(gymnasium.Env[Any, Any]):
    """Its spaces are those of `PlainSpaces`. A seed given to `reset` starts the game anew."""

    def __init__(self, roster: Roster) -> None:
        if len(roster.sides) != 1:
            roster.close()
            raise UsageError(
                f"The environment has {len(roster.sides)} agents, and Gymnasium's interface has "
                "room for one. Leave one in the scene, or use rltrain.make_pettingzoo."
            )
        self._roster, [(self._name, spaces)] = roster, roster.spaces.items()
        self.observation_space, self.action_space = spaces.observation_space, spaces.action_space
        self._all_allowed = np.ones(spaces.spec.actions.mask_size, bool)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        first = self._roster.reset(seed)[self._name]
        return first.observation, first.info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        result = self._roster.step({self._name: action})[self._name]
        return result.observation, result.reward, result.terminated, result.truncated, result.info

    def action_masks(self) -> Array:
        """True for each allowed choice, in one row, as sb3-contrib's MaskablePPO asks for it."""
        return self._roster.masks.get(self._name, self._all_allowed).copy()

    def close(self) -> None:
        self._roster.close()
