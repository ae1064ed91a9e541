"""Playing games between two teams, each with policies of its own."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping

import numpy as np

from rltrain.environments.interface import Environment, News
from rltrain.errors import RunError, UsageError
from rltrain.networks.policy import ActingPolicy
from rltrain.specs import Actions, Steps
from rltrain.training.actor import Actor
from rltrain.training.evaluation.referee import Referee
from rltrain.training.nan_checks import check_steps

MOST_SCOUTING_STEPS = 1000  # of the environment, to see who plays in it
LONGEST_GAME = 100_000  # steps of the environment

Lineup = Mapping[str, ActingPolicy]  # one team's policies, by behaviour


class RefereedGames:
    """Follows who wins the first `count` games, and answers for the agents that have a policy."""

    def __init__(self, teams: Collection[int], count: int, random: np.random.Generator) -> None:
        self.referee, self._random = Referee(teams, count), random
        self._actors: dict[tuple[str, int], Actor] = {}  # by behaviour and team
        self._steps = 0  # of the environment
        self._games_at_last_check = 0

    def has_policy(self, behavior: str, team: int) -> bool:
        return (behavior, team) in self._actors

    def add_policy(self, behavior: str, team: int, policy: ActingPolicy) -> None:
        self._actors[behavior, team] = Actor(policy, self._random, lambda _: None, explores=False)

    def answer(self, news: News) -> list[Actions | None]:
        """Take in a poll, and answer each of its steps, or give None if it has no policy."""
        self.referee.watch(news)
        if news.steps and not self.referee.is_done:
            self._require_progress()
        if news.abandoned:
            for actor in self._actors.values():
                actor.abandon(news.abandoned)
        return [self._act(steps) for steps in news.steps]

    def _act(self, steps: Steps) -> Actions | None:
        if not (actor := self._actors.get((steps.behavior, steps.team))):
            return None
        check_steps(steps, actor.policy.spec, steps.behavior, actor.steps)
        return actor.step(steps)

    def _require_progress(self) -> None:
        """Count whole games, since one team's episodes may keep ending while the other's do not."""
        self._steps += 1
        if self._steps % LONGEST_GAME:
            return
        before, self._games_at_last_check = self._games_at_last_check, len(self.referee.games())
        if before == self._games_at_last_check:
            raise RunError(
                f"A game has not ended in {LONGEST_GAME:,} steps. End the episodes of both teams "
                "with each game, or give their agents a Max Step."
            )


def find_teams(environment: Environment) -> dict[int, set[str]]:
    """The behaviours of each of the two teams."""
    teams: dict[int, set[str]] = {}
    environment.reset()
    steps_left = MOST_SCOUTING_STEPS
    while steps_left and not (
        len(teams) > 1 and environment.specs.keys() <= set().union(*teams.values())
    ):
        news = environment.poll()
        for steps in news.steps:
            teams.setdefault(steps.team, set()).add(steps.behavior)
        environment.send([_idle(environment, steps) for steps in news.steps])
        steps_left -= bool(news.steps)
    if len(teams) != 2:
        raise UsageError(
            f"A match needs two teams, but the environment has {len(teams)}. In Unity, give the "
            "sides different Team Ids. For PettingZoo, set `team` under env_settings.agents."
        )
    return dict(sorted(teams.items()))


def play_games(
    environment: Environment,
    lineups: Mapping[int, Lineup],  # by team
    count: int,
    random: np.random.Generator,
    stopped: Callable[[], bool],
) -> Counter[int]:
    """Play `count` games, and return the results of the lower-numbered team."""
    games = RefereedGames(lineups, count, random)
    for team, lineup in lineups.items():
        for behavior, policy in lineup.items():
            games.add_policy(behavior, team, policy)
    environment.reset()
    while not games.referee.is_done:
        if stopped():
            raise RunError("The match was interrupted before its games had ended.")
        news = environment.poll()
        answers = zip(news.steps, games.answer(news), strict=True)
        environment.send([answer or _idle(environment, steps) for steps, answer in answers])
    return games.referee.results()


def _idle(environment: Environment, steps: Steps) -> Actions:
    return Actions.first_allowed(environment.specs[steps.behavior].actions, steps.decisions.mask)
