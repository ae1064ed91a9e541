"""Who plays which agent when all teams learn at once, in the process that has the environment.

The live policies play every seat, except in the games that begin while a *round* is open. In those,
an opponent takes the seats of one team, and keeps them until the game ends.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, cast

import numpy as np
from attrs import Factory, define
from torch import Tensor

from rltrain.environments.interface import News
from rltrain.networks.policy import ActingPolicy, Policy
from rltrain.pytree import map_leaves
from rltrain.specs import Actions, Array, Steps, copy_of
from rltrain.training.actor import Actor
from rltrain.training.evaluation.sides import Side, SideTracker, games_of, margin
from rltrain.training.self_play.base import as_opponent
from rltrain.training.trainers.base import Trainer


class Round(NamedTuple):
    """A stretch of games in which opponents stand in for one team."""

    number: int
    team: int
    opponents: Mapping[str, Mapping[str, Tensor] | str]  # by behaviour: weights, or a fixed one
    is_open: bool  # to games that begin


NO_ROUND = Round(0, 0, {}, is_open=False)


class RoundResults(NamedTuple):
    """By how much the return of a round's team lay above its rivals', in each game."""

    number: int
    of_opponents: Sequence[float]
    of_live_policies: Sequence[float]


@define
class SeatingReport:
    """What has been played since the last report. The counts are of the round with this number."""

    number: int
    teams: set[tuple[str, int]] = Factory(set)  # each with a behaviour that played in it
    results: list[RoundResults] = Factory(list)  # of earlier rounds
    steps: int = 0  # of all teams
    team_steps: int = 0  # of the round's team
    opponent_steps: int = 0
    ended_games: int = 0  # of all sides
    opened_games: int = 0  # the opponents' games that began, less those that ended


class Seating:
    """Hands each decision to its behaviour's trainer or to an opponent, and follows the games."""

    def __init__(self) -> None:
        self._round, self._report = NO_ROUND, SeatingReport(NO_ROUND.number)
        self._actors: dict[str, dict[str | None, Actor]] = {}  # by behaviour, then fixed opponent
        self._learners: dict[str, Actor] = {}  # by behaviour
        self._seated: dict[str, Actor] = {}  # by behaviour, in this round
        self._zero_sum: set[str] = set()  # behaviours
        self._sides = SideTracker()  # a side that `counts` is played by the opponents
        self._finished: list[Side] = []  # in this round
        self._excess: Mapping[int, float] = {}  # in the latest news

    @property
    def is_in_use(self) -> bool:
        return bool(self._actors)

    def add(self, behavior: str, trainer: Trainer, fixed: Mapping[str, ActingPolicy]) -> None:
        learner, settings = trainer.actor, trainer.settings.self_play
        self._learners[behavior] = learner
        actors = self._actors[behavior] = {None: as_opponent(learner, lambda _: None)}
        for name, policy in fixed.items():
            actors[name] = Actor(policy, trainer.random, lambda _: None, explores=False)
        if settings and settings.zero_sum:
            self._zero_sum.add(behavior)

    def follow(self, present: Round) -> None:
        """Play this round from now on. If it is a new one, judge the games of the last."""
        if present.number != self._round.number:
            results = [*self._report.results, self._judge()]
            self._report = SeatingReport(present.number, self._report.teams, results)
            self._seat(present.opponents)
        self._round = present

    def take_report(self) -> SeatingReport:
        report, self._report = self._report, SeatingReport(self._round.number)
        return report

    def watch(self, news: News) -> None:
        """Take in a poll, before any of its steps is given to `act`."""
        report, present = self._report, self._round
        playing = [steps for steps in news.steps if steps.behavior in self._actors]
        if news.abandoned:
            for actor in self._seated.values():
                actor.abandon(news.abandoned)
        abandoned, ended, begun = self._sides.watch(playing, news.abandoned)
        for side in begun:
            side.counts = present.is_open and side.team == present.team
        report.ended_games += len(ended)
        report.opened_games += sum(side.counts for side in begun)
        report.opened_games -= sum(side.counts for side in abandoned + ended)
        if self._seated:
            self._finished += ended
        for steps in playing:
            report.teams.add((steps.behavior, steps.team))
            report.steps += len(steps.decisions.agent)
        self._excess = excess_rewards(playing) if ended and self._zero_sum else {}

    def act(self, trainer: Trainer, steps: Steps, outdated: Sequence[int]) -> Actions:
        excess = self._excess if steps.behavior in self._zero_sum else None
        opponent = self._seated.get(steps.behavior)
        if not opponent or steps.team != self._round.team:
            return trainer.act(steps, outdated, excess)

        is_theirs = self._sides.counting(steps.decisions.agent)
        self._report.team_steps += len(is_theirs)
        self._report.opponent_steps += int(np.count_nonzero(is_theirs))
        if not (is_theirs.any() or len(steps.endings.agent)):
            return trainer.act(steps, outdated, excess)
        # Each is given all the endings, and ignores those of agents that it does not play.
        ours = trainer.act(_deciding(steps, ~is_theirs), outdated, excess)
        theirs = opponent.step(_deciding(steps, is_theirs))
        actions = Actions.zeros(trainer.spec.actions, len(is_theirs))
        for column, our_part, their_part in zip(actions, ours, theirs, strict=True):
            column[~is_theirs], column[is_theirs] = our_part, their_part
        return actions

    def _judge(self) -> RoundResults:
        finished, self._finished = self._finished, []
        of_opponents, of_live_policies = list[float](), list[float]()
        for game in games_of(finished, self._round.team):
            counts = {side.counts for side in game[0]}
            if len(counts) == 1:
                (of_opponents if counts.pop() else of_live_policies).append(margin(game))
        return RoundResults(self._round.number, of_opponents, of_live_policies)

    def _seat(self, opponents: Mapping[str, Mapping[str, Tensor] | str]) -> None:
        """The live policies take over any game that the last opponents have not finished."""
        for side in self._sides.playing:
            side.counts = False
        for actor in self._seated.values():
            actor.abandon()
        self._seated = {}
        for behavior, opponent in opponents.items():
            if isinstance(opponent, str):
                self._seated[behavior] = self._actors[behavior][opponent]
            else:
                actor = self._seated[behavior] = self._actors[behavior][None]
                cast(Policy, actor.policy).load_state_dict(opponent)
                # It explores as much as the live policy, or equal weights would be rated apart.
                learner = self._learners[behavior]
                actor.random = learner.random
                actor.earlier_steps = learner.earlier_steps + learner.steps - actor.steps


def excess_rewards(reports: Sequence[Steps]) -> dict[int, float]:
    """By copy in which teams truly ended together: the mean of the teams' last rewards.

    Taking it from each makes their sum 0. Otherwise, if losing costs more than winning pays, equal
    players would both gain by never deciding a game.
    """
    last: dict[int, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for steps in reports:
        endings, ended = steps.endings, ~steps.endings.interrupted
        copies, rewards = copy_of(endings.agent), endings.reward + endings.group_reward
        for copy, reward in zip(copies[ended].tolist(), rewards[ended].tolist(), strict=True):
            last[copy][steps.team].append(reward)
    means = {copy: fmean(map(fmean, x.values())) for copy, x in last.items() if len(x) > 1}
    return {copy: mean for copy, mean in means.items() if mean}


def _deciding(steps: Steps, chosen: Array) -> Steps:
    return steps._replace(decisions=map_leaves(lambda column: column[chosen], steps.decisions))
