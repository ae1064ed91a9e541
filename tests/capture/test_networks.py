"""Acting and learning give the same numbers captured as in plain torch."""

import numpy as np
import pytest
from torch.testing import assert_close

from rltrain.capture.captured import PLAIN_CALLS, Captured
from rltrain.experience.rollouts import Rollouts
from tests.capture.plain import use_plain_torch
from tests.support import ENTITIES, GOAL, IMAGE, VECTOR, Crowd, algorithm_for, shake, spec_of

LSTM = {"memory": {"memory_size": 6, "sequence_length": 3}}
CASES = {  # a spec, network settings, and whether the critic is shared
    "continuous": (spec_of(branches=()), {"normalize": True}, False),
    "one continuous": (spec_of(continuous=1, branches=()), {}, True),
    "one branch": (spec_of(continuous=0, branches=(3,)), {}, False),
    "branches": (spec_of(continuous=0, branches=(3, 1, 2)), {}, True),
    "hybrid": (spec_of(VECTOR, VECTOR), {"normalize": True}, False),
    "memory": (spec_of(), LSTM, False),
    "shared memory": (spec_of(), LSTM, True),
    "entities": (spec_of(VECTOR, ENTITIES, ENTITIES), {}, False),
    "entities alone": (spec_of(ENTITIES), LSTM, True),
    "goal": (spec_of(GOAL, VECTOR), {}, False),
    "relu": (spec_of(), {"activation": "relu"}, False),
    "tanh": (spec_of(), {"activation": "tanh"}, False),
    "flat image": (spec_of(VECTOR, IMAGE), {"vis_encode_type": "fully_connected"}, False),
    "convolutions": (spec_of(VECTOR, IMAGE), {}, False),
}


def play_and_learn(spec, network, shared):
    """Every action, statistic and gradient. Weights change after the recordings are made."""
    hyperparameters = {"batch_size": 12, "num_epoch": 1, "shared_critic": shared}
    hyperparameters["learning_rate"] = 0  # Adam would blow rounding errors up to whole steps
    ppo = algorithm_for(spec, network_settings=network, hyperparameters=hyperparameters)
    crowd, results = Crowd(ppo.policy, 100), []
    rollouts = Rollouts(crowd.ring, 24, 4, 3 if "memory" in network else 1)

    def change(step):
        if step > PLAIN_CALLS:
            shake(ppo, step, scale=0.03)
            ppo.policy.preprocess.update(crowd.ring.gather(np.arange(step)).observations)

    for step in range(PLAIN_CALLS + 4):
        change(step)
        results.append(crowd.step([1, 2, 3], ended=[2] if step % 3 == 0 else []))
    rollout = rollouts.take_if_full()
    for step in range(PLAIN_CALLS + 4):
        change(step)
        reward = crowd.random.standard_normal((len(rollout), 1), np.float32)
        statistics = ppo.learn(rollout, reward, np.full_like(reward, 0.9), 30_000 * step)
        results.append((statistics, ppo.optimizer.momentum.clone()))
    return results, crowd.ring.gather(rollout.numbers)


@pytest.mark.parametrize("name", CASES)
def test_capture_changes_no_number(name, monkeypatch):
    called, call = set(), Captured.__call__

    def watch(self, *arguments):
        called.add(self)
        return call(self, *arguments)

    monkeypatch.setattr(Captured, "__call__", watch)
    fast = play_and_learn(*CASES[name])
    assert called
    assert all(each.replays for each in called)

    called.clear()
    use_plain_torch(monkeypatch)
    plain = play_and_learn(*CASES[name])
    assert not any(each.replays for each in called)

    assert_close(fast, plain, rtol=1e-3, atol=1e-5)
