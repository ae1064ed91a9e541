"""Gymnasium's and PettingZoo's views of an environment, and the settings that they take."""

import numpy as np
import pytest

import rltrain
from rltrain.environments.interface import Environment, News
from rltrain.environments.unity.side_channels import RawBytesChannel
from rltrain.errors import UsageError
from rltrain.specs import ActionSpec, BehaviorSpec, Decisions, Endings, ObservationSpec, Steps

ENDLESS = f"python:{__name__}:Endless"


class Endless(Environment):
    """One agent, whose episode never ends, and who may take only each branch's last choice."""

    def __init__(self, continuous=0, branches=(2,)):
        actions = ActionSpec(continuous, tuple(branches))
        self.specs = {"A": BehaviorSpec((ObservationSpec("age", (1,)),), actions)}
        self.mask = np.concatenate([np.arange(size) == size - 1 for size in branches])[None]

    def reset(self):
        self.age = 0

    def poll(self):
        decisions = Decisions.of(self.specs["A"], [0], [[[self.age]]], [0])._replace(mask=self.mask)
        return News([Steps("A", 0, Endings.empty(self.specs["A"]), decisions)])

    def send(self, actions):
        self.age += 1

    def set_parameters(self, parameters):
        pass

    def close(self):
        pass


def test_both_views_cut_each_episode_off_at_the_step_limit():
    single = rltrain.make_gymnasium(ENDLESS, max_episode_steps=2)
    several = rltrain.make_pettingzoo(ENDLESS, max_episode_steps=1)
    for _ in range(2):
        assert single.reset()[0] == [0]
        assert [single.step(1)[2:4] for _ in range(2)] == [(False, False), (False, True)]
        [name] = several.reset()[0]
        assert several.step({name: 1})[3] == {name: True} and not several.agents


@pytest.mark.parametrize(("continuous", "branches"), [(0, [3]), (0, [2, 3]), (1, [3]), (2, [2, 2])])
def test_a_mask_is_one_that_the_action_space_samples_with(continuous, branches):
    env = rltrain.make_gymnasium(
        ENDLESS, env_kwargs={"continuous": continuous, "branches": branches}
    )
    action = env.action_space.sample(mask=env.reset()[1]["action_mask"])
    choices = np.ravel(action[1] if continuous else action)
    assert choices.tolist() == [size - 1 for size in branches]
    assert np.flatnonzero(env.action_masks()).tolist() == (np.cumsum(branches) - 1).tolist()


@pytest.mark.parametrize(("continuous", "action"), [(0, 1.5), (0, 3), (0, None), (1, ())])
def test_an_action_outside_the_space_is_refused(continuous, action):
    env = rltrain.make_gymnasium(ENDLESS, env_kwargs={"continuous": continuous, "branches": [3]})
    env.reset()
    with pytest.raises(UsageError, match="is not in"):
        env.step(action)


LESSONS = [
    {"name": "a", "value": 1, "completion_criteria": {"behavior": "A", "threshold": 1}},
    {"name": "b", "value": 2},
]


@pytest.mark.parametrize(
    ("env", "keywords", "cause"),
    [
        (ENDLESS, {"environment_parameters": {"x": {"curriculum": LESSONS}}}, "several lessons"),
        (ENDLESS, {"cluster": "auto"}, "Only training"),
        (ENDLESS, {"env_args": ["-level", "2"]}, "env_args is only for Unity"),
        (ENDLESS, {"side_channels": [RawBytesChannel(None)]}, "side_channels is only for Unity"),
        ("builtin:masks", {"action_masks": False}, "action_masks is only for"),
        ("Game.exe", {"uint8_observations": "codes"}, "uint8_observations is only for"),
        ("Game.exe", {"env_kwargs": {"level": 2}}, "does not reach Unity"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(env, keywords, cause):
    with pytest.raises(UsageError, match=cause):
        rltrain.make_gymnasium(env, **keywords)


def test_a_view_leaves_the_global_generators_of_its_caller_alone():
    np.random.seed(8)
    env = rltrain.make_gymnasium("gym:CartPole-v1")
    env.reset(seed=3)
    env.close()
    assert np.random.random() == np.random.RandomState(8).random()
