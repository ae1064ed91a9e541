"""Playing games between two teams, each with policies of its own."""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from rltrain.environments.interface import Environment, News
from rltrain.errors import RunError, UsageError
from rltrain.networks.policy import ActingPolicy
from rltrain.specs import Actions, Steps, copy_of
from rltrain.training.finite import check_steps
from rltrain.training.trainers.actor import Actor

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


class Referee:
    """Counts one team's games as they end. As in self-play, the last reward tells who won.

    A group's game ends with its last member. A game that is cut off counts as a draw.
    """

    def __init__(self, team: int) -> None:
        self.results = Counter[int]()  # 1 for a win, 0 for a draw, -1 for a loss
        self._team, self._groups = team, dict[int, int]()  # of the playing agents

    def watch(self, news: News) -> None:
        lost = {agent for agent in self._groups if copy_of(np.array(agent)) in news.abandoned}
        self._groups = {agent: group for agent, group in self._groups.items() if agent not in lost}
        own, finals = [steps for steps in news.steps if steps.team == self._team], Counter[object]()
        for ended in (steps.endings for steps in own):
            rewards = (ended.reward + ended.group_reward) * ~ended.interrupted
            for agent, reward in zip(ended.agent.tolist(), rewards.tolist(), strict=True):
                if agent in self._groups:
                    finals[self._groups.pop(agent) or (agent,)] += reward
        playing = set(self._groups.values())
        self.results.update(int(np.sign(x)) for group, x in finals.items() if group not in playing)
        for deciding in (steps.decisions for steps in own):
            self._groups |= zip(deciding.agent.tolist(), deciding.group.tolist(), strict=True)


def play_games(
    environment: Environment,
    lineups: Mapping[int, Lineup],  # by team
    count: int,
    random: np.random.Generator,
    stopped: Callable[[], bool],
) -> Counter[int]:
    """Play until `count` games have ended, and return the results of the lower-numbered team."""
    actors = {
        (name, team): Actor(
            policy, random if getattr(policy, "stochastic", True) else None, lambda _: None
        )
        for team, lineup in lineups.items()
        for name, policy in lineup.items()
    }
    referee, idle = Referee(min(lineups)), 0
    environment.reset()
    while (before := referee.results.total()) < count:
        if stopped():
            raise RunError("The match was interrupted before its games had ended.")
        referee.watch(news := environment.poll())
        for actor in actors.values() if news.abandoned else ():
            actor.abandon(news.abandoned)
        answers = []
        for steps in news.steps:
            if actor_of_team := actors.get(steps[:2]):
                check_steps(steps, actor_of_team.policy.spec, steps.behavior, actor_of_team.steps)
            answers.append(
                actor_of_team.step(steps) if actor_of_team else _idle(environment, steps)
            )
        environment.send(answers)
        idle = idle + bool(news.steps) if referee.results.total() == before else 0
        if idle > LONGEST_GAME:
            raise RunError(
                f"No game has ended in {LONGEST_GAME:,} steps. Give the agents a Max Step."
            )
    return referee.results


def _idle(environment: Environment, steps: Steps) -> Actions:
    return Actions.first_allowed(environment.specs[steps.behavior].actions, steps.decisions.mask)
