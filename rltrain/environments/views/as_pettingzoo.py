"""An environment with any number of agents, as a PettingZoo `ParallelEnv`."""

from collections.abc import Mapping
from typing import Any

from gymnasium.spaces import Space
from pettingzoo import ParallelEnv

from rltrain.environments.views.named_agents import AgentStep, Roster


class ParallelView(ParallelEnv):  # type: ignore[misc]
    """A game lasts until each agent has ended one episode. Spaces are those of `PlainSpaces`."""

    def __init__(self, roster: Roster) -> None:
        self._roster, self.possible_agents, self.agents = roster, list(roster.sides), list[str]()
        self.metadata, self.render_mode = {"name": "rltrain", "render_modes": []}, None

    def observation_space(self, agent: str) -> Space[Any]:
        return self._roster.spaces[agent].observation_space

    def action_space(self, agent: str) -> Space[Any]:
        return self._roster.spaces[agent].action_space

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        observations, *_, infos = self._by_field(self._roster.reset(seed))
        return observations, infos

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        return self._by_field(self._roster.step(actions))

    def close(self) -> None:
        self._roster.close()

    def _by_field(self, results: Mapping[str, AgentStep]) -> tuple[dict[str, Any], ...]:
        self.agents = self._roster.playing
        fields = range(len(AgentStep._fields))
        return tuple({name: result[n] for name, result in results.items()} for n in fields)
