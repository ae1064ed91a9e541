"""Each mistake draws its own finding and no other, and its nearest sound scene draws none."""

import numpy as np
import pytest

from rltrain.config.settings import EnvSettings
from rltrain.diagnosis import endings
from rltrain.diagnosis.actions import _z_scores
from rltrain.diagnosis.observations import _chance_of_split, _unset_runs
from rltrain.diagnosis.random_play import problems_in
from rltrain.diagnosis.rewards import _binomial_bound
from rltrain.environments import survey
from tests.diagnosis.orchard import Orchard


@pytest.fixture
def found(monkeypatch):
    """The problems of a scene, by kind, in Unity's terms."""

    def find(*switches, steps=300, settings=(), **keywords):
        monkeypatch.setattr(survey, "STEPS", steps)
        [cart] = survey.survey(Orchard(*switches, **keywords), seed=7, seconds=600).values()
        problems = problems_in(cart, EnvSettings(**dict(settings)), is_alone=True)
        return {each.kind: each.describe(in_unity=True) for each in problems}

    return find


@pytest.mark.parametrize("seed", range(3))
def test_a_sound_scene_draws_nothing(found, seed):
    """Though heights and some flags never change, and picking matters only beside the fruit."""
    assert found(seed=seed) == {}


@pytest.mark.parametrize(
    ("switch", "kind", "words"),
    [
        ("unset", "constant_observation", "values 5, 6 and 7 of the observation 'VectorSensor'"),
        ("short ray", "constant_observation", "Ray Length"),
        ("untagged", "constant_observation", "element 0 of Detectable Tags"),
        ("far apart", "world_position", "value 0 of the observation 'VectorSensor'"),
        ("spare", "dead_action", "actions.ContinuousActions[2]"),
        ("picks itself", "dead_action", "actions.DiscreteActions[0]"),
        ("drifting", "dead_action", "no action changed"),
        ("late prize", "reward_after_end", "a reward of about 1 before any action"),
    ],
)
def test_a_mistake_is_named(found, switch, kind, words):
    problems = found(switch)
    assert list(problems) == [kind] and words in problems[kind]


def test_teammates_may_have_posts_of_their_own(found):
    assert found("in pairs", steps=100) == {}
    assert list(found("in pairs", "far apart", steps=100)) == ["world_position"]


def test_a_scene_in_which_nothing_happens(found):
    assert list(found("parked", step_reward=0)) == ["dead_action", "no_reward"]


def test_a_short_wait_for_a_reward_is_no_finding(found):
    unpaid = {"step_reward": 0, "fall": 0}
    assert list(found("no fruit", **unpaid)) == ["no_reward"]  # and picking is not called dead
    assert found("no fruit", steps=100, **unpaid) == {}


@pytest.mark.parametrize("switches", [(), ("tells",)])
def test_pay_for_each_step_that_outweighs_the_goal(found, switches):
    assert list(found(*switches, step_reward=0.3)) == ["reward_farming"]
    assert found(*switches, step_reward=0.02) == {}


def test_pay_for_surviving_is_sound_where_there_is_no_goal(found):
    assert found("no fruit", step_reward=0.3) == {}


def test_a_cost_of_time_that_makes_failing_pay(found):
    assert list(found(step_reward=-0.4, fall=0)) == ["dying_pays"]
    assert found(step_reward=-0.4, fall=-20) == {}
    assert found("fenced", step_reward=-0.4) == {}  # every ending but a time limit is a win


def test_episodes_without_a_time_limit(found, monkeypatch):
    monkeypatch.setattr(endings, "LONG_SEARCH", 150)
    monkeypatch.setattr(endings, "LONG_EPISODE", 150)
    assert "end only at the goal" in found("fenced", limit=0)["never_ends"]
    assert "Max Step" in found("fenced", "no fruit", limit=0, steps=200)["never_ends"]
    assert found("fenced", limit=200) == {}
    assert found("fenced", limit=0, settings={"max_episode_steps": 500}) == {}


def test_one_lucky_win_does_not_show_that_a_time_limit_is_missing():
    assert not list(endings.never_ends(np.ones(1, bool), 1900))


def test_a_reward_that_is_not_a_number(found):
    assert list(found(step_reward=np.nan, steps=3)) == ["not_finite"]


def test_rotations_flags_and_heights_are_not_taken_for_unset_values():
    x, angle = np.random.default_rng(0).uniform(-3, 3, (2, 50))
    zero = 0 * x

    def runs(*columns):
        return list(_unset_runs(np.stack(columns, 1)))

    assert runs(x, zero, zero + 0.5, zero, x) == [[1, 2, 3]]
    assert runs(x, zero, x) == []
    assert runs(x, x, zero, zero, zero, np.sin(angle), np.cos(angle)) == []
    assert runs(x, zero, zero, x > 0) == []
    assert runs(x, zero, zero, zero + 1, x) == []
    assert runs(x > 0, x <= 0, *[zero] * 12, x > 1, x <= 1) == []  # two one-hots


def test_the_statistics_by_hand():
    # The products are 2, 1, 0 and -2: their sum is 1, and the root of their squares' sum is 3.
    causes, effects = np.array([[1.0], [-1], [1], [-1]]), np.array([[2.0], [-1], [0], [2]])
    assert _z_scores(causes, effects).item() == pytest.approx(1 / 3)
    # Of the 15 pairs among six episodes, 3 are one agent's.
    assert _chance_of_split(np.array([2, 2, 2]), 1) == pytest.approx(3 / 15)
    assert _binomial_bound(2, 4, 0.1) == pytest.approx(6 * 0.01)
