"""A game of two teams as one of them sees it, while a fixed opponent plays the other."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from rltrain.config.parameters import Sampler
from rltrain.environments.interface import Environment, News
from rltrain.errors import RunError
from rltrain.networks.policy import ActingPolicy
from rltrain.specs import Actions, BehaviorSpec, Steps
from rltrain.training.actor import Actor
from rltrain.training.evaluation.games import LONGEST_GAME
from rltrain.training.evaluation.referee import Referee
from rltrain.training.nan_checks import check_steps


class Seat(Environment):
    """Answers for the other team itself, and follows who wins the first `games` games."""

    def __init__(
        self,
        game: Environment,
        teams: Mapping[int, Collection[str]],  # the behaviours of each
        team: int,
        opponent: Callable[[str, BehaviorSpec], ActingPolicy],
        games: int,
        random: np.random.Generator,
    ) -> None:
        self._game, self._opponent, self._random = game, opponent, random
        [self._other_team] = teams.keys() - {team}
        self._sign = 1 if team < self._other_team else -1
        self._referee, self._idle = Referee(teams, games), 0
        self._actors: dict[str, Actor] = {}
        self._answers: list[Actions | None] = []  # to the last poll; None for this seat's steps
        self.specs = {name: game.specs[name] for name in sorted(teams[team])}
        for name in teams[self._other_team]:  # so that one which does not fit is refused at once
            self._actor_of(name)

    def games_have_ended(self) -> bool:
        return self._referee.is_done

    def results(self) -> Counter[int]:
        """How often this seat's team won (1), drew (0) and lost (-1)."""
        return Counter({self._sign * x: count for x, count in self._referee.results().items()})

    def reset(self) -> None:
        self._game.reset()

    def poll(self) -> News:
        news = self._game.poll()
        has_ended = self._referee.watch(news) or self._referee.is_done
        self._idle = 0 if has_ended else self._idle + bool(news.steps)
        if self._idle > LONGEST_GAME:
            raise RunError(
                f"A game has not ended in {LONGEST_GAME:,} steps. Give the agents a Max Step."
            )
        if news.abandoned:
            for actor in self._actors.values():
                actor.abandon(news.abandoned)
        self._answers = [self._answer(steps) for steps in news.steps]
        own = [steps for steps in news.steps if steps.team != self._other_team]
        self.specs.update({steps.behavior: self._game.specs[steps.behavior] for steps in own})
        return news._replace(steps=own)

    def send(self, actions: Sequence[Actions]) -> None:
        own = iter(actions)
        self._game.send([next(own) if each is None else each for each in self._answers])

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._game.set_parameters(parameters)

    def close(self) -> None:
        """The game stays open, for the other seat."""

    def _answer(self, steps: Steps) -> Actions | None:
        if steps.team != self._other_team:
            return None
        actor = self._actor_of(steps.behavior)
        check_steps(steps, actor.policy.spec, steps.behavior, actor.steps)
        return actor.step(steps)

    def _actor_of(self, behavior: str) -> Actor:
        if behavior not in self._actors:
            policy = self._opponent(behavior, self._game.specs[behavior])
            self._actors[behavior] = Actor(policy, self._random, lambda _: None, explores=False)
        return self._actors[behavior]
