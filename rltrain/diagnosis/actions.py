"""The check for actions that affect nothing.

Random play is a randomised trial: whatever goes with an action by more than chance was caused by
it. An action with no such effect is reported only where an effect would have been seen.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from statistics import NormalDist

import numpy as np

from rltrain.diagnosis.problem import Problem, listed
from rltrain.environments.episode_log import Outcomes
from rltrain.environments.step_log import Sightings
from rltrain.specs import ActionSpec, Array, BehaviorSpec

ENOUGH_STEPS, ENOUGH_EPISODES = 1000, 8
ENOUGH_IN_MOTION = 5000  # steps, to say that no action at all affects a scene that moves by itself
ENOUGH_REWARDS = 30  # for an action that matters only at such moments to show
EFFECT_BY_CHANCE = 0.003  # for each family of tests; it is how often a dead action is missed
PLAIN_EFFECT = 15.0  # standard errors
MOST_CHOICES, MOST_FEATURES, MOST_CONTEXTS = 128, 1024, 32
SETTLING = 6  # steps, in which a stack of observations fills and a body comes to rest
DELAY = 8  # steps, within which a reward may follow from an action


def dead_actions(
    seen: Sightings, spec: BehaviorSpec, episodes: Outcomes, *, wins: int, interacts: bool
) -> Iterator[Problem]:
    """`interacts` tells whether an action might affect only other agents, as a signal does."""
    after = np.flatnonzero(seen.previous >= 0)
    if len(after) < ENOUGH_STEPS or spec.actions.mask_size > MOST_CHOICES:
        return
    actions = _centered(seen, spec.actions, seen.previous[after])
    free = [n for n, each in enumerate(actions) if np.count_nonzero(each.any(1)) >= ENOUGH_STEPS]
    has_episodes = len(episodes.length) >= ENOUGH_EPISODES
    if free and has_episodes and episodes.cut_off.all() and _stands_still(seen, after):
        yield _all_dead(len(after))
    elif free and _moves_smoothly(seen, spec, after):
        trial = _Trial(seen, after, np.hstack(actions))
        dead = [n for n in free if not trial.has_effect(actions[n])]
        if len(dead) == len(actions) and len(after) >= ENOUGH_IN_MOTION and has_episodes:
            yield _all_dead(len(after))
        elif trial.largest_effect() > PLAIN_EFFECT and len(spec.agent_names) <= 1:
            rewards, size = seen.reward[after], spec.actions.continuous_size
            unusual = np.count_nonzero(~np.isclose(rewards, np.median(rewards)))
            # A branch may be for rare moments, as grabbing is, which must have come to pass.
            prizes = np.count_nonzero(rewards > 0) if np.mean(rewards > 0) < 0.2 else wins
            if unusual >= ENOUGH_REWARDS and (numbers := [n for n in dead if n < size]):
                yield _some_dead("continuous action", "ContinuousActions", numbers, len(after))
            numbers = [n - size for n in dead if n >= size]
            if prizes >= ENOUGH_REWARDS and numbers and not interacts:
                yield _some_dead("discrete action", "DiscreteActions", numbers, len(after))


def _all_dead(steps: int) -> Problem:
    return Problem(
        "dead_action",
        f"no action changed an observation, a reward or an ending in {steps:,} steps",
        "check that the agent overrides OnActionReceived(ActionBuffers actions) and reads actions "
        "there, and that a Rigidbody that it pushes is not kinematic",
        "check that step uses its action",
    )


def _some_dead(noun: str, buffer: str, numbers: list[int], steps: int) -> Problem:
    return Problem(
        "dead_action",
        f"{listed(noun, numbers)} (counting from 0) changed no observation, reward or ending in "
        f"{steps:,} steps",
        f"look for actions.{buffer}[{numbers[0]}] in OnActionReceived, or remove the action from "
        "Behavior Parameters",
        "check that step uses that part of its action, or remove it from action_space",
    )


def _centered(seen: Sightings, spec: ActionSpec, rows: Array) -> list[Array]:
    """For each continuous action and each branch, [N, columns] whose expectation is zero."""
    actions = [np.stack([each, each**2 - 1 / 3], 1) for each in seen.continuous[rows].T]
    for branch, (start, end) in enumerate(pairwise(accumulate(spec.branches, initial=0))):
        allowed = seen.mask[rows, start:end]
        taken = seen.discrete[rows, branch, None] == np.arange(end - start)
        actions.append((taken - allowed / allowed.sum(1, keepdims=True)).astype(np.float32))
    return actions


def _stands_still(seen: Sightings, after: Array) -> bool:
    """Whether nothing changes once an episode has settled, and no ending brings a reward."""
    previous = np.append(seen.previous, -1)  # so that the row before none is none
    earlier = after
    for _ in range(SETTLING):
        earlier = previous[earlier]
    rows = after[earlier >= 0]
    reward, last_reward = seen.reward[rows], seen.reward[previous[rows]]
    # In Unity an episode's last step may have fewer frames, and so less of their reward.
    is_steady = np.where(
        seen.final[rows], abs(reward) <= 1.001 * abs(last_reward), np.isclose(reward, last_reward)
    )
    is_still = seen.features[rows] == seen.features[previous[rows]]
    return bool(len(rows) > len(after) / 2 and is_steady.all() and is_still.all())


def _moves_smoothly(seen: Sightings, spec: BehaviorSpec, after: Array) -> bool:
    """Whether the observations are vectors that mostly carry on from step to step.

    In pictures, and among cues that are drawn afresh, an effect can hide from the tests.
    """
    is_vector = all(len(each.shape) == 1 for each in spec.observations)
    if not is_vector or seen.features.shape[1] > MOST_FEATURES:
        return False
    change = seen.features[after] - seen.features[seen.previous[after]]
    moving = (change != 0).mean(0) > 0.2
    # The change of an independent draw has twice the variance of the draw.
    smooth = change.var(0) < 0.5 * seen.features.var(0)
    return bool((moving & smooth).any())


class _Trial:
    """What followed each action, and the states in which its effect may differ."""

    def __init__(self, seen: Sightings, after: Array, all_actions: Array) -> None:
        before, count = seen.previous[after], len(seen.agent)
        following = np.full(count + 1, count)  # each row's next; the last entry stands for none
        following[before] = after
        rewards, rows = np.append(seen.reward, 0), after
        later = np.zeros(len(after))
        for _ in range(DELAY):
            rows = following[rows]
            later += rewards[rows]
        reward = seen.reward[after]
        results = np.stack([reward, abs(reward), reward > 0, seen.terminal[after], later], 1)

        changes = np.zeros((count + 1, seen.features.shape[1]), np.float32)
        changes[after] = seen.features[after] - seen.features[before]
        change, next_change = changes[after], changes[following[after]]
        self._results, self._change = _standardized(results), _standardized(change)
        self._motion = _standardized(
            np.hstack([change, np.sign(change), abs(change), change - changes[before], next_change])
        )
        states = all_actions, seen.features[before], seen.features[seen.first[before]]
        self._contexts, self._all_actions = _standardized(np.hstack(states)), all_actions

    def largest_effect(self) -> float:
        return float(_z_scores(self._all_actions, self._motion).max(initial=0))

    def has_effect(self, action: Array) -> bool:  # [N, columns]
        return any(map(_is_significant, self._families(action)))

    def _families(self, action: Array) -> Iterator[Array]:
        """The z-scores of each family of tests, the cheapest first."""
        yield _z_scores(action, self._results)
        yield _z_scores(action, self._motion)
        # "Forward" moves the agent whichever way it faces, so it shows only together with that.
        for contexts, effects in (
            (self._contexts, self._results),
            (self._contexts[:, :MOST_CONTEXTS], self._change),
        ):
            yield np.array([_z_scores(each[:, None] * contexts, effects) for each in action.T])


def _standardized(columns: Array) -> Array:
    """The columns that vary, with a mean of 0 and a variance of 1."""
    varying = columns[:, np.ptp(columns, axis=0) > 0].astype(float)
    return ((varying - varying.mean(0)) / varying.std(0)).astype(np.float32)


def _z_scores(causes: Array, effects: Array) -> Array:  # [N, I], [N, J] -> [I, J]
    """The sum of each pair's products, in its own standard errors, without its sign."""
    return abs(causes.T @ effects) / np.sqrt(np.square(causes).T @ np.square(effects) + 1e-12)


def _is_significant(z_scores: Array) -> bool:
    """A two-sided test, with Bonferroni's correction."""
    chance = EFFECT_BY_CHANCE / max(1, z_scores.size)
    return bool(z_scores.max(initial=0) > NormalDist().inv_cdf(1 - chance / 2))
