"""What rltrain finds inside wrappers, factories and vectors, and how it names a game."""

from unittest.mock import Mock

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rltrain.config.parameters import ConstantSampler
from rltrain.config.settings import EnvSettings
from rltrain.environments.spaces.task_facts import facts_of
from rltrain.errors import RunError, UsageError
from tests.environments.test_wrappers import history_of, opened


def pendulum():
    return gymnasium.make("Pendulum-v1")


def normalized(is_frozen=False):
    env = wrappers.NormalizeObservation(pendulum())
    env.update_running_mean = not is_frozen
    return wrappers.RecordEpisodeStatistics(env)


class OldTask:
    reset = step = print


class OldReset(gymnasium.Env):
    observation_space = action_space = Discrete(2)

    def reset(self):
        return 0


MAKERS = {
    "plain": pendulum,
    "old": OldTask,
    "old reset": OldReset,
    "normalized": normalized,
    "frozen": lambda: normalized(is_frozen=True),
    "copies normalized": lambda: SyncVectorEnv([normalized]),
    "remote copies normalized": lambda: AsyncVectorEnv([normalized]),
    "vector": lambda: SyncVectorEnv([pendulum]),
    "native vector": lambda: gymnasium.make_vec("CartPole-v1"),
    "vector scaled": lambda: wrappers.vector.NormalizeReward(SyncVectorEnv([pendulum])),
    "clipped": lambda: wrappers.RecordEpisodeStatistics(wrappers.ClipAction(pendulum())),
    "copies clipped": lambda: SyncVectorEnv([lambda: wrappers.ClipAction(pendulum())]),
    "vector clipped": lambda: wrappers.vector.ClipAction(SyncVectorEnv([pendulum])),
    "stacked": lambda: wrappers.ClipAction(wrappers.FrameStackObservation(pendulum(), 2)),
}


def make(kind):
    return MAKERS[kind]()


def made(kind, **keys):
    return opened(f"python:{__name__}:make", env_kwargs={"kind": kind}, **keys)


def spec_of(kind, **keys):
    [spec] = made(kind, **keys).specs.values()
    return spec


@pytest.mark.parametrize(
    ("kind", "listed", "setting"),
    [
        ("plain", ["gymnasium.wrappers.NormalizeReward"], "normalize_rewards"),
        ("normalized", [], "network_settings.normalize"),
        ("copies normalized", [], "network_settings.normalize"),
        ("remote copies normalized", [], "network_settings.normalize"),
        ("vector scaled", [], "normalize_rewards"),
    ],
)
def test_running_statistics_are_refused_in_any_layer(kind, listed, setting):
    with pytest.raises(UsageError, match=setting):
        made(kind, wrappers=listed)


@pytest.mark.parametrize("kind", ["frozen", "clipped", "copies clipped", "vector clipped"])
def test_the_bounds_and_the_time_limit_are_found_under_other_layers(kind):
    spec = spec_of(kind)
    assert (spec.action_ranges, spec.time_limit) == ([(-2, 2)], 200)


def test_action_bounds_stand_in_for_those_that_clip_action_hides():
    assert spec_of("clipped", action_bounds=[-1, 1]).action_ranges == [(-1, 1)]


def test_a_native_vector_and_a_game_tell_their_time_limits():
    assert spec_of("native vector").time_limit == 500
    game = opened("pettingzoo:mpe2.simple_v3", env_kwargs={"max_cycles": "7"})
    assert game.specs["agent"].time_limit == 7


def test_a_stack_of_frames_is_found_in_a_factory():
    assert [spec_of(kind).is_frame_stack for kind in ("plain", "stacked")] == [False, True]


def test_a_wrapper_gets_a_tuple_where_it_declares_one():
    reshaping = {"gymnasium.wrappers.ReshapeObservation": {"shape": [3, 1]}}
    assert spec_of("plain", wrappers=[reshaping]).leaves("observations")[0]["shape"] == [3, 1]


def test_a_vector_refuses_environment_parameters():
    (vector := made("vector")).set_parameters({})
    with pytest.raises(UsageError, match="environment_parameters cannot reach"):
        vector.set_parameters({"gravity": ConstantSampler(value=3)})


def test_a_class_with_the_old_interface_is_named_as_such():
    with pytest.raises(UsageError, match=r"old Gym.*Shimmy"):
        made("old")
    with pytest.raises(RunError, match="old Gym"):
        made("old reset").reset()


class Relay(pettingzoo.ParallelEnv):
    """Runner n ends after n + 1 steps. It stays listed, but is reported no more."""

    possible_agents = agents = ("runner_0", "runner_1")

    def __init__(self, forgets=False):
        self.forgets = forgets

    def observation_space(self, agent):
        return Discrete(2)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.age = 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        self.age += 1
        ended = {name: self.age > self.agents.index(name) for name in actions}
        return {} if self.forgets else dict.fromkeys(actions, 1), {}, ended, {}, {}


def test_an_agent_that_has_ended_may_stay_listed():
    steps = [news.steps[0] for news in history_of(opened(f"python:{__name__}:Relay"), 4)]
    assert [each.endings.agent.tolist() for each in steps] == [[], [0], [1], [0]]
    assert [each.decisions.agent.tolist() for each in steps] == [[0, 1], [1], [0, 1], [1]]
    with pytest.raises(RunError, match="'runner_1' is in `agents` and has not ended"):
        history_of(opened(f"python:{__name__}:Relay", env_kwargs={"forgets": True}), 2)


@pytest.mark.skipif(not hasattr(pettingzoo, "register"), reason="needs PettingZoo's registry")
def test_a_game_opens_by_its_registry_id(monkeypatch):
    entry = pettingzoo.EnvSpec("track/relay-v2", f"{__name__}:Relay")
    monkeypatch.setitem(pettingzoo.parallel_registry, entry.id, entry)
    for name in (f"{__name__}:track/relay-v2", "track/relay"):
        [news] = history_of(opened(f"pettingzoo:{name}"), 1)
        assert np.array_equal(news.steps[0].decisions.agent, [0, 1])
    with pytest.raises(UsageError, match="did you mean track/relay-v2"):
        opened("pettingzoo:track/relai-v2")


class AtariEnv(gymnasium.Env):
    def __init__(self, shape=(21, 16, 3), frameskip=4):
        self.observation_space, self.action_space = Box(0, 255, shape, np.uint8), Discrete(2)
        self.ale, self._frameskip = Mock(), frameskip


@pytest.mark.parametrize(
    ("env", "keys", "expected"),
    [
        (AtariEnv(), {"env": "gym:Game-v0"}, True),
        (AtariEnv(frameskip=1), {"env": "python:games:make"}, True),
        (AtariEnv(), {"env": "python:games:make"}, False),
        (AtariEnv(), {"env": "gym:Game-v0", "env_kwargs": {"frameskip": 4}}, False),
        (AtariEnv((128,)), {"env": "gym:Game-v0"}, False),
        (SyncVectorEnv([lambda: AtariEnv(frameskip=1)]), {"env": "python:games:make"}, False),
    ],
)
def test_an_atari_game_is_raw_only_where_the_preset_would_work(env, keys, expected):
    assert ("is_raw_atari" in facts_of(env, EnvSettings(**keys))) == expected
