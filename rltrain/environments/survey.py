"""What a short spell of random play shows of an environment."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from statistics import median

import numpy as np
from attrs import Factory, define

from rltrain.environments.episode_log import EpisodeLog
from rltrain.environments.interface import Environment, EnvironmentClosed, News
from rltrain.environments.step_log import StepLog
from rltrain.pytree import map_leaves
from rltrain.specs import Actions, Array, BehaviorSpec, Decisions, Endings, Steps, copy_of

STEPS, SECONDS = 2000, 10.0  # play ends at the first of these, counted from the first step
LARGEST_CODE = 31


@define
class Survey:
    """Of one behaviour."""

    spec: BehaviorSpec
    teams: set[int] = Factory(set)
    grouped: bool = False
    outlives: bool = False  # whether a group played on after a member's episode had ended
    crowd: int = 1  # the most agents that played at once
    rewards: list[float] = Factory(list)  # of each step, with the group's
    returns: list[float] = Factory(list)  # of the episodes that ended
    lengths: list[int] = Factory(list)
    time_limit: int | None = None  # the longest episode that was cut off, in steps
    step_seconds: list[float] = Factory(list)  # of the environment, for each decision of a step
    can_terminate: bool = False  # whether an episode truly ended, and was not cut off
    largest_byte: int = 0  # of all images that come as bytes
    outcomes: EpisodeLog = Factory(EpisodeLog)
    steps: StepLog = Factory(lambda self: StepLog(self.spec), takes_self=True)
    _ended: list[list[float]] = Factory(list)  # the rewards of each episode that ended
    _groups: dict[int, int] = Factory(dict)  # of each playing agent
    _open: dict[int, list[float]] = Factory(dict)  # each playing agent's rewards

    @property
    def seconds_per_step(self) -> float:
        return median(self.step_seconds or [0])

    @property
    def episodes(self) -> list[list[float]]:
        """The rewards of each episode in order, whether or not it has ended."""
        return [*self._ended, *self._open.values()]

    @property
    def longest(self) -> int:
        """The most steps of any episode, whether or not it has ended."""
        return max(map(len, self.episodes), default=0)

    @property
    def usual_length(self) -> float:
        """Half of all steps were in episodes at least this long, whether or not they have ended."""
        lengths = [*map(len, self.episodes)]
        return median(np.repeat(lengths, lengths).tolist() or [0])

    @property
    def usual_rewards(self) -> Array:
        """Those of the steps that ended no episode."""
        episodes = [*(each[:-1] for each in self._ended), *self._open.values()]
        return np.array([reward for each in episodes for reward in each])

    @property
    def pays_on_the_way(self) -> bool:
        """Whether the rewards within an episode differ."""
        return len(np.unique(self.usual_rewards)) > 1

    @property
    def has_images(self) -> bool:
        """Or grids, which are laid out as images are."""
        return any(len(each.shape) == 3 for each in self.spec.observations)

    @property
    def has_camera(self) -> bool:
        return any(each.is_camera for each in self.spec.observations)

    @property
    def has_codes(self) -> bool:
        """Whether its Gymnasium images hold only such small bytes as no picture would."""
        return self.spec.has_spaces and 0 < self.largest_byte <= LARGEST_CODE

    def add(self, steps: Steps, seconds_per_step: float) -> None:
        self.step_seconds.append(seconds_per_step)
        images = (each for each in steps.decisions.observations if each.dtype == np.uint8)
        self.largest_byte = max([self.largest_byte, *(int(x.max(initial=0)) for x in images)])
        self.teams.add(steps.team)
        self.grouped |= bool(steps.decisions.group.any())
        self._add_rewards(steps.endings)
        self._end(steps.endings)
        self._add_rewards(steps.decisions)
        agents = steps.decisions.agent.tolist()
        self._groups.update(zip(agents, steps.decisions.group.tolist(), strict=True))
        for agent in agents:
            self._open.setdefault(agent, [])
        self.crowd = max(self.crowd, len(self._open))

    def abandon(self, copies: Collection[int]) -> None:
        """Forget the open episodes of these copies, which have been restarted."""
        for agent in [each for each in self._open if copy_of(each) in copies]:
            del self._open[agent], self._groups[agent]
            self.steps.forget(agent)

    def _end(self, endings: Endings) -> None:
        known = [agent in self._open for agent in endings.agent.tolist()]
        if not any(known):
            return
        endings = map_leaves(lambda column: column[known], endings)
        episodes = [self._open.pop(agent) for agent in endings.agent.tolist()]
        lengths, returns = np.array([*map(len, episodes)]), np.array([*map(sum, episodes)])
        self._ended += episodes
        left = {self._groups.pop(agent) for agent in endings.agent.tolist()} - {0}
        self.outlives |= not left.isdisjoint(self._groups.values())
        self.lengths += lengths.tolist()
        self.returns += returns.tolist()
        self.outcomes.add(endings, lengths, returns)
        self.can_terminate |= not endings.interrupted.all()
        if endings.interrupted.any():
            self.time_limit = max(self.time_limit or 0, int(lengths[endings.interrupted].max()))

    def _add_rewards(self, batch: Decisions | Endings) -> None:
        rewards = (batch.reward + batch.group_reward).tolist()
        for agent, reward in zip(batch.agent.tolist(), rewards, strict=True):
            if agent in self._open:
                self._open[agent].append(reward)
                self.rewards.append(reward)


def survey(
    environment: Environment,
    *,
    seed: int = 0,
    seconds: float = SECONDS,
    until: Callable[[Survey], bool] | None = None,
) -> dict[str, Survey]:
    """By behaviour. It waits for the first step as long as the environment does.

    With `until`, play goes on beyond `STEPS` until that holds for every behaviour.
    """
    surveys: dict[str, Survey] = {}
    random, played, deadline = np.random.default_rng(seed), 0, float("inf")
    environment.reset()
    answered = time.perf_counter()
    with suppress(EnvironmentClosed):
        while time.monotonic() < deadline:
            news = environment.poll()
            decisions = sum(len(steps.decisions.agent) for steps in news.steps)
            seconds_per_step = (time.perf_counter() - answered) / max(1, decisions)
            for name in [name for name in environment.specs if name not in surveys]:
                surveys[name] = Survey(environment.specs[name])
            answers = _answer(news, surveys, seconds_per_step, random)
            if news.steps:
                answered = time.perf_counter()
                played, deadline = played + 1, min(deadline, time.monotonic() + seconds)
            environment.send(answers)
            is_due = news.steps and played % STEPS == 0
            if is_due and (until is None or all(map(until, surveys.values()))):
                break
    return surveys


def _answer(
    news: News, surveys: dict[str, Survey], seconds_per_step: float, random: np.random.Generator
) -> list[Actions]:
    """Add the news to the surveys, and draw the actions."""
    for name, found in surveys.items():
        if news.abandoned:
            found.abandon(news.abandoned)
        for statistic in news.statistics:
            # Among rivals or several behaviours, one side's success may be another's failure.
            is_alone = len(surveys) == len(found.teams) == 1
            if statistic.behavior == name or (statistic.behavior is None and is_alone):
                found.outcomes.add_statistic(statistic)
    answers = []
    for steps in news.steps:
        found, mask = surveys[steps.behavior], steps.decisions.mask
        answers.append(Actions.random(found.spec.actions, len(mask), random, mask))
        found.add(steps, seconds_per_step)
        found.steps.add(steps, answers[-1])
    return answers


def never_varies(returns: Collection[float], lengths: Collection[int]) -> bool:
    """Whether no episode did better than another. With a discount, earning sooner is better."""
    if max(returns, default=0) - min(returns, default=0) > 1e-6:
        return False
    return not any(returns) or len(set(lengths)) <= 1
