"""What holds for every replay learner: capture, export and padding."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from torch.testing import assert_close

from rltrain.capture.captured import PLAIN_CALLS, Captured
from rltrain.networks.export.exported_policy import ExportedPolicy
from rltrain.networks.export.model import export_policy
from rltrain.networks.optimizer import Optimizer
from tests.algorithms.replay_batches import LSTM, TWO_SIGNALS, crowd_batches, learner
from tests.capture.plain import use_plain_torch
from tests.networks.test_export import OPERATORS
from tests.support import ENTITIES, GOAL, IMAGE, VECTOR, shake, spec_of

CONTINUOUS, HYBRID = spec_of(branches=()), spec_of()
BRANCH, BRANCHES = spec_of(continuous=0, branches=(3,)), spec_of(continuous=0, branches=(3, 1, 2))
NORMALIZED = {"network_settings": {"normalize": True}}
CASES = {  # a trainer, a spec, settings and hyperparameters
    "sac continuous": ("sac", CONTINUOUS, NORMALIZED, {}),
    "sac branches": ("sac", BRANCHES, {}, {"value_loss": "huber", "max_grad_norm": 0.1}),
    "sac hybrid memory": ("sac", HYBRID, LSTM | TWO_SIGNALS, {}),
    "sac sensors": ("sac", spec_of(GOAL, ENTITIES, continuous=1), {}, {}),
    "sac convolutions": ("sac", spec_of(VECTOR, IMAGE), {}, {}),
    "dqn vanilla": ("dqn", BRANCH, NORMALIZED, {"mode": "vanilla", "value_loss": "huber"}),
    "dqn dueling": ("dqn", BRANCHES, TWO_SIGNALS, {"mode": "fixed_target", "dueling": True}),
    "dqn memory": ("dqn", BRANCH, LSTM, {"n_step": 4}),
    "rainbow": ("rainbow", BRANCH, {}, {}),
    "rainbow memory": ("rainbow", BRANCHES, LSTM | TWO_SIGNALS, {"atoms": 5}),
    "ddpg continuous": ("ddpg", CONTINUOUS, NORMALIZED, {"q_decrease_rate": 0.3}),
    "ddpg branches": ("ddpg", BRANCHES, {}, {}),
    "td3 hybrid memory": ("td3", HYBRID, LSTM | TWO_SIGNALS, {"policy_delay": 1, "n_step": 2}),
}


def make(name, **more):
    kind, spec, settings, hyperparameters = CASES[name]
    algorithm = learner(kind, spec, settings, **hyperparameters, **more)
    shake(algorithm, scale=0.1)
    return algorithm


def play_and_learn(name):
    """Every action, priority, statistic and gradient. Weights change after the recordings."""
    algorithm, results = make(name, learning_rate=0), []  # Adam would magnify rounding errors
    optimizers = [each for each in algorithm.modules() if isinstance(each, Optimizer)]
    for step, batch in zip(range(PLAIN_CALLS + 3), crowd_batches(algorithm), strict=False):
        if step > PLAIN_CALLS:
            shake(algorithm, step, scale=0.03)
            algorithm.policy.preprocess.update([each[0] for each in batch.rows.observations])
        if hasattr(algorithm, "_errors"):
            results.append(algorithm.errors(batch).clone())
        errors, statistics = algorithm.update(batch, step)
        results.append((errors.clone(), statistics, [each.momentum.clone() for each in optimizers]))
    decide, count = algorithm.policy.decider(), len(batch.importance)
    inputs = tuple(each[0] for each in batch.rows.observations), batch.rows.mask[0]
    noise = np.zeros((count, algorithm.policy.noise_size))
    for step in range(PLAIN_CALLS + 2):
        noise = algorithm.policy.draw_noise(algorithm.random, noise, 30_000 + step)
        results.append(decide(count, *inputs, batch.rows.memory[0], noise))
    captured = [each for each in vars(algorithm).values() if isinstance(each, Captured)]
    return results, [bool(each.replays) for each in (*captured, decide.captured)]


@pytest.mark.parametrize("name", CASES)
def test_every_update_is_captured_and_no_number_changes(name, monkeypatch):
    fast, replayed = play_and_learn(name)
    assert len(replayed) > 1
    assert all(replayed) or "convolutions" in name

    use_plain_torch(monkeypatch)
    plain, replayed = play_and_learn(name)
    assert not any(replayed)
    assert_close(fast, plain, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_an_exported_model_takes_the_policys_best_actions(name, tmp_path):
    algorithm, path = make(name), tmp_path / "model.onnx"
    policy, rows = algorithm.policy, next(crowd_batches(algorithm, 32)).rows
    shake(policy, 1, scale=0.2)
    path.write_bytes(export_policy(policy, {}))
    assert {node.op_type for node in onnx.load(path).graph.node} <= {*OPERATORS.split(), "Tanh"}

    inputs = tuple(each[0] for each in rows.observations), rows.mask[0], rows.memory[0]
    no_noise = np.zeros((32, policy.noise_size))
    exported = ExportedPolicy(path, policy.spec).decider()(32, *inputs, no_noise)
    for found, expected in zip(exported, policy.decider()(32, *inputs, no_noise), strict=False):
        assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["sac hybrid memory", "rainbow memory", "td3 hybrid memory"])
def test_padding_teaches_nothing(name):
    first, second = make(name), make(name)
    batch = next(crowd_batches(first, 32))
    assert not batch.valid.all()
    first.update(batch, 0)
    second.update(batch._replace(reward=batch.reward + 50 * (1 - batch.valid[..., None])), 0)
    assert_close(first.state_dict(), second.state_dict())
