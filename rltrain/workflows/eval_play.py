"""Playing an evaluation's episodes in an open environment: alone, or against a fixed opponent."""

import math
from collections.abc import Callable, Collection, Mapping

import attrs
import numpy as np

from rltrain.config.settings import RunSettings
from rltrain.environments.interface import Environment
from rltrain.errors import RunError, UsageError
from rltrain.models.opponents import Opponent
from rltrain.seeds import derive_seed
from rltrain.training.evaluation.episodes import EpisodeRunner, Watcher
from rltrain.training.evaluation.games import find_teams
from rltrain.training.evaluation.seats import Seat
from rltrain.training.evaluation.statistics import REWARD
from rltrain.workflows.eval_results import Performance
from rltrain.workflows.eval_setup import EvaluationSetup

INTERRUPTED = "The evaluation was interrupted before its episodes had ended."


@attrs.frozen
class Playthrough:
    """Plays `episodes` episodes with some models, and gives their results by saved name."""

    setup: EvaluationSetup
    settings: RunSettings
    episodes: int
    stopped: Callable[[], bool]
    watch: Watcher

    def alone(self, environment: Environment) -> dict[str, Performance]:
        runner, names = self.setup.runner(environment, self.settings)
        return self._play(runner, names, self.episodes)

    def against(self, environment: Environment, opponent: Opponent) -> dict[str, Performance]:
        """Play in each seat that the models can take. Alike teams share the episodes."""
        teams = find_teams(environment)
        one, other = teams.values()
        count = math.ceil(self.episodes / 2) if one == other else self.episodes
        random = np.random.default_rng(derive_seed(self.settings.env_settings.seed, 0, "opponent"))
        seats = {
            team: Seat(environment, teams, team, opponent.policy, count, random)
            for team in _seats_to_take(teams, self.setup.scored, opponent)
        }
        parts: dict[str, list[Performance]] = {}
        for team, seat in seats.items():
            runner, names = self.setup.runner(environment, self.settings, seat)
            played = self._play(runner, names, count)
            # Where a team has several agents, the games outlast as many episodes.
            if not runner.play_on(seat.games_have_ended, self.stopped, self.watch):
                raise RunError(INTERRUPTED)
            for name, performance in played.items():
                in_seat = attrs.evolve(performance, games=seat.results())
                parts.setdefault(name, []).append(attrs.evolve(in_seat, seats={team: in_seat}))
        return {name: Performance.joined(each) for name, each in parts.items()}

    def _play(
        self, runner: EpisodeRunner, names: Mapping[str, str], episodes: int
    ) -> dict[str, Performance]:
        if (played := runner.play(episodes, None, self.stopped, self.watch)) is None:
            raise RunError(INTERRUPTED)
        return {
            names[name]: Performance(
                returns, runner.measured(name, REWARD), runner.statistics(name)
            )
            for name, returns in played.items()
        }


def _seats_to_take(
    teams: Mapping[int, set[str]], scored: Collection[str], opponent: Opponent
) -> list[int]:
    """The teams in which a scored model plays, and whose rivals the opponent can play."""
    behaviors = set[str]().union(*teams.values())

    def can_take(own: set[str], rivals: set[str]) -> bool:
        # With one model and one behaviour, their names may differ.
        has_model = not own.isdisjoint(scored) or len(scored) == len(behaviors) == 1
        # An opponent without models plays anything, and a lone one of another name tries to.
        models = opponent.models.keys()
        is_renamed = len(models) == len(rivals) == 1 and models.isdisjoint(behaviors)
        return has_model and (not models or rivals <= models or is_renamed)

    one, other = teams
    pairs = (one, other), (other, one)
    if seats := [own for own, rivals in pairs if can_take(teams[own], teams[rivals])]:
        return seats
    raise UsageError(
        f"The game sets {_listed(teams[one])} against {_listed(teams[other])}, but the model has "
        f"{_listed(scored)}, and {opponent.text} has {_listed(opponent.models) or 'any behavior'}. "
        "Name a run's folder, or check --env."
    )


def _listed(names: Collection[str]) -> str:
    return " and ".join(map(repr, sorted(names)))
