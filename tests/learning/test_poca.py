"""ML-Agents' own tasks, settings and marks for POCA, and two tasks on which agents interact."""

import numpy as np
import pytest

from rltrain.specs import Actions
from rltrain.workflows.evaluate import evaluate
from tests.environments.helpers import episodes, opened, play
from tests.learning.harness import SEEDS, Task, assert_learns, assert_stays_below, score
from tests.learning.test_ppo import MEMORY, ppo, walk
from tests.learning.test_self_play import example, train

pytestmark = pytest.mark.learn


def poca(*arguments, **keywords):
    behavior = ppo(*arguments, **keywords) | {"trainer_type": "poca"}
    del behavior["hyperparameters"]["shared_critic"]
    return behavior


def pair(*arguments, **keywords):
    return walk(*arguments, env="builtin:group", **keywords)


TASKS = {
    "continuous": pair(1, 0, poca(), 3000),
    "image": pair(0, 1, poca(3e-4), 3000, images=1),
    # ML-Agents allows this one 25,000 steps, which would only put off the first evaluation.
    "entity list and goal": pair(0, 1, poca(3e-4), 3000, entity_lists=1, goal=True),
    "memory": walk(0, 1, poca(1e-3, 64, 128, **MEMORY), 6000, env="builtin:memory"),
}


@pytest.mark.parametrize("name", TASKS)
def test_it_learns(name, tmp_path):
    assert_learns(TASKS[name], tmp_path)


def test_the_memory_task_cannot_be_learned_without_memory(tmp_path):
    assert_stays_below(TASKS["memory"]._replace(behavior=poca(1e-3, 64, 128)), 0.75, tmp_path)


def test_a_group_with_memory_trains(tmp_path):
    task = pair(1, 0, poca(1e-3, 64, 128, **MEMORY), 250)
    assert score(task, 1, tmp_path, stop_early=False).steps >= 500


def test_poca_learns_to_give_itself_up_and_ppo_does_not(tmp_path):
    # Winning every game earns 0.633, and staying put earns 0.
    task = Task("builtin:sacrifice", {}, poca(1e-3, 64, 512), 10_000, 0.6, num_envs=8)
    assert all(score(task, seed, tmp_path / "poca").evaluation > task.mark for seed in SEEDS)
    assert_stays_below(task._replace(behavior=ppo(1e-3, 64, 512)), 0.1, tmp_path / "ppo")


def test_it_spreads_out_far_better_than_chance(tmp_path):
    config, random, mark = example("poca_spread"), np.random.default_rng(0), -21

    def at_random(decisions):
        count = len(decisions.agent)
        return Actions(np.zeros((count, 0)), random.integers(5, size=(count, 1)))

    played = episodes(play(opened(config["env_settings"]["env"]), at_random, 5001))
    chance, passes = np.mean([reward for reward, _, _ in played]), 0
    print(f"chance: {chance}")
    assert chance < mark - 4
    for seed in SEEDS:
        found = evaluate(train(config, seed, tmp_path), episodes=600, seed=1000 + seed)["agent"]
        print(f"seed {seed}: {found}")
        if (passes := passes + (found["mean_reward"] > mark)) == 4:
            break
    assert passes == 4
