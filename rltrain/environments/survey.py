"""What a short spell of random play shows of an environment."""

import time
from collections.abc import Collection
from contextlib import suppress

import numpy as np
from attrs import Factory, define

from rltrain.environments.interface import Environment, EnvironmentClosed
from rltrain.specs import Actions, BehaviorSpec, Decisions, Endings, Steps

STEPS, SECONDS = 2000, 10.0  # play ends at the first of these, counted from the first step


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
    _open: dict[int, list[float]] = Factory(dict)  # each playing agent's rewards

    def add(self, steps: Steps) -> None:
        self.teams.add(steps.team)
        self.grouped |= bool(steps.decisions.group.any())
        self._pay(steps.endings)
        for agent in steps.endings.agent.tolist():
            if rewards := self._open.pop(agent, None):
                self.returns.append(sum(rewards))
                self.lengths.append(len(rewards))
        self._pay(steps.decisions)
        for agent in steps.decisions.agent.tolist():
            self._open.setdefault(agent, [])
        self.crowd = max(self.crowd, len(self._open))

    def _pay(self, batch: Decisions | Endings) -> None:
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
    with suppress(EnvironmentClosed):
        while played < STEPS and time.monotonic() < deadline:
            news, answers = environment.poll(), []
            for name in [name for name in environment.specs if name not in surveys]:
                surveys[name] = Survey(environment.specs[name])
            for steps in news.steps:
                found, mask = surveys[steps.behavior], steps.decisions.mask
                found.add(steps)
                answers.append(Actions.random(found.spec.actions, len(mask), random, mask))
            environment.send(answers)
            if news.steps:
                played, deadline = played + 1, min(deadline, time.monotonic() + SECONDS)
    return surveys


def never_varies(returns: Collection[float], lengths: Collection[int]) -> bool:
    """Whether no episode did better than another. With a discount, earning sooner is better."""
    if max(returns, default=0) - min(returns, default=0) > 1e-6:
        return False
    return not any(returns) or len(set(lengths)) <= 1
