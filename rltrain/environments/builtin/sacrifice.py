"""One of three agents must give itself up, for a reward that only the other two will see.

One agent, drawn for each game, stands at the lever. Each is asked up to three times whether to
leave: all at once at first, and then one by one. Leaving costs 0.1 and ends that agent's episode.
Later, those who stayed get a group reward of 1 if the agent at the lever left.
The best mean of own and group rewards is 1.9 / 3, and chance wins 0.205 of the games.
"""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from rltrain.environments.builtin.task import Action, Keyword, Task, one_of, switch
from rltrain.environments.lockstep import AgentReport
from rltrain.specs import BehaviorSpec, ObservationSpec, Statistic

BEHAVIOR = "Sacrifice"
AGENTS = {"member_0": 0, "member_1": 1, "member_2": 2}
LATER_ROUNDS = 2
PENALTY = 0.1


class Sacrifice(Task):
    """`builtin:sacrifice`, which tests group rewards that come after an agent has left."""

    KEYWORDS: ClassVar[Mapping[str, Keyword]] = {"continuous": switch(False)}

    def specs(self) -> dict[str, BehaviorSpec]:
        sensor = ObservationSpec("at the lever, lever pulled, time left", (3,))
        actions = one_of(2, self.keywords["continuous"])
        return {BEHAVIOR: BehaviorSpec((sensor,), actions, {"agents": AGENTS})}

    def start(self) -> Iterator[AgentReport]:
        self._present = list(AGENTS.values())
        self._chosen = self.random.integers(len(AGENTS))
        self._pulled = self._won = False
        self._turns = self.random.permutation(len(AGENTS)).tolist() * LATER_ROUNDS
        return map(self._report, self._present)

    def step(self, actions: Mapping[int, Action]) -> Iterator[AgentReport]:
        leavers = [agent for agent, action in actions.items() if action.choice(2)]
        self._pulled |= self._chosen in leavers
        for agent in leavers:
            yield self._report(agent)._replace(reward=-PENALTY, kind="ended")
        while self._turns:
            agent = self._turns.pop(0)
            if agent in self._present and agent not in leavers:
                yield self._report(agent)
                return
        if not leavers:  # or else in the next step, so that the reward comes after they have gone
            self._won = self._pulled
            for agent in self._present:
                yield self._report(agent)._replace(group_reward=float(self._won), kind="ended")

    def replace(self, agent: int) -> Iterator[AgentReport]:
        self._present.remove(agent)
        if not self._present:
            self.statistics.append(Statistic("Sacrifice/Won", float(self._won), "mean"))
            yield from self.start()

    def _report(self, agent: int) -> AgentReport:
        time_left = len(self._turns) / (len(AGENTS) * LATER_ROUNDS)
        return AgentReport(
            BEHAVIOR, agent, [[agent == self._chosen, self._pulled, time_left]], group=1
        )
