import pytest

from tests.experience.test_hindsight import BITS
from tests.learning.harness import SEEDS, Task, assert_learns, assert_stays_below, score
from tests.learning.test_ppo import walk
from tests.learning.test_sac import one_thread  # noqa: F401 (a fixture)

pytestmark = pytest.mark.learn


def flash(network=None, **hyper):
    hyper = {"batch_size": 64, "buffer_init_steps": 300, "steps_per_update": 4} | hyper
    return {
        "trainer_type": "flash_sac",
        "hyperparameters": hyper,
        "network_settings": {"hidden_units": 32, "num_layers": 1, **(network or {})},
    }


def flipping(**hyper):
    """Random play finds one goal in hundreds. The best play scores -5 on average."""
    behavior = flash({"hidden_units": 64}, steps_per_update=1, **hyper) | {
        "reward_signals": {"extrinsic": {"gamma": 0.9}}
    }
    return Task(BITS, {"size": 12}, behavior, 2000, mark=-8)


MEMORY = {"memory": {"memory_size": 16, "sequence_length": 16}}
WALKS = {
    "continuous": walk(1, 0, flash(), 1000),
    "two branches": walk(0, 2, flash(), 1000, step_size=0.8),
    "hybrid": walk(2, 1, flash(), 1000, step_size=0.8),
}
TASKS = {
    "memory": walk(0, 1, flash(MEMORY, batch_size=256), 2000, env="builtin:memory"),
    "hindsight": flipping(hindsight={}),
}


def training_returns(task, results):
    """An untrained network's best actions often solve a walk, but its samples never do."""
    return [score(task, seed, results, stop_early=False).training for seed in SEEDS]


@pytest.mark.parametrize("name", WALKS)
def test_each_kind_of_action_is_learned_and_not_without_updates(name, tmp_path):
    untrained = WALKS[name]._replace(behavior=flash(buffer_init_steps=10**6))
    assert sum(each > 0.9 for each in training_returns(WALKS[name], tmp_path / "trained")) >= 4
    assert max(training_returns(untrained, tmp_path / "untrained")) < 0.5


@pytest.mark.parametrize("name", TASKS)
def test_it_learns(name, tmp_path):
    assert_learns(TASKS[name], tmp_path)


def test_the_memory_task_cannot_be_learned_without_memory(tmp_path):
    assert_stays_below(TASKS["memory"]._replace(behavior=flash()), 0.75, tmp_path)


def test_bits_are_not_learned_without_hindsight(tmp_path):
    assert_stays_below(flipping(), -10, tmp_path)
