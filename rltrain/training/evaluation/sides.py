"""Finding the games in what an environment reports, and who won each.

Environments report agents, not games. So each *side* (a group, or an agent that has none) is
followed, and the sides of one copy that ended or began together are taken to be rivals.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from statistics import fmean
from typing import NamedTuple

import numpy as np
from attrs import Factory, define

from rltrain.specs import Array, Decisions, Endings, Steps, copy_of

# What rivals have in common, surest first. A loser may leave early, and a player may join late.
SIGNS_OF_ONE_GAME = (attrgetter("copy", "ended"), attrgetter("copy", "began"), attrgetter("copy"))


@define(eq=False)
class Side:
    """A group, or an agent without one, for the length of one game."""

    team: int
    copy: int
    group: int
    first_agent: int
    began: int  # polls of the environment
    counts: bool = False  # for whoever judges its game
    ended: int = 0  # the poll at which a member last left
    returns: list[float] = Factory(list)  # of the members that left then, with the group's rewards
    members: int = 0  # that are still playing

    @property
    def order(self) -> tuple[int, int]:
        return self.began, self.first_agent


Game = tuple[Sequence[Side], Sequence[Side]]  # the sides of one team, and their rivals


class Changes(NamedTuple):
    """The sides whose games were abandoned, ended and began in one poll."""

    abandoned: list[Side]
    ended: list[Side]
    begun: list[Side]


class SideTracker:
    """Follows each side from its first decision until its last member's episode ends."""

    def __init__(self) -> None:
        self._polls = 0
        self._sides: dict[int, Side] = {}  # by playing agent
        self._returns: dict[int, float] = {}  # the same
        self._groups: dict[tuple[int, int, int], Side] = {}  # by team, copy and group

    @property
    def playing(self) -> Iterable[Side]:
        return self._sides.values()

    def counting(self, agents: Array) -> Array:
        """Whether the side of each of these playing agents counts."""
        return np.array([self._sides[agent].counts for agent in agents.tolist()], bool)

    def watch(self, reports: Sequence[Steps], abandoned_copies: Collection[int]) -> Changes:
        """Take in one poll."""
        self._polls += 1
        abandoned = self._abandon(abandoned_copies) if abandoned_copies else []
        ended = [side for steps in reports for side in self._end(steps.endings)]
        begun = [side for steps in reports for side in self._begin(steps.team, steps.decisions)]
        return Changes(abandoned, ended, begun)

    def _abandon(self, copies: Collection[int]) -> list[Side]:
        abandoned = list(dict.fromkeys(side for side in self.playing if side.copy in copies))
        self._sides = {agent: x for agent, x in self._sides.items() if x.copy not in copies}
        self._returns = {agent: self._returns[agent] for agent in self._sides}
        self._groups = {key: x for key, x in self._groups.items() if x.copy not in copies}
        return abandoned

    def _end(self, endings: Endings) -> Iterator[Side]:
        if not len(endings.agent):
            return
        self._add_rewards(endings)
        for agent in endings.agent.tolist():
            if not (side := self._sides.pop(agent, None)):
                continue
            if side.ended != self._polls:
                side.ended, side.returns = self._polls, []
            side.returns.append(self._returns.pop(agent))
            side.members -= 1
            if not side.members:
                self._groups.pop((side.team, side.copy, side.group), None)
                yield side

    def _begin(self, team: int, decisions: Decisions) -> Iterator[Side]:
        self._add_rewards(decisions)  # first, since a reward before any decision is for no action
        for agent, group in zip(decisions.agent.tolist(), decisions.group.tolist(), strict=True):
            if agent in self._sides:
                continue
            copy = copy_of(agent)
            if not (side := self._groups.get((team, copy, group))):
                yield (side := Side(team, copy, group, agent, self._polls))
                if group:
                    self._groups[team, copy, group] = side
            side.members += 1
            self._sides[agent], self._returns[agent] = side, 0.0

    def _add_rewards(self, batch: Decisions | Endings) -> None:
        rewards = (batch.reward + batch.group_reward).tolist()
        for agent, reward in zip(batch.agent.tolist(), rewards, strict=True):
            if reward and agent in self._returns:
                self._returns[agent] += reward


def games_of(finished: Iterable[Side], team: int) -> Iterator[Game]:
    """Pair the sides of this team with those of the others. Some may be left without a rival."""
    unpaired = dict.fromkeys(sorted(finished, key=attrgetter("order")))
    for sign in SIGNS_OF_ONE_GAME:
        alike = defaultdict(list)
        for side in unpaired:
            alike[sign(side)].append(side)
        for sides in alike.values():
            ours = [side for side in sides if side.team == team]
            for game in _paired(ours, [side for side in sides if side.team != team]):
                for side in (*game[0], *game[1]):
                    del unpaired[side]
                yield game


def margin(game: Game) -> float:
    """How far the team's return lay above its rivals'. It is 0 if only rounding parts them."""
    ours, theirs = map(_mean_return, game)
    return 0.0 if math.isclose(ours, theirs, rel_tol=1e-5, abs_tol=1e-9) else ours - theirs


def _paired(ours: list[Side], theirs: list[Side]) -> Iterator[Game]:
    """Pair sides in their order. Where one team has twice as many, two of them face one."""
    if not (count := min(len(ours), len(theirs))):
        return
    # Agents' ids may not follow the arenas. Returns that cancel out show who faced whom anyway.
    returns = [_mean_return([side]) for side in ours]
    opposites = defaultdict(list)
    for side in theirs:
        opposites[-_mean_return([side])].append(side)
    if Counter(returns) == {each: len(sides) for each, sides in opposites.items()}:
        theirs = [opposites[each].pop(0) for each in returns]
    for number in range(count):
        yield _share(ours, number, count), _share(theirs, number, count)


def _share(sides: Sequence[Side], number: int, count: int) -> Sequence[Side]:
    size = len(sides) // count
    return sides[number * size : (number + 1) * size]


def _mean_return(sides: Sequence[Side]) -> float:
    return fmean([each for side in sides for each in side.returns])
