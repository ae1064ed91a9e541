"""How episodes are logged, and what is concluded from the first and the latest."""

import numpy as np
import pytest

from rltrain.diagnosis.rewards import reward_without_success
from rltrain.environments.episode_log import EpisodeLog, Outcomes
from rltrain.specs import SUCCESS, Endings, Statistic
from tests.support import spec_of


def logged(*episodes, tag="Level/Won"):
    """Each episode is its length, and the values that the game sends as it ends."""
    log = EpisodeLog()
    for length, values in episodes:
        for value in values:
            log.add_statistic(Statistic(tag, value, "mean"))
        endings = Endings.of(spec_of(), [0], [np.zeros((1, 3))], [1], [False])
        log.add(endings, np.array([length]), np.array([1.0]))
    return log.latest()


@pytest.mark.parametrize(
    ("tag", "counts"),
    [
        *((tag, True) for tag in (SUCCESS, "Race/has_won", "Win Rate", "Arrival/Success")),
        *((tag, False) for tag in ("Won/Fell", "Enemy/Won", "Scripted Opponent/Win Rate")),
    ],
)
def test_success_is_known_by_its_name(tag, counts):
    success = logged((5, [1]), (6, [0]), tag=tag).success
    np.testing.assert_equal(success, [1, 0] if counts else [np.nan] * 2)


def test_a_statistic_that_seldom_comes_with_an_ending_is_not_believed():
    assert np.isnan(logged((5, [1]), (6, []), (7, [0, 1])).success).all()


def test_a_timer_of_the_games_own_counts_as_a_time_limit():
    episodes = logged(*((length, []) for length in (50, 12, 50, 49)))
    assert episodes.cut_off.tolist() == [True, False, True, True]


def outcomes(total, wins, length=50):
    totals = total + np.linspace(-1, 1, 100)
    success = (np.arange(100) < wins).astype(float)
    return Outcomes(np.full(100, length), totals, 0 * totals, np.zeros(100, bool), success)


@pytest.mark.parametrize(
    ("latest", "usual", "kinds"),
    [
        (outcomes(9, wins=2), 0.1, ["reward_farming"]),
        (outcomes(9, wins=30), 0.1, []),  # a fall that may be chance
        (outcomes(1, wins=2), 0.1, []),  # a collapse, which is not the reward's fault
        (outcomes(9, wins=2, length=10), -0.1, ["dying_pays"]),
        (outcomes(9, wins=90, length=10), -0.1, []),
    ],
)
def test_a_reward_that_rises_without_success(latest, usual, kinds):
    problems = list(
        reward_without_success(outcomes(1, wins=40), latest, np.full(300, usual), "Won")
    )
    assert [each.kind for each in problems] == kinds
    assert all("from 1 to 9 while Won went from 40% to 2%" in x.symptom for x in problems)
