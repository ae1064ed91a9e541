"""`rltrain.load`, and the environments that rltrain gives to other libraries."""

import subprocess
import sys
from contextlib import closing
from statistics import fmean
from uuid import uuid4

import numpy as np
import pytest
from gymnasium.spaces import MultiBinary, MultiDiscrete
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test

import rltrain
from rltrain.environments.builtin.environment import BuiltinEnvironment
from rltrain.environments.unity.side_channels import (
    FloatPropertiesChannel,
    IncomingMessage,
    RawBytesChannel,
)
from rltrain.errors import UsageError
from rltrain.seeds import derive_seed
from rltrain.specs import ActionSpec, BehaviorSpec, ObservationSpec
from rltrain.workflows.evaluate import evaluate
from rltrain.workflows.predictor import Predictor
from tests.environments.unity.loop import free_port
from tests.environments.unity.player import make_build, read_reports
from tests.environments.wrapped import NAME, Counting
from tests.support import algorithm_for
from tests.workflows.runs import Run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the checkers' remarks on style
MEMORY = {"memory_size": 4, "sequence_length": 2, "previous_action": True}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("results"), env=f"python:{NAME}:Counting")
    run.train(
        {"behaviors.A.hyperparameters.learning_rate": 0.1},
        network_settings={"hidden_units": 8, "memory": MEMORY},
    )
    return run


@pytest.mark.parametrize("file", ["", "A/checkpoint.pt", "A.onnx"])
def test_a_plain_loop_earns_what_eval_reports(run, file):
    policy, env, returns = rltrain.load(run.path / file), Counting(), []
    for episode in range(5):
        observation, _ = env.reset(seed=None if episode else derive_seed(0, 0))
        state, rewards, over = None, [], []
        while not any(over):
            action, state = policy.predict(observation, state)
            observation, reward, *over, _ = env.step(action)
            rewards.append(reward)
        returns.append(sum(rewards))
    assert fmean(returns) == pytest.approx(evaluate(run.path, episodes=5)["A"]["mean_reward"], 1e-5)


class Board(Counting):
    observation_space = MultiBinary((6, 7, 2))

    def observe(self):
        return np.ones((6, 7, 2), np.int8)


def test_a_board_of_bits_is_read_as_it_was_in_training(tmp_path):
    (run := Run(tmp_path, env=f"python:{__name__}:Board")).train(max_steps=0)
    assert rltrain.load(run.path).predict(Board().observe())[0] in Board.action_space


@pytest.mark.parametrize("file", ["", "A.onnx"])
def test_a_batch_gets_the_actions_of_its_rows_and_sampling_varies(run, file):
    policy, clocks = rltrain.load(run.path / file), np.float32([[0, 1], [2, 0]])
    actions, states = policy.predict(batch := {"clock": clocks, "side": np.array([1, 0])})
    action, state = policy.predict({"clock": clocks[1], "side": 0})
    assert (actions[1], states[1]) == (pytest.approx(action), pytest.approx(state, abs=1e-6))
    assert len({policy.predict(batch, deterministic=False)[0].tobytes() for _ in range(5)}) > 1
    with pytest.raises(UsageError, match=r"clock.* has shape \(3,\) in place of \(2,\)"):
        policy.predict({"clock": np.zeros(3), "side": 0})
    with pytest.raises(UsageError, match=f"needs {len(state)} numbers of state"):
        policy.predict(batch, state)


@pytest.mark.parametrize("env", ["gym:CartPole-v1", "builtin:simple"])
def test_a_mask_is_obeyed(env, tmp_path):
    keywords = {"continuous": 0, "branches": 1} if "builtin" in env else {}
    (run := Run(tmp_path, env=env, **keywords)).train(max_steps=0)
    policy = rltrain.load(run.path)
    observation = np.zeros(policy.spec.observations[0].shape)
    assert [policy.predict(observation, action_mask=x) for x in np.eye(2)] == [(0, None), (1, None)]


class Levers(Counting):
    """Of its second lever, only the last position is allowed."""

    action_space = MultiDiscrete([2, 3])
    mask = np.int8([1, 1]), np.int8([0, 0, 1])

    def reset(self, **keywords):
        return super().reset(**keywords)[0], {"action_mask": self.mask}

    def step(self, action):
        return self.observe(), 0.0, True, False, {}


def test_a_policy_that_was_trained_with_masks_needs_one(tmp_path):
    (run := Run(tmp_path, env=f"python:{__name__}:Levers")).train(max_steps=5)
    observation, info = Levers().reset()
    for policy in map(rltrain.load, (run.path, run.path / "A.onnx")):
        with pytest.raises(UsageError, match="was trained with action masks"):
            policy.predict(observation)
        for mask in (info["action_mask"], [1, 1, 0, 0, 1]):
            assert policy.predict(observation, action_mask=mask)[0][1] == 2
        batch = {key: np.stack([value] * 2) for key, value in observation.items()}
        masks = np.int8([[1, 0], [0, 1]]), np.int8([[0, 1, 0], [1, 0, 0]])
        assert policy.predict(batch, action_mask=masks)[0].tolist() == [[0, 1], [1, 0]]


