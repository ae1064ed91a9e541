"""A game of two teams as one of them sees it, while a fixed opponent plays the other."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from rltrain.config.parameters import Sampler
from rltrain.environments.interface import Environment, News
from rltrain.networks.policy import ActingPolicy
from rltrain.specs import Actions, BehaviorSpec
from rltrain.training.evaluation.games import RefereedGames


class Seat(Environment):
    """Answers for the other team itself, and follows who wins the first `games` games."""

    def __init__(
        self,
        environment: Environment,
        teams: Mapping[int, Collection[str]],  # the behaviours of each
        team: int,
        opponent: Callable[[str, BehaviorSpec], ActingPolicy],
        games: int,
        random: np.random.Generator,
    ) -> None:
        self._environment, self._opponent = environment, opponent
        [self._other_team] = teams.keys() - {team}
        self._sign = 1 if team < self._other_team else -1
        self._games = RefereedGames(teams, games, random)
        self._answers: list[Actions | None] = []  # to the last poll; None for this seat's steps
        self.specs = {name: environment.specs[name] for name in sorted(teams[team])}
        for name in teams[self._other_team]:  # so that one which does not fit is refused at once
            self._seat_opponent(name)

    def games_have_ended(self) -> bool:
        return self._games.referee.is_done

    def results(self) -> Counter[int]:
        """How often this seat's team won (1), drew (0) and lost (-1)."""
        results = self._games.referee.results()
        return Counter({self._sign * result: count for result, count in results.items()})

    def reset(self) -> None:
        self._environment.reset()

    def poll(self) -> News:
        news = self._environment.poll()
        for steps in news.steps:
            if steps.team == self._other_team:
                self._seat_opponent(steps.behavior)
        self._answers = self._games.answer(news)
        own = [steps for steps in news.steps if steps.team != self._other_team]
        self.specs.update(
            {steps.behavior: self._environment.specs[steps.behavior] for steps in own}
        )
        return news._replace(steps=own)

    def send(self, actions: Sequence[Actions]) -> None:
        own = iter(actions)
        self._environment.send([next(own) if each is None else each for each in self._answers])

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._environment.set_parameters(parameters)

    def close(self) -> None:
        """The environment stays open, for the other seat."""

    def _seat_opponent(self, behavior: str) -> None:
        if not self._games.has_policy(behavior, self._other_team):
            policy = self._opponent(behavior, self._environment.specs[behavior])
            self._games.add_policy(behavior, self._other_team, policy)
