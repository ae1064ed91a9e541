"""Checks of what a game pays: nothing, too late, or more for something else than for winning.

`usual` is always a sample of the rewards of steps that ended no episode.
"""

import math
from collections.abc import Iterator

import numpy as np

from rltrain.diagnosis.problem import Problem
from rltrain.environments.episode_log import Outcomes
from rltrain.environments.step_log import Sightings
from rltrain.specs import Array

UNPAID_EPISODES, UNPAID_STEPS = 200, 10_000  # in fewer, a reward may only be rare
ENOUGH_USUAL, ENOUGH_EPISODES = 200, 8  # the latter of each kind that is compared
HORIZON = 100  # steps, beyond which the usual discount leaves little of a reward
MARGIN = 3  # how many times the rewards for time must outweigh the goal
BY_CHANCE = 1e-6

_EASIER = "begin with an easier level"
_PAY_FOR_PROGRESS = "pay for getting closer and not for being close, or make the goal worth more"
_FARMING_FIXES = (
    f"look for an AddReward(...) that runs each frame, as in OnActionReceived: {_PAY_FOR_PROGRESS}",
    f"look for a reward that every step returns: {_PAY_FOR_PROGRESS}",
)
_DYING_FIXES = (
    "shrink the penalty of each frame to AddReward(-1f / MaxStep), and call AddReward(-1) before "
    "the EndEpisode() of a failure",
    "shrink the penalty of each step, and return a larger one when the agent fails",
)


def wins(episodes: Outcomes, usual: Array) -> Array:  # [B] bool
    """The episodes that ended at a goal: by the game's word, or else by a prize at their end."""
    paid = ~episodes.cut_off & (episodes.last > 0)
    if np.isfinite(episodes.success).any():
        return paid & (episodes.success == 1)
    if len(usual) < ENOUGH_USUAL:
        return np.zeros_like(paid)
    # Without a prize, one last step in a hundred would be paid more than this.
    prized = paid & (episodes.last > 1.1 * np.quantile(usual, 0.99))
    by_chance = _binomial_bound(int(prized.sum()), len(prized), 0.01)
    is_real = not usual.any() or by_chance < BY_CHANCE
    return prized & is_real


def no_reward(episodes: int, earned: float = 0, *, if_rare: str = _EASIER) -> Problem:
    otherwise = f"or, if rewards are only rare, {if_rare}"
    return Problem(
        "no_reward",
        f"the last {episodes:,} episodes all earned {earned:g}, which gives nothing to learn from",
        "check that each AddReward(...) is reached (OnTriggerEnter needs a Rigidbody, and "
        f"CompareTag the right tag) {otherwise}",
        f"check the reward that step returns {otherwise}",
    )


def is_unpaid_for_long(episodes: int, steps: int) -> bool:
    """Whether so much play without any reward is worth a warning."""
    return episodes >= UNPAID_EPISODES and steps >= UNPAID_STEPS


def reward_after_end(seen: Sightings) -> Iterator[Problem]:
    """Rewards that come with an episode's first observation, before any action.

    Unity's frames between an ending and the next decision add their usual small rewards there too,
    so these must be larger than the next step's, and more frequent than such rewards are elsewhere.
    """
    second = np.flatnonzero((seen.previous >= 0) & (seen.previous == seen.first))
    usual = seen.reward[(seen.previous >= 0) & ~seen.final]
    for sign in (1, -1):
        early, following = sign * seen.reward[seen.first[second]], sign * seen.reward[second]
        least = 0.05 * abs(seen.reward).max()
        large = early[(early > least) & (early > 2 * following)]
        if len(large) < 3 or len(usual) < ENOUGH_USUAL:
            continue
        size = np.median(large)
        count = int(np.count_nonzero(large >= 0.75 * size))
        elsewhere = (np.count_nonzero(sign * usual >= 0.75 * size) + 1) / len(usual)
        if _binomial_bound(count, len(second), elsewhere) < BY_CHANCE:
            yield Problem(
                "reward_after_end",
                f"{count} of {len(second)} episodes began with a reward of about {sign * size:.2g} "
                "before any action, which teaches nothing",
                "look for an AddReward(...) after EndEpisode() or in OnEpisodeBegin, and move it "
                "before EndEpisode()",
                "give it with the step that ends the episode before",
            )
            return


