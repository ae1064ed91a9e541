"""MADDPG's defaults, untouched, against random play."""

from itertools import islice
from statistics import fmean

import pytest

from rltrain.workflows.evaluate import evaluate
from tests.learning.harness import SEEDS, Task, score

pytestmark = pytest.mark.learn

# Returns vary much from game to game, so a run stops only when it is well above the mark.
BEHAVIOR = {
    "trainer_type": "maddpg",
    "evaluation": {"interval": 20_000, "episodes": 240},
    "stop": {"reward": -20},
}
SPREAD = Task("pettingzoo:mpe2.simple_spread_v3", {}, BEHAVIOR, 60_000, mark=-21, num_envs=8)


def random_return(seed, games=100):
    """An agent's mean return, in PettingZoo itself."""
    env, returns = pytest.importorskip("mpe2.simple_spread_v3").parallel_env(), []
    env.reset(seed=seed)
    for n, agent in enumerate(env.agents):
        env.action_space(agent).seed(10 * seed + n)
    for _ in range(games):
        env.reset()
        returns.append(0)
        while env.agents:
            rewards = env.step({each: env.action_space(each).sample() for each in env.agents})[1]
            returns[-1] += fmean(rewards.values())
    return fmean(returns)


def learned_return(seed, results):
    """Over 200 games. The harness's 100 episodes are 33 games, whose mean is off by about 1."""
    score(SPREAD, seed, results, stop_early=False)
    [result] = evaluate(results / str(seed), episodes=600, seed=2000 + seed).values()
    print(result)
    return result["mean_reward"]


def test_it_clearly_beats_random_play_on_simple_spread(tmp_path):
    chance = [random_return(seed) for seed in SEEDS]
    print(f"random play: {chance}")
    assert max(chance) < SPREAD.mark - 3
    passes = (seed for seed in SEEDS if learned_return(seed, tmp_path) > SPREAD.mark)
    assert len(list(islice(passes, 4))) == 4
