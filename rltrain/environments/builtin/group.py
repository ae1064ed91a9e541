"""Two agents of one group walk the simple task to one goal, and start again together.

Each agent's last own and group rewards add up to its prize in the simple task, so their sum has
that task's best return, and chance earns below 0. No own reward is ever above 0.
"""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from attrs import evolve

from rltrain.environments.builtin.simple import TIME_PENALTY, Simple
from rltrain.environments.builtin.task import Action, Keyword
from rltrain.environments.lockstep import AgentReport
from rltrain.specs import BehaviorSpec

BEHAVIOR = "Group"
AGENTS = {"walker_0": 0, "walker_1": 1}


class Group(Simple):
    """`builtin:group`, which tests group rewards."""

    KEYWORDS: ClassVar[Mapping[str, Keyword]] = {
        name: each for name, each in Simple.KEYWORDS.items() if name not in ("behaviors", "teams")
    }

    def specs(self) -> dict[str, BehaviorSpec]:
        return {BEHAVIOR: evolve(self._spec, metadata={"agents": AGENTS})}

    def start(self) -> Iterator[AgentReport]:
        self._walkers = {}
        goal = self._draw_goal()
        for agent in AGENTS.values():
            yield self._enter(agent, BEHAVIOR, 0, goal)

    def step(self, actions: Mapping[int, Action]) -> Iterator[AgentReport]:
        walking = len(actions)
        for report in super().step(actions):
            if report.kind == "ended":
                walking -= 1
                own = min(-TIME_PENALTY, report.reward) if walking else 0.0
                report = report._replace(reward=own, group_reward=report.reward - own)
            yield report

    def replace(self, agent: int) -> Iterator[AgentReport]:
        del self._walkers[agent]
        if not self._walkers:
            yield from self.start()

    def _report(self, agent: int, reward: float) -> AgentReport:
        return super()._report(agent, reward)._replace(group=1)
