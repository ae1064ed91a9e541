"""Playing games between two teams, each with policies of its own."""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from rltrain.environments.interface import Environment
from rltrain.errors import RunError, UsageError
from rltrain.networks.policy import ActingPolicy
from rltrain.specs import Actions, Steps
from rltrain.training.actor import Actor
from rltrain.training.evaluation.referee import Referee
from rltrain.training.nan_checks import check_steps

MOST_SCOUTING_STEPS = 1000  # of the environment, to see who plays in it
LONGEST_GAME = 100_000  # steps of the environment

Lineup = Mapping[str, ActingPolicy]  # one team's policies, by behaviour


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
    actors = {
        (name, team): Actor(policy, random, lambda _: None, explores=False)
        for team, lineup in lineups.items()
        for name, policy in lineup.items()
    }
    referee, idle = Referee(lineups, count), 0
    environment.reset()
    while not referee.is_done:
        if stopped():
            raise RunError("The match was interrupted before its games had ended.")
        news = environment.poll()
        ended = referee.watch(news)
        if news.abandoned:
            for actor in actors.values():
                actor.abandon(news.abandoned)
        answers = []
        for steps in news.steps:
            if actor_of_team := actors.get(steps[:2]):
                check_steps(steps, actor_of_team.policy.spec, steps.behavior, actor_of_team.steps)
            answers.append(
                actor_of_team.step(steps) if actor_of_team else _idle(environment, steps)
            )
        environment.send(answers)
        idle = 0 if ended else idle + bool(news.steps)
        if idle > LONGEST_GAME:
            raise RunError(
                f"A game has not ended in {LONGEST_GAME:,} steps. Give the agents a Max Step."
            )
    return referee.results()


def _idle(environment: Environment, steps: Steps) -> Actions:
    return Actions.first_allowed(environment.specs[steps.behavior].actions, steps.decisions.mask)
