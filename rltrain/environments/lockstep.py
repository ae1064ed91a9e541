"""A base for environments whose copies all step together, and report agent by agent."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from rltrain.environments.interface import Environment, News
from rltrain.specs import Array, Decisions, Endings, Steps, identify

Kind: TypeAlias = Literal["decision", "ended", "interrupted"]


class AgentReport(NamedTuple):
    """One agent's request for an action, or the end of its episode."""

    behavior: str
    agent: int  # unique among the living agents of this copy
    observations: Any  # as the adapter's `_observations` reads them
    reward: float = 0.0
    kind: Kind = "decision"
    mask: Any = None  # as its `_masks` reads it; None allows everything
    team: int = 0
    group: int = 0  # 0 for an agent on its own
    group_reward: float = 0.0


Row: TypeAlias = tuple[int, AgentReport]  # with the number of its copy


class Lockstep(Environment):
    """Sorts the agents' reports into one batch for each behaviour and team."""

    _news = News(())
    _asking: list[list[Row]]  # the agents that want an action, for each of the latest steps

    def poll(self) -> News:
        return self._news

    @abstractmethod
    def _observations(self, behavior: str, reports: Sequence[AgentReport]) -> tuple[Array, ...]: ...

    @abstractmethod
    def _masks(self, behavior: str, reports: Sequence[AgentReport]) -> Array: ...

    def _batch(self, rows: Iterable[Row]) -> list[Steps]:
        teams: dict[tuple[str, int], tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
        for copy, report in rows:
            ending, asking = teams[report.behavior, report.team]
            (asking if report.kind == "decision" else ending).append((copy, report))
        self._asking = [asking for _, asking in teams.values()]
        return [
            Steps(name, team, self._endings(name, ending), self._decisions(name, asking))
            for (name, team), (ending, asking) in teams.items()
        ]

    def _endings(self, behavior: str, rows: list[Row]) -> Endings:
        if not rows:
            return Endings.empty(self.specs[behavior])
        interrupted = np.array([report.kind == "interrupted" for _, report in rows])
        return Endings(*self._columns(behavior, rows), interrupted)

    def _decisions(self, behavior: str, rows: list[Row]) -> Decisions:
        if not rows:
            return Decisions.empty(self.specs[behavior])
        columns = self._columns(behavior, rows)
        return Decisions(*columns, self._masks(behavior, [report for _, report in rows]))

    def _columns(
        self, behavior: str, rows: list[Row]
    ) -> tuple[Array, tuple[Array, ...], Array, Array, Array]:
        copies, reports = zip(*rows, strict=True)
        agents, groups = identify(
            copies, [[report.agent for report in reports], [report.group for report in reports]]
        )
        return (
            agents,
            self._observations(behavior, reports),
            np.array([report.reward for report in reports], np.float32),
            groups * [report.group != 0 for report in reports],
            np.array([report.group_reward for report in reports], np.float32),
        )