def test_pixels_in_another_type_are_read_as_meant_or_refused():
    spec = BehaviorSpec((ObservationSpec("Eye", (1, 4, 4), "uint8"),), ActionSpec(2))
    network = {"vis_encode_type": "fully_connected"}
    policy = Predictor("A", algorithm_for(spec, network_settings=network).policy)
    image = np.arange(16, dtype=np.uint8).reshape(1, 4, 4) * 9
    for form in (image.astype(np.int32), image / 255):
        assert policy.predict(form)[0].tolist() == policy.predict(image)[0].tolist()
    for form in (image.astype(float), image.astype(int) * 2):
        with pytest.raises(UsageError, match="Eye"):
            policy.predict(form)


def test_models_and_environments_for_other_libraries_need_no_torch(run):
    program = """if True:
        import sys, rltrain
        policy = rltrain.load(sys.argv[1])
        policy.predict(dict(clock=[0, 0], side=0))
        rltrain.make_gymnasium("gym:CartPole-v1").reset()
        rltrain.make_pettingzoo("builtin:duel").reset()
        import rltrain.environments.unity.environment
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program, run.path / "A.onnx"], check=True)


@pytest.mark.parametrize("env", ["gym:Pendulum-v1", "builtin:simple"])
def test_gymnasiums_checker_passes(env):
    check_env(rltrain.make_gymnasium(env), skip_render_check=True)


@pytest.mark.parametrize(
    "env", ["builtin:sacrifice", "builtin:crowd", "pettingzoo:mpe2.simple_spread_v3"]
)
def test_pettingzoos_checker_passes(env):
    keywords = {"agents": 4} if "crowd" in env else {}
    parallel_api_test(rltrain.make_pettingzoo(env, env_kwargs=keywords), num_cycles=40)


def test_a_unity_build_plays_whole_episodes_as_a_gymnasium_environment(tmp_path):
    build, totals = make_build(tmp_path, agents=1, camera=True), []
    keys = {"base_port": free_port(), "seed": 3, "environment_parameters": {"level": 7}}
    with closing(rltrain.make_gymnasium(build, no_graphics=True, **keys)) as env:
        for length in (4, 4, 2, 4):  # the third is abandoned
            (observation, info), total = env.reset(), 0
            for step in range(1, 1 + length):
                assert env.observation_space.contains(observation)
                assert info["action_mask"][1].tolist() == [1, 1, 0]
                cue, level = observation["VectorSensor"]
                observation, reward, terminated, _, info = env.step(([cue], int(cue > 0)))
                assert (terminated, level) == (step == 4, 7)
                total += reward
            totals.append(total)
        with pytest.raises(UsageError, match="Call `reset`"):
            env.step(([0], 0))
        env.reset()
        with pytest.raises(UsageError, match="is not in Tuple"):
            env.step(([0], 3))
    assert totals == [1, 1, 0.5, 1]
    assert read_reports(build)[3]["returns"][-3:] == [1, 1, 1]


def test_a_continuous_action_beyond_its_space_is_sent_clipped(monkeypatch):
    env, sent = rltrain.make_gymnasium("builtin:simple"), []
    env.reset()
    monkeypatch.setattr(BuiltinEnvironment, "send", lambda _, actions: sent.extend(actions))
    env.step([7.0])
    assert sent[0].continuous.tolist() == [[1]]


def test_gymnasiums_interface_is_refused_for_several_agents():
    with pytest.raises(UsageError, match=r"has 2 agents.*make_pettingzoo"):
        rltrain.make_gymnasium("builtin:duel")


def test_float_properties_and_raw_bytes_arrive_as_they_were_sent():
    sender, receiver, raw = (
        FloatPropertiesChannel(),
        FloatPropertiesChannel(),
        RawBytesChannel(uuid4()),
    )
    sender.set_property("wind", 1.5)
    raw.send_raw_data(sender.message_queue[0])
    assert raw.message_queue == [b"\4\0\0\0wind\0\0\xc0\x3f"]
    for channel in (receiver, raw):
        channel.on_message_received(IncomingMessage(raw.message_queue[0]))
    assert (receiver.get_property("wind"), receiver.get_property("rain")) == (1.5, None)
    assert raw.get_and_clear_received_messages() == [x.buffer for x in sender.first_messages()]
    assert raw.get_and_clear_received_messages() == []
