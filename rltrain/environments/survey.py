"""What a short spell of random play shows of an environment."""

import time
from collections.abc import Collection
from contextlib import suppress
from statistics import median

import numpy as np
from attrs import Factory, define

from rltrain.environments.interface import Environment, EnvironmentClosed
from rltrain.specs import Actions, Array, BehaviorSpec, Decisions, Endings, Steps

STEPS, SECONDS = 2000, 10.0  # play ends at the first of these, counted from the first step
LARGEST_CODE = 31


@define
class Survey:
    """Of one behaviour."""

    spec: BehaviorSpec
    teams: set[int] = Factory(set)
    grouped: bool = False
    crowd: int = 1  # the most agents that played at once
    rewards: list[float] = Factory(list)  # of each step, with the group's
    returns: list[float] = Factory(list)  # of the episodes that ended
    lengths: list[int] = Factory(list)
    time_limit: int | None = None  # the longest episode that was cut off, in steps
    step_seconds: list[float] = Factory(list)  # of the environment, for each decision of a step
    largest_feature: float = 0  # in size, of all vector sensors
    largest_byte: int = 0  # of all images that come as bytes
    _flags: list[Array] = Factory(list)  # by vector sensor: the features that were always 0 or 1
    _open: dict[int, list[float]] = Factory(dict)  # each playing agent's rewards

    @property
    def seconds_per_step(self) -> float:
        return median(self.step_seconds or [0])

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

    @property
    def is_mostly_flags(self) -> bool:
        """Whether most of its vectors' features were always 0 or 1, as those of rays are."""
        return 2 * sum(each.sum() for each in self._flags) > sum(map(len, self._flags))

    def add(self, steps: Steps, seconds_per_step: float) -> None:
        self.step_seconds.append(seconds_per_step)
        vectors = [each for each in steps.decisions.observations if each.ndim == 2]
        sizes = (float(np.abs(each).max(initial=0)) for each in vectors)
        self.largest_feature = max([self.largest_feature, *sizes])
        images = (each for each in steps.decisions.observations if each.dtype == np.uint8)
        self.largest_byte = max([self.largest_byte, *(int(x.max(initial=0)) for x in images)])
        flags = [((each == 0) | (each == 1)).all(0) for each in vectors]
        self._flags = [a & b for a, b in zip(self._flags or flags, flags, strict=True)]
        self.teams.add(steps.team)
        self.grouped |= bool(steps.decisions.group.any())
        self._add_rewards(steps.endings)
        for agent, cut_off in zip(
            steps.endings.agent.tolist(), steps.endings.interrupted, strict=True
        ):
            if rewards := self._open.pop(agent, None):
                self.returns.append(sum(rewards))
                self.lengths.append(len(rewards))
                if cut_off:
                    self.time_limit = max(self.time_limit or 0, len(rewards))
        self._add_rewards(steps.decisions)
        for agent in steps.decisions.agent.tolist():
            self._open.setdefault(agent, [])
        self.crowd = max(self.crowd, len(self._open))

    def _add_rewards(self, batch: Decisions | Endings) -> None:
        rewards = (batch.reward + batch.group_reward).tolist()
        for agent, reward in zip(batch.agent.tolist(), rewards, strict=True):
            if agent in self._open:
                self._open[agent].append(reward)
                self.rewards.append(reward)


def survey(environment: Environment) -> dict[str, Survey]:
    """By behaviour. It waits for the first step as long as the environment does."""
    surveys: dict[str, Survey] = {}
    random, played, deadline = np.random.default_rng(0), 0, float("inf")
    environment.reset()
    answered = time.perf_counter()
    with suppress(EnvironmentClosed):
        while played < STEPS and time.monotonic() < deadline:
            news, answers = environment.poll(), []
            decisions = sum(len(steps.decisions.agent) for steps in news.steps)
            seconds = (time.perf_counter() - answered) / max(1, decisions)
            for name in [name for name in environment.specs if name not in surveys]:
                surveys[name] = Survey(environment.specs[name])
            for steps in news.steps:
                found, mask = surveys[steps.behavior], steps.decisions.mask
                found.add(steps, seconds)
                answers.append(Actions.random(found.spec.actions, len(mask), random, mask))
            if news.steps:
                answered = time.perf_counter()
                played, deadline = played + 1, min(deadline, time.monotonic() + SECONDS)
            environment.send(answers)
    return surveys


def never_varies(returns: Collection[float], lengths: Collection[int]) -> bool:
    """Whether no episode did better than another. With a discount, earning sooner is better."""
    if max(returns, default=0) - min(returns, default=0) > 1e-6:
        return False
    return not any(returns) or len(set(lengths)) <= 1