def reward_farming(episodes: Outcomes, usual: Array) -> Iterator[Problem]:
    """Rewards for each step that make it better to last until the time limit than to win."""
    won = wins(episodes, usual)
    lasted = episodes.cut_off & ~(episodes.success > 0)
    if min(won.sum(), lasted.sum()) < ENOUGH_EPISODES or len(usual) < ENOUGH_USUAL:
        return
    steps_left = min(episodes.length[lasted].mean() - episodes.length[won].mean(), HORIZON)
    outweighs = usual.mean() * steps_left > MARGIN * episodes.last[won].mean()
    idle, winning = episodes.total[lasted], episodes.total[won]
    # Rewards for progress outweigh a prize too, but then winners earn the most.
    if outweighs and np.mean(usual > 0) > 0.3 and _is_higher(idle, winning, errors=3):
        yield Problem(
            "reward_farming",
            f"episodes that ran out of time earned {idle.mean():.3g} and those that reached the "
            f"goal only {winning.mean():.3g}, since a step pays about {usual.mean():.2g}, so the "
            "agent will learn not to finish",
            *_FARMING_FIXES,
        )


def dying_pays(episodes: Outcomes, usual: Array) -> Iterator[Problem]:
    """A cost of each step that no action avoids, and that outweighs winning instead of failing."""
    won = wins(episodes, usual)
    failed = ~episodes.cut_off & (episodes.last <= 0) & ~(episodes.success > 0)
    if min(won.sum(), failed.sum()) < ENOUGH_EPISODES or not _always_costs(usual):
        return
    cost, win, failure = -usual.mean(), episodes.last[won], episodes.last[failed]
    # A small prize, less a varying part of a step's cost, would look like both kinds of ending.
    are_two_kinds = win.min() - failure.max() > cost / 2
    way, lead = cost * min(episodes.length[won].mean(), HORIZON), win.mean() - failure.mean()
    if are_two_kinds and way > MARGIN * lead:
        yield Problem(
            "dying_pays",
            f"each step costs {cost:.2g}, or {way:.3g} on the way to the goal, while winning pays "
            f"only {lead:.2g} more than failing, so the agent will learn to fail quickly",
            *_DYING_FIXES,
        )


def reward_without_success(
    first: Outcomes, latest: Outcomes, usual: Array, tag: str
) -> Iterator[Problem]:
    """A reward that training has raised while the game's own success fell, or by failing sooner."""
    before, now = (each.success[np.isfinite(each.success)] for each in (first, latest))
    if min(len(before), len(now)) < 50 or not _is_higher(latest.total, first.total):
        return
    has_fallen = now.mean() < before.mean() / 2 and _is_higher(before, now, least_variance=0.01)
    fails_sooner = latest.length.mean() < first.length.mean() / 2 and not latest.cut_off.any()
    change = (
        f"the reward has risen from {first.total.mean():.3g} to {latest.total.mean():.3g} while "
        f"{tag} went from {before.mean():.0%} to {now.mean():.0%}"
    )
    if fails_sooner and _always_costs(usual) and now.mean() <= min(before.mean(), 0.1):
        symptom = f"{change} and episodes grew shorter, so the agent is learning to fail quickly"
        yield Problem("dying_pays", symptom, *_DYING_FIXES)
    elif has_fallen:
        symptom = f"{change}, so something else pays better than winning"
        yield Problem("reward_farming", symptom, *_FARMING_FIXES)


def _always_costs(usual: Array) -> bool:
    return len(usual) >= ENOUGH_USUAL and bool(np.mean(usual < 0) > 0.95)


def _is_higher(high: Array, low: Array, *, errors: float = 5, least_variance: float = 0) -> bool:
    """Welch's test: whether one mean is above the other by so many standard errors."""
    error = math.sqrt(
        sum(max(each.var(ddof=1), least_variance) / len(each) for each in (high, low))
    )
    return bool(high.mean() - low.mean() > errors * error + 1e-6)


def _binomial_bound(count: int, tries: int, chance: float) -> float:
    """An upper bound on the probability of at least `count` hits: C(tries, count) chance^count."""
    ways = math.log(math.comb(tries, count))
    return math.exp(min(0, ways + count * math.log(chance)))
