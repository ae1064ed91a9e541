import numpy as np
import pytest

from rltrain.maths.significance import Score, beats, t_tail


@pytest.mark.parametrize(
    ("t", "freedom", "tail"), [(2.920, 2, 0.05), (3.747, 4, 0.01), (3.552, 20, 0.001), (0, 6, 0.5)]
)
def test_the_tail_agrees_with_the_tables(t, freedom, tail):
    assert t_tail(t, freedom) == pytest.approx(tail, rel=2e-3)


def test_a_lead_that_is_enough_once_is_not_enough_for_the_best_of_fifty():
    # The variance is (45 + 45 + 2 * 5) / 20 = 5, so the standard error is 1 and t is 2.5.
    best, other = Score(12.5, 4.5, 10), Score(10, 4.5, 10)
    assert beats(best, other, tries=1, typical_variance=5)
    assert not beats(best, other, tries=50, typical_variance=5)


@pytest.mark.parametrize("episodes", [2, 10])
@pytest.mark.parametrize("draw", ["normal", "coin"])
def test_equal_policies_are_rarely_told_apart(episodes, draw):
    random, mistakes = np.random.default_rng(0), 0
    for _ in range(300):
        results = random.normal(size=(21, episodes))
        results = results > 0 if draw == "coin" else results
        *earlier, last = (Score(row.mean(), row.var(), episodes) for row in results)
        typical = results.var(axis=1).mean()
        mistakes += beats(max(earlier), last, tries=20, typical_variance=typical)
    assert mistakes <= 0.05 * 300
