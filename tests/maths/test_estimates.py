"""Means of clustered results, and the test of one against another."""

import numpy as np
import pytest

from rltrain.maths.estimates import Subtotal, chance_of_shortfall, estimate, mean_of_means
from rltrain.maths.significance import Score


def test_independent_results_give_their_mean_and_variance():
    results = [Subtotal(value, 1, n) for n, value in enumerate([1, 2, 6])]
    assert estimate(results) == pytest.approx((3, 14 / 3, 3))


def test_teammates_with_one_return_count_once():
    results = [Subtotal(value, 1, n) for n, value in enumerate([1, 2, 6]) for _ in range(2)]
    assert estimate(results) == pytest.approx((3, 14 / 3, 3))


def test_rivals_whose_returns_cancel_out_are_worth_no_more_than_their_number():
    results = [Subtotal(value, 1, n) for n in range(2) for value in (1, -1)]
    assert estimate(results) == pytest.approx((0, 1, 4))


def test_separate_samples_weigh_the_same():
    # The means have the variances 1 and 3, so their mean has 1.
    assert mean_of_means([Score(0, 2, 3), Score(4, 12, 5)]) == (2, 7, 8)


def test_the_chance_of_a_shortfall():
    # The error is sqrt(1/2 + 1/2), and with 2 degrees of freedom the tail is (1 - t/sqrt(2+t²))/2.
    assert chance_of_shortfall(Score(0, 1, 3), Score(4, 4, 9)) == pytest.approx(0.02860, abs=1e-5)
    assert chance_of_shortfall(Score(4, 4, 9), Score(0, 1, 3)) == pytest.approx(0.97140, abs=1e-5)
    assert chance_of_shortfall(Score(1, 0, 3), Score(2, 0, 3)) == pytest.approx(1 / 20)
    assert chance_of_shortfall(Score(2, 0, 9), Score(2, 0, 9)) == 1


def test_the_chance_holds_for_teams():
    random = np.random.default_rng(0)

    def played():
        returns = enumerate(random.standard_normal(12).tolist())
        return estimate([Subtotal(value, 1, game) for game, value in returns for _ in range(5)])

    # Taken as 60 independent episodes, a quarter of these would be below 0.05.
    assert np.mean([chance_of_shortfall(played(), played()) < 0.05 for _ in range(400)]) < 0.07
