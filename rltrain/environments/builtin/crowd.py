"""Agents that join, leave, fall silent and decide at different times, as in a Unity scene.

An agent answers a few cues, each 1 or -1 and its own. An answer earns plus or minus 1 / (the
episode's number of answers). That reward comes with the agent's next report, so nothing is learnt
if it reaches another agent.
The best return is 1, and chance earns 0.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import ClassVar

from attrs import define

from rltrain.environments.builtin.task import Action, Keyword, Task, one_of, switch, whole_number
from rltrain.environments.lockstep import AgentReport
from rltrain.specs import BehaviorSpec, ObservationSpec

BEHAVIOR = "Crowd"
ANSWERS = (2, 6)  # in an episode, at least and at most
PAUSE, SILENCE = (1, 3), (20, 60)  # ticks between an agent's reports
SILENCE_CHANCE = 0.03
CUT_OFF_CHANCE = 0.3
REUSE_CHANCE = 0.5  # that a newcomer takes the id of the agent that left
AT_ONCE_CHANCE = 0.5  # that it arrives in the same step
EARLY_END_CHANCE = 0.2  # that a later one ends before it ever decides
EARLY_END_REWARD = -10.0  # belongs to no episode, and spoils any that it leaks into


@define
class CrowdAgent:
    """The state of one agent."""

    answers: int  # that it will give in all
    answered: int = 0
    cue: int = 0
    owed: float = 0.0


class Crowd(Task):
    """`builtin:crowd`, which tests that each reward reaches the agent that earned it."""

    KEYWORDS: ClassVar[Mapping[str, Keyword]] = {
        "agents": whole_number(8, 1, 10_000),
        "continuous": switch(False),
    }

    def specs(self) -> dict[str, BehaviorSpec]:
        actions = one_of(2, self.keywords["continuous"])
        return {BEHAVIOR: BehaviorSpec((ObservationSpec("cue", (1,)),), actions)}

    def start(self) -> Iterator[AgentReport]:
        self._ids = itertools.count()
        self._members: dict[int, CrowdAgent] = {}
        self._tick = 0
        self._due: dict[int, list[int]] = defaultdict(list)  # who reports, by tick
        for agent in itertools.islice(self._ids, self.keywords["agents"]):
            self._members[agent] = CrowdAgent(self._between(*ANSWERS))
            self._schedule(agent)
        return self.step({})

    def step(self, actions: Mapping[int, Action]) -> Iterator[AgentReport]:
        for agent, action in actions.items():
            member = self._members[agent]
            member.owed = member.cue * (1 if action.choice(2) else -1) / member.answers
            member.answered += 1
            self._schedule(agent)
        self._tick = min(self._due)  # ticks at which nobody reports are skipped
        return map(self._report, self._due.pop(self._tick))

    def replace(self, agent: int) -> Iterator[AgentReport]:
        del self._members[agent]
        newcomer = agent if self._happens(REUSE_CHANCE) else next(self._ids)
        member = self._members[newcomer] = CrowdAgent(self._between(*ANSWERS))
        if self._happens(AT_ONCE_CHANCE):
            yield self._report(newcomer)
            return
        if self._happens(EARLY_END_CHANCE):
            member.answers, member.owed = 0, EARLY_END_REWARD
        self._schedule(newcomer)

    def _report(self, agent: int) -> AgentReport:
        member = self._members[agent]
        member.cue = 1 if self._happens(0.5) else -1
        report = AgentReport(BEHAVIOR, agent, [[member.cue]], member.owed)
        if member.answered < member.answers:
            return report
        return report._replace(kind="interrupted" if self._happens(CUT_OFF_CHANCE) else "ended")

    def _schedule(self, agent: int) -> None:
        wait = self._between(*SILENCE if self._happens(SILENCE_CHANCE) else PAUSE)
        self._due[self._tick + wait].append(agent)

    def _happens(self, chance: float) -> bool:
        return self.random.random() < chance

    def _between(self, least: int, most: int) -> int:
        return least + int(self.random.random() * (most - least + 1))
