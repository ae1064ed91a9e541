"""Scoring variants of one behaviour's policy, one after another, in the same open game."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import count
from statistics import fmean, pvariance

import numpy as np

from rltrain.config.settings import EnvSettings
from rltrain.environments.interface import Environment, News
from rltrain.errors import RunError, UsageError
from rltrain.maths.significance import Score
from rltrain.models.opponents import Opponent
from rltrain.networks.policy import ActingPolicy
from rltrain.training.evaluation.episodes import EpisodeRunner
from rltrain.training.evaluation.games import find_teams, play_games
from rltrain.training.evaluation.statistics import REWARD
from rltrain.workflows.eval_setup import Players

# Episodes that begin in these steps after a reset do not count. They may begin unlike the rest.
WARM_UP_STEPS = 20


class SkillTrials:
    """Scores by a measure or, where the behaviour faces rivals, by its share of games won.

    Against itself, every variant would win half. So its rivals are the full model, or `opponent`.
    """

    def __init__(
        self,
        environment: Environment,
        settings: EnvSettings,
        players: Players,
        measure: str,
        opponent: Opponent | None,
        stopped: Callable[[], bool],
    ) -> None:
        self._environment, self.settings, self._players = environment, settings, players
        self._measure, self._opponent, self._stopped = measure, opponent, stopped
        self._random = np.random.default_rng(settings.seed)
        self._full_policy = cache(players.policy_for)
        teams: dict[int, set[str]] = {}
        with suppress(UsageError):  # the game has no two teams
            teams = find_teams(environment)
        for name in environment.specs:
            self._full_policy(name)
        if not players.names:
            raise UsageError("No agent of the model's behavior plays in this game. Check --env.")
        [self._behavior] = players.names
        self.spec = environment.specs[self._behavior]
        self._teams = teams
        self._sides = [team for team, names in teams.items() if self._behavior in names]
        self.has_rivals = len(self._sides) == 2 or opponent is not None
        if opponent and not teams:
            raise UsageError("--against needs a game of two teams. Leave it out.")
        if self.has_rivals and measure != REWARD:
            raise UsageError(
                f"--measure {measure}: against rivals, skill is measured in games won, since a "
                "statistic counts both teams. Leave it out."
            )

    @property
    def score_name(self) -> str:
        if not self.has_rivals:
            return f"mean {self._measure}"
        return (
            f"share of wins against {self._opponent.text if self._opponent else 'the full model'}"
        )

    def score(self, policy: ActingPolicy, samples: bool, episodes: int) -> Score:
        if self.has_rivals:
            return self._share_of_wins(policy, episodes)
        # Unity's statistics name no agent, so the runner must follow every episode from the reset.
        unscored, steps = {self._behavior} if self._measure == REWARD else set(), count(1)

        def end_warm_up(news: News, answers: object) -> None:
            if news.steps and next(steps) == WARM_UP_STEPS:
                unscored.clear()

        runner = EpisodeRunner(
            self._environment,
            lambda name: policy if name == self._behavior else self._full_policy(name),
            self.settings.max_episode_steps,
            int(self._random.integers(2**31)) if samples else None,
            unscored=unscored,
            cuts_off=False,
        )
        if runner.play(episodes, policy, self._stopped, end_warm_up) is None:
            raise RunError("The export was interrupted before the skill was measured.")
        return runner.measured(self._behavior, self._measure)

    def _share_of_wins(self, policy: ActingPolicy, games: int) -> Score:
        """A draw counts as half. Rivals always sample, or a board game would repeat itself."""
        points, per_side = Counter[float](), math.ceil(games / len(self._sides))
        for side in self._sides:
            lineups = {
                team: {name: self._policy_on(team == side, name) for name in names}
                for team, names in self._teams.items()
            }
            lineups[side][self._behavior] = policy
            sign = 1 if side == min(lineups) else -1
            results = play_games(self._environment, lineups, per_side, self._random, self._stopped)
            points.update({(sign * result + 1) / 2: number for result, number in results.items()})
        each = list(points.elements())
        return Score(fmean(each), pvariance(each), len(each))

    def _policy_on(self, is_own_team: bool, behavior: str) -> ActingPolicy:
        if is_own_team or not self._opponent:
            return self._full_policy(behavior)
        return self._opponent.policy(behavior, self._environment.specs[behavior])
