"""Deciding who won the games that two teams play.

Environments report agents, not games. So the referee follows each side (a group, or an agent that
has none), and takes the sides of one copy that ended or began together to be opponents.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter
from statistics import fmean

import numpy as np
from attrs import Factory, define

from rltrain.environments.interface import News
from rltrain.specs import Decisions, Endings, copy_of

# What opponents have in common, surest first. A loser may leave early, and a player may join late.
SIGNS_OF_ONE_GAME = (attrgetter("copy", "ended"), attrgetter("copy", "began"), attrgetter("copy"))


@define(eq=False)
class Side:
    """A group, or an agent without one, for the length of one game."""

    team: int
    copy: int
    group: int
    first_agent: int
    began: int  # polls of the environment
    counts: bool  # whether its game is among the first to begin
    ended: int = 0  # the poll at which a member last left
    last_rewards: list[float] = Factory(list)  # of the members that left then
    members: int = 0  # that are still playing

    @property
    def order(self) -> tuple[int, int]:
        return self.began, self.first_agent


Game = tuple[Sequence[Side], Sequence[Side]]  # the sides of each team


class Referee:
    """Follows the first `count` games to begin. The first to end would favour short ones.

    The team with the higher last reward wins. A group's game ends with its last member, and the
    last reward of an episode that is cut off counts as 0.
    """

    def __init__(self, teams: Collection[int], count: int) -> None:
        self._awaited = 0  # sides that count and are still playing
        self._count, self._polls = count, 0
        self._begun = dict.fromkeys(sorted(teams), 0)  # sides that count, by team
        self._sides: dict[int, Side] = {}  # by playing agent
        self._groups: dict[tuple[int, int, int], Side] = {}  # by team, copy and group
        self._finished: list[Side] = []  # those that count, and others that may be their opponents

    @property
    def is_done(self) -> bool:
        return not (self._needs_games() or self._awaited)

    def watch(self, news: News) -> int:
        """Take in one poll, and return how many of the sides that count have ended in it."""
        self._polls += 1
        if news.abandoned:
            self._abandon(news.abandoned)
        playing, before = [x for x in news.steps if x.team in self._begun], self._awaited
        for steps in playing:
            self._end(steps.endings)
        ended, counts = before - self._awaited, self._needs_games()
        for steps in playing:
            self._begin(steps.team, steps.decisions, counts)
        return ended

    def results(self) -> Counter[int]:
        """How often the lower-numbered team won (1), drew (0) and lost (-1)."""
        games = sorted(self._games(), key=lambda game: min(sides[0].order for sides in game))
        return Counter(
            int(np.sign(_last_reward(ours) - _last_reward(theirs)))
            for ours, theirs in games[: self._count]
        )

    def _needs_games(self) -> bool:
        return min(self._begun.values()) < self._count

    def _abandon(self, copies: Collection[int]) -> None:
        for side in {side for side in self._sides.values() if side.copy in copies}:
            side.members = 0
            if side.counts:
                self._awaited -= 1
                self._begun[side.team] -= 1
        self._sides = {agent: side for agent, side in self._sides.items() if side.members}
        self._groups = {key: side for key, side in self._groups.items() if side.members}

    def _end(self, endings: Endings) -> None:
        rewards = np.where(endings.interrupted, 0, endings.reward + endings.group_reward)
        for agent, reward in zip(endings.agent.tolist(), rewards.tolist(), strict=True):
            if not (side := self._sides.pop(agent, None)):
                continue
            if side.ended != self._polls:
                side.ended, side.last_rewards = self._polls, []
            side.last_rewards.append(reward)
            side.members -= 1
            if not side.members:
                self._groups.pop((side.team, side.copy, side.group), None)
                self._finished.append(side)
                self._awaited -= side.counts

    def _begin(self, team: int, decisions: Decisions, counts: bool) -> None:
        columns = decisions.agent, copy_of(decisions.agent), decisions.group
        for agent, copy, group in np.stack(columns, axis=1).tolist():
            if agent in self._sides:
                continue
            if not (side := self._groups.get((team, copy, group))):
                side = Side(team, copy, group, agent, self._polls, counts)
                self._begun[team] += counts
                self._awaited += counts
                if group:
                    self._groups[team, copy, group] = side
            side.members += 1
            self._sides[agent] = side

    def _games(self) -> Iterator[Game]:
        unpaired = dict.fromkeys(sorted(self._finished, key=attrgetter("order")))
        for sign in SIGNS_OF_ONE_GAME:
            alike = defaultdict(list)
            for side in unpaired:
                alike[sign(side)].append(side)
            for sides in alike.values():
                ours, theirs = ([x for x in sides if x.team == team] for team in self._begun)
                for game in _paired(ours, theirs):
                    for side in (*game[0], *game[1]):
                        del unpaired[side]
                    if any(side.counts for side in (*game[0], *game[1])):
                        yield game


def _paired(ours: list[Side], theirs: list[Side]) -> Iterator[Game]:
    """Pair sides in their order. Where one team has twice as many, two of them face one."""
    if not (count := min(len(ours), len(theirs))):
        return
    # Agents' ids may not follow the arenas. Rewards that cancel out show who faced whom anyway.
    rewards = [_last_reward([side]) for side in ours]
    opposites = defaultdict(list)
    for side in theirs:
        opposites[-_last_reward([side])].append(side)
    if Counter(rewards) == {reward: len(sides) for reward, sides in opposites.items()}:
        theirs = [opposites[reward].pop(0) for reward in rewards]
    for number in range(count):
        yield _share(ours, number, count), _share(theirs, number, count)


def _share(sides: Sequence[Side], number: int, count: int) -> Sequence[Side]:
    size = len(sides) // count
    return sides[number * size : (number + 1) * size]


def _last_reward(sides: Sequence[Side]) -> float:
    return fmean(reward for side in sides for reward in side.last_rewards)
