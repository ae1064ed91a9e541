"""Two teams of one take 1 to 3 stones from a pile in turns. Whoever takes the last one wins.

A match is two games from the same pile, and each player opens one, so the draw of the pile favours
neither. The only reward comes at its end: 1 for two wins, 0 for one and -1 for none.
Perfect play leaves a multiple of 4 whenever it can, and never loses a match. Skill is the share of
those chances that a player takes: 1 at best, and about 0.5 by chance.
"""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from rltrain.environments.builtin.task import Action, Keyword, Task, one_of, switch
from rltrain.environments.lockstep import AgentReport
from rltrain.specs import BehaviorSpec, ObservationSpec, Statistic

PLAYERS = (0, 1)  # the id of each is its team
MOST_TAKEN = 3
SMALLEST_PILE, LARGEST_PILE = 5, 11


class Duel(Task):
    """`builtin:duel`, which tests self-play."""

    KEYWORDS: ClassVar[Mapping[str, Keyword]] = {
        "asymmetric": switch(False),
        "continuous": switch(False),
    }

    def specs(self) -> dict[str, BehaviorSpec]:
        pile, lead = ObservationSpec("pile", (LARGEST_PILE,)), ObservationSpec("lead", (1,))
        actions = one_of(MOST_TAKEN, self.keywords["continuous"])
        if not self.keywords["asymmetric"]:
            agents = {"left": 0, "right": 1}
            return {"Duel": BehaviorSpec((pile, lead), actions, {"agents": agents})}
        return {  # with sensors in another order, so that neither's policy fits the other
            "Left": BehaviorSpec((pile, lead), actions, {"agents": {"left": 0}}),
            "Right": BehaviorSpec((lead, pile), actions, {"agents": {"right": 1}}),
        }

    def start(self) -> Iterator[AgentReport]:
        self._present = list(PLAYERS)
        self._pile = self._full_pile = int(self.random.integers(SMALLEST_PILE, LARGEST_PILE + 1))
        self._opener = int(self.random.integers(2))
        self._winners: list[int] = []
        yield self._report(self._opener)

    def step(self, actions: Mapping[int, Action]) -> Iterator[AgentReport]:
        [(player, action)] = actions.items()
        could_win = self._pile % (MOST_TAKEN + 1) != 0
        self._pile = max(self._pile - 1 - action.choice(MOST_TAKEN), 0)
        if could_win:
            skill = float(self._pile % (MOST_TAKEN + 1) == 0)
            self.statistics.append(Statistic(f"Duel/Skill/Team {player}", skill, "mean"))
        if self._pile:
            yield self._report(1 - player)
            return
        self._winners.append(player)
        if len(self._winners) == 1:
            self._pile = self._full_pile
            yield self._report(1 - self._opener)
            return
        for player in PLAYERS:
            yield self._report(player)._replace(reward=self._lead(player) / 2, kind="ended")

    def replace(self, agent: int) -> Iterator[AgentReport]:
        self._present.remove(agent)
        if not self._present:
            yield from self.start()
        elif self._pile:  # one player's time limit cuts off both
            yield self._report(1 - agent)._replace(kind="interrupted")

    def _lead(self, player: int) -> int:
        return self._winners.count(player) - self._winners.count(1 - player)

    def _report(self, player: int) -> AgentReport:
        pile = [self._pile == size for size in range(1, LARGEST_PILE + 1)]
        behavior = ("Left", "Right")[player] if self.keywords["asymmetric"] else "Duel"
        lead = [self._lead(player)]
        return AgentReport(
            behavior, player, [lead, pile] if behavior == "Right" else [pile, lead], team=player
        )
