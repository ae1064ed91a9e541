import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from rltrain.config.loading import load_settings
from rltrain.environments.gym.goals import DistanceRules
from rltrain.errors import UsageError
from rltrain.experience.hindsight import HindsightSampler
from rltrain.experience.replay import follow
from rltrain.specs import ObservationSpec
from rltrain.training.trainers.off_policy import ReplayTrainer
from tests.support import Crowd, algorithm_for, spec_of
from tests.workflows.runs import Run

SPEC = spec_of(ObservationSpec("at", (2,)), ObservationSpec("to", (2,)))
BITS = f"gym:{__name__}:Bits-v0"


class Bits(gymnasium.Env):
    """The paper's bit flipping: -1 for each step, until the bits are those of the goal."""

    def __init__(self, size=4):
        bits = Box(0, 1, (size,))
        self.observation_space = Dict(achieved_goal=bits, desired_goal=bits)
        self.action_space = Discrete(size)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = np.float32(self.np_random.random((2, self.action_space.n)) < 0.5)
        self.age = 0
        return self._observation(), {}

    def step(self, action):
        self.bits[action], self.age = 1 - self.bits[action], self.age + 1
        reward = float(self.compute_reward(self.bits, self.goal, {}))
        return self._observation(), reward, not reward, self.age == len(self.bits), {}

    def compute_reward(self, achieved, goal, info):
        return -1.0 * (achieved != goal).any(-1)

    def compute_terminated(self, achieved, goal, info):
        return bool((achieved == goal).all())

    def _observation(self):
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal.copy()}


class BitsByPair(Bits):
    def compute_reward(self, achieved, goal, info):
        return 0 if np.array_equal(achieved, goal) else -1


class BitsWithInfo(Bits):
    def compute_reward(self, achieved, goal, info):
        return info["cost"]

    def step(self, action):
        return self._observation(), -1, False, False, {"cost": -1}


class BitsOnTheEdge(Bits):
    """Each step ends just within reach of the goal, and as float32 just out of it."""

    def compute_reward(self, achieved, goal, info):
        return -1.0 * (np.abs(np.float64(achieved) - goal).max(-1) > 0.1)

    def step(self, action):
        self.bits, self.goal = np.full(4, 0.1), np.zeros(4)
        return self._observation(), self.compute_reward(self.bits, self.goal, {}), True, False, {}

    def _observation(self):
        return {"achieved_goal": np.full(4, 0.1), "desired_goal": np.zeros(4)}


for task in (Bits, BitsByPair, BitsWithInfo, BitsOnTheEdge):
    gymnasium.register(f"{task.__name__}-v0", task)


@pytest.mark.parametrize("share", [0, 1])
def test_a_new_goal_is_one_that_the_same_episode_reached_later(share):
    crowd = Crowd(algorithm_for(SPEC).policy, 500)
    for _ in range(30):
        crowd.wander(4)
    ring, stored = crowd.ring, crowd.ring.raw.copy()
    starts = np.flatnonzero(~ring.gather(np.arange(ring.count)).final)
    sampler = HindsightSampler(DistanceRules(SPEC, "to", "at", 1.0), share, 3, crowd.random)
    chains = sampler.relabel(follow(ring, starts, 2))
    rows, following = chains.window(0, 1), chains.window(1, 1)

    distances = set()
    for n, start in enumerate(starts):
        goal, later, number = rows.observations[1][0, n], [], start
        while number >= 0 and not ring.gather(number).final and len(later) < 3:
            number = ring.gather(number).next
            later.append(ring.gather(number).observations[0].tolist())
        if share:
            distances.add(later.index(goal.tolist()))
            assert (following.observations[1][0, n] == goal).all()
        else:
            assert (ring.gather(start).observations[1] == goal).all()
        assert rows.reward[0, n] == (np.linalg.norm(later[0] - goal) <= 1)
        assert following.terminal[0, n] >= rows.reward[0, n]
    assert distances == ({0, 1, 2} if share else set())
    assert ring.raw.tobytes() == stored.tobytes()


def hindsight_run(tmp_path, env, **hindsight):
    run = Run(tmp_path, env=env)
    hyper = {"hindsight": hindsight, "batch_size": 32, "buffer_init_steps": 50}
    run.config["behaviors"]["A"] |= {"trainer_type": "dqn", "hyperparameters": hyper}
    return run


@pytest.mark.parametrize("env", [BITS, f"gym:{__name__}:BitsByPair-v0"])
def test_a_goal_task_gives_the_reward_and_the_ending_of_a_new_goal(env, tmp_path, monkeypatch):
    batches, transitions = [], ReplayTrainer._transitions
    monkeypatch.setattr(
        ReplayTrainer, "_transitions", lambda *x: batches.append(transitions(*x)) or batches[-1]
    )
    hindsight_run(tmp_path, env).train()
    batch = batches[-1]
    reached = (batch.following.observations[0] == batch.rows.observations[1]).all(-1)
    assert 0.3 < reached.mean() < 0.9
    assert (batch.reward[..., 0] == reached - 1.0).all()
    assert ((batch.discount[..., 0] == 0) == reached).all()


@pytest.mark.parametrize(
    ("env", "hindsight", "cause"),
    [
        ("gym:CartPole-v1", {}, "is no goal task"),
        (f"gym:{__name__}:BitsWithInfo-v0", {}, "compute_reward.*KeyError: 'cost'"),
        (
            BITS,
            {"goal": "goal", "achieved": "observation['achieved_goal']", "distance": 0},
            "'goal'",
        ),
        (BITS, {"goal": "observation['desired_goal']"}, "needs all of"),
        ("builtin:simple", {}, "needs all of"),
        (BITS, {"goal": "a", "achieved": "a", "distance": 0}, "must be another sensor"),
    ],
)
def test_a_goal_that_cannot_be_found_is_refused(tmp_path, env, hindsight, cause):
    with pytest.raises(UsageError, match=cause):
        hindsight_run(tmp_path, env, **hindsight).train()


def test_rewards_that_are_not_those_of_compute_reward_are_refused(tmp_path):
    run = hindsight_run(tmp_path, BITS)
    run.config["env_settings"]["wrappers"] = [
        {"gymnasium.wrappers.ClipReward": {"min_reward": -0.5}}
    ]
    with pytest.raises(
        UsageError, match=r"paid -0.5 for a step, but its `compute_reward` gives -1"
    ):
        run.train()


def test_rounding_on_the_edge_of_a_goal_is_not_taken_for_another_task(tmp_path):
    summary = hindsight_run(tmp_path, f"gym:{__name__}:BitsOnTheEdge-v0").train()
    assert summary["behaviors"]["A"]["gradient_steps"]


def test_memory_is_refused_and_flash_sac_looks_one_step_ahead():
    hyper = {"hindsight": {}, "steps_per_update": 2}
    entry = {"trainer_type": "flash_sac", "hyperparameters": hyper}
    config = {"default_settings": entry, "env_settings": {"env": BITS}}
    assert load_settings(config).default_settings.hyperparameters.n_step == 1
    with pytest.raises(UsageError, match="cannot work with memory"):
        load_settings(config, overrides={"default_settings.network_settings.memory": {}})


@pytest.mark.parametrize("n_step", [1, 5])
def test_looking_further_ahead_draws_a_warning(n_step, caplog):
    entry = {"trainer_type": "sac", "hyperparameters": {"hindsight": {}, "n_step": n_step}}
    load_settings({"env_settings": {"env": "gym:Goal-v0"}, "default_settings": entry})
    assert ("taken for another goal" in caplog.text) == (n_step > 1)
