import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from numpy.testing import assert_array_equal

from rltrain.config.parameters import ConstantSampler, UniformSampler
from rltrain.environments.gym.environment import GymEnvironment
from rltrain.errors import RunError, UsageError
from rltrain.seeds import derive_seed
from rltrain.specs import Actions, copy_of
from tests.environments.helpers import episodes, opened, play

LOG = []  # what the copies of Counter were asked to do


class Counter(gymnasium.Env):
    """Counts its steps in one array that it keeps overwriting."""

    observation_space = gymnasium.spaces.Box(0, 100, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=3, fail_in=None):
        self.length, self.fail_in = length, fail_in
        self.count = np.zeros(1, np.float32)
        self.maybe_fail("start")

    def maybe_fail(self, place):
        if place == self.fail_in:
            raise RuntimeError("the gears jammed")

    def reset(self, *, seed=None, options=None):
        self.maybe_fail("reset")
        LOG.append((seed, options))
        self.count[0] = 0
        return self.count, {"action_mask": [1, 0]}

    def step(self, action):
        self.maybe_fail("step")
        self.count += 1
        ended = self.count[0] == self.length
        return self.count, 1, ended, False, {"action_mask": [0, not ended]}

    def close(self):
        LOG.append("closed")
        self.maybe_fail("close")


@pytest.fixture(autouse=True)
def counter(monkeypatch):
    LOG.clear()
    monkeypatch.setitem(gymnasium.registry, "Lab/Counter-v0", EnvSpec("Lab/Counter-v0", Counter))


def choose_first(decisions):
    count = len(decisions.agent)
    return Actions(np.zeros((count, 0), np.float32), np.zeros((count, 1), np.int64))


def test_transitions_match_a_plain_loop_over_each_environment():
    choices = np.random.default_rng(0).integers(0, 2, (200, 3, 1))
    script = iter(choices)
    environment = opened("gym:CartPole-v1", num_envs=3, seed=7, max_episode_steps=18)
    events = [[], [], []]
    for steps in play(environment, lambda _: Actions(np.zeros((3, 0)), next(script)), 200):
        for batch in steps.endings, steps.decisions:
            for row, copy in enumerate(copy_of(batch.agent)):
                cut = batch.interrupted[row] if batch is steps.endings else None
                events[copy].append((batch.observations[0][row].tolist(), batch.reward[row], cut))

    for copy in range(3):
        env = gymnasium.make("CartPole-v1", max_episode_steps=18)
        expected = [(env.reset(seed=derive_seed(7, copy))[0].tolist(), 0, None)]
        for choice in choices[:-1, copy, 0]:
            observation, reward, terminated, truncated, _ = env.step(choice)
            if terminated or truncated:
                expected.append((observation.tolist(), reward, not terminated))
                observation, reward = env.reset()[0], 0
            expected.append((observation.tolist(), reward, None))
        assert events[copy] == expected
        assert {cut for *_, cut in expected} == {None, True, False}


def test_an_ending_keeps_its_observation_and_the_next_episode_gets_its_own_mask():
    *_, middle, last = play(opened("gym:Lab/Counter-v0"), choose_first, 4)
    assert last.behavior == "Lab_Counter-v0"
    assert (last.endings.observations[0], last.decisions.observations[0]) == (3, 0)
    assert_array_equal([middle.decisions.mask, last.decisions.mask], [[[0, 1]], [[1, 0]]])


@pytest.mark.parametrize(("limit", "episode"), [(2, (2, 2, True)), (3, (3, 3, False))])
def test_a_true_end_at_the_time_limit_is_no_interruption(limit, episode):
    environment = opened("gym:Lab/Counter", max_episode_steps=limit)
    assert episodes(play(environment, choose_first, 2 * limit + 1)) == [episode] * 2


def test_a_copy_is_the_same_wherever_it_runs_and_unlike_any_of_another_seed():
    def starts(seed, copies):
        environment = GymEnvironment("CartPole-v1", {}, copies=copies, seed=seed)
        environment.reset()
        return environment.poll().steps[0].decisions

    whole, part = starts(1, range(4)), starts(1, range(2, 4))
    assert_array_equal(whole.observations[0][2:], part.observations[0])
    assert_array_equal(whole.agent[2:], part.agent)
    assert len({*whole.observations[0][:, 0], *starts(2, range(4)).observations[0][:, 0]}) == 8


def test_parameters_are_drawn_for_each_episode_and_the_seed_is_given_once():
    environment = opened("gym:Lab/Counter-v0", length=1)
    environment.reset()
    environment.set_parameters({"wind": UniformSampler(min_value=2, max_value=3)})
    environment.set_parameters({"mass": ConstantSampler(value=5)})
    for _ in range(2):
        environment.send([choose_first(environment.poll().steps[0].decisions)])

    seeds, (first, second, third) = zip(*LOG, strict=True)
    assert seeds == (derive_seed(1, 0), None, None)
    assert first is None
    assert second["mass"] == third["mass"] == 5
    assert 2 <= second["wind"] != third["wind"] <= 3


@pytest.mark.parametrize("env", ["gym:Lab/Counter-v0", "builtin:simple"])
def test_a_later_reset_abandons_the_open_episodes(env):
    environment = opened(env, num_envs=2)
    environment.reset()
    assert not environment.poll().abandoned
    environment.reset()
    [steps], abandoned, _ = environment.poll()
    assert list(abandoned) == [0, 1]
    [spec] = environment.specs.values()
    environment.send([Actions.zeros(spec.actions, len(steps.decisions.agent))])
    assert not environment.poll().abandoned


@pytest.mark.parametrize("place", ["start", "reset", "step"])
def test_a_failure_shows_the_users_frames_and_none_of_ours(place):
    with pytest.raises(RunError) as caught:
        list(play(opened("gym:Lab/Counter-v0", fail_in=place), choose_first, 1))
    message = str(caught.value)
    assert message.startswith("gym:Lab/Counter-v0 failed") and place in message.splitlines()[0]
    assert "in maybe_fail" in message and message.endswith("RuntimeError: the gears jammed")
    assert "gym_registry.py" not in message and "in send" not in message


def test_every_copy_is_closed_once_even_if_closing_fails(caplog):
    environment = opened("gym:Lab/Counter-v0", num_envs=2, fail_in="close")
    environment.close()
    environment.close()
    assert LOG.count("closed") == 2
    assert "the gears jammed" in caplog.text


def test_a_module_in_the_working_directory_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    (tmp_path / "my_poles.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:CartPoleEnv')\n"
    )
    (tmp_path / "my_broken_poles.py").write_text("import a_library_that_is_absent\n")
    assert list(opened("gym:my_poles:Mine-v0").specs) == ["Mine-v0"]
    del gymnasium.registry["Mine-v0"], sys.modules["my_poles"]
    with pytest.raises(RunError, match=r"(?s)my_broken_poles\.py.*a_library_that_is_absent"):
        opened("gym:my_broken_poles:Mine-v0")


@pytest.mark.parametrize(
    ("task", "package", "extra"),
    [("LunarLander", "Box2D", "box2d"), ("Hopper", "mujoco", "mujoco")],
)
def test_a_missing_extra_gets_its_command(task, package, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    for module in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{extra}")]:
        monkeypatch.delitem(sys.modules, module)
    with pytest.raises(UsageError, match=rf'pip install "gymnasium\[{extra}\]"'):
        opened(f"gym:{task}")
