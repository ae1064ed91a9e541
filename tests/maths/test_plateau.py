import math

import numpy as np
import pytest

from rltrain.maths.plateau import ScoredStep, levels_of, pooled, stalls_at, trend_of
from rltrain.maths.significance import Score

UNIT = 10_000


def stop_of(mean_at, deviation, seed=0, length=100, **known):
    """The step at which a curve of noisy episodes stalls, looked at as often as a run does."""
    random, points, step = np.random.default_rng(seed), [], 0
    while step < 10**7:
        gap = max(UNIT // 4, step // 30)
        step += gap
        results = random.normal(mean_at(step), deviation, gap // length)
        points.append(ScoredStep(step, Score(results.mean(), results.var(), len(results))))
        if step >= stalls_at(trend_of(points), UNIT, **known):
            return step
    return math.inf


def test_pooling_equals_the_score_of_all_episodes():
    # Episodes 1, 3 and 8.
    assert pooled([Score(2, 1, 2), Score(8, 0, 1)]) == pytest.approx((4, 26 / 3, 3))


def test_a_level_covers_the_latest_steps_and_enough_episodes():
    counts = {100: 10, 200: 10, 900: 30, 950: 10, 1000: 20, 2000: 5}
    points = [ScoredStep(step, Score(step, 0, count)) for step, count in counts.items()]
    levels = [(step, score.episodes) for step, score in levels_of(points)]
    assert levels == [(200, 20), (900, 30), (950, 40), (1000, 60), (2000, 25)]


def test_records_count_from_the_foot_of_the_largest_rise():
    means = 50, 0, 20, 40, 40.3, 10
    trend = trend_of([ScoredStep(2**n, Score(mean, 1, 20)) for n, mean in enumerate(means)])
    assert trend == (40.3, True, 8, True, 10, pytest.approx(30.3 / 40.3))


@pytest.mark.parametrize("seed", range(3))
def test_noise_alone_gets_the_longest_wait_and_no_more(seed):
    assert 100 * UNIT <= stop_of(lambda step: 0, 1, seed) < 104 * UNIT


@pytest.mark.parametrize("seed", range(3))
def test_a_slow_noisy_rise_is_followed_to_its_top(seed):
    assert 1e6 < stop_of(lambda step: min(1, step / 1e6), 0.5, seed) < 3e6


def test_a_reward_that_is_found_late_is_waited_for():
    assert 9e5 < stop_of(lambda step: np.clip((step - 7e5) / 2e5, 0, 1), 0.02) < 1.4e6


def test_a_solved_task_ends_soon_but_one_that_only_avoids_costs_does_not():
    solved, lazy = (stop_of(lambda x, low=low: low + min(1, x / 2e4), 0.01) for low in (0, -1))
    assert solved < 8e4
    assert lazy > 1.7e5


def test_a_known_target_carries_a_curve_over_a_long_shelf():
    def shelved(step):
        return min(1, step / 2e4) + np.clip((step - 4e5) / 1e5, 0, 1)

    assert stop_of(shelved, 0.1) < 4e5 < 1e6 < stop_of(shelved, 0.1, expects_more=True)


def test_a_curve_that_has_met_its_target_at_most_doubles():
    assert 2e5 <= stop_of(lambda step: step, 1, target_step=100_000) < 2.1e5
