import math

import numpy as np
import pytest
import torch

from rltrain.algorithms.cloning import Cloning
from rltrain.experience.demonstrations import Demonstrations, Moves
from rltrain.networks.optimizer import Optimizer
from tests.support import algorithm_for, spec_of

LOSS = "Losses/Pretraining Loss"


def expert_of(spec, count=12, firsts=(0,)):
    """It acts by the sign of its first observation, whose second holds the step's number."""
    sign = np.resize(np.float32([1, -1]), (count, 1))
    seen = np.concatenate([sign, np.arange(count, dtype="f4")[:, None] / 1024, 0 * sign], 1)
    continuous = 0.8 * sign.repeat(spec.actions.continuous_size, 1)
    discrete = np.int64(sign > 0).repeat(len(spec.actions.branches), 1)
    moves = Moves((seen,), continuous, discrete, np.zeros(count, bool))
    return Demonstrations(moves, np.isin(np.arange(count), firsts))


def cloning_of(spec, expert=None, behavior=(), **settings):
    algorithm = algorithm_for(
        spec, behavioral_cloning={"demo_path": "x"} | settings, **dict(behavior)
    )
    cloning = Cloning(algorithm, algorithm.settings.behavioral_cloning)
    cloning.set_demonstrations(expert or expert_of(spec))
    return cloning


@pytest.mark.parametrize("kind", ["ppo", "sac", "dqn", "rainbow", "td3"])
def test_every_policy_comes_to_act_as_the_expert_on_the_environments_scale(kind):
    spec = spec_of(continuous=0 if kind in ("dqn", "rainbow") else 2)
    cloning = cloning_of(spec, behavior={"trainer_type": kind}, learning_rate_schedule=[[0, 5e-3]])
    policy, moves = cloning.policy, cloning.expert.moves
    homes = [weight.data_ptr() for weight in policy.parameters()]
    for _ in range(150):
        cloning.update(0)
    mask, noise = np.ones((12, 5), bool), np.zeros((12, policy.noise_size), "f4")
    _, continuous, discrete, *_ = policy.decider()(
        12, moves.observations, mask, noise[:, :0], noise
    )
    np.testing.assert_allclose(continuous, moves.continuous, atol=0.1)
    assert discrete.tolist() == moves.discrete.tolist()
    assert cloning._gradient.replays

    # The algorithm's own optimiser still holds the very weights that act.
    assert homes == [weight.data_ptr() for weight in policy.parameters()]
    for optimizer in cloning.algorithm.modules():
        if isinstance(optimizer, Optimizer):
            optimizer.flat.zero_()
    assert not any(weight.any() for weight in policy.parameters())


def test_its_steps_are_those_of_an_optimizer_that_holds_the_weights():
    cloning, random = cloning_of(spec_of()), torch.Generator().manual_seed(0)
    weights = cloning.optimizer.weights
    reference = torch.cat([each.detach().flatten() for each in weights])
    first = Optimizer([torch.nn.Parameter(reference)], cloning.algorithm.hyper)
    for gradient in torch.randn(3, len(reference), generator=random):
        cloning.optimizer.apply_gradient(gradient, 0.01)
        first.apply_gradient(gradient, 0.01)
    torch.testing.assert_close(torch.cat([each.flatten() for each in weights]), first.flat)


def test_the_loss_by_hand_leaves_padding_out():
    cloning = cloning_of(spec_of())
    cloning.algorithm.optimizer.flat.zero_()  # so a sample is its noise, and choices are even
    continuous = torch.tensor([[[1.0, 0.0], [9.0, 9.0]]])
    moves = Moves((torch.zeros(1, 2, 3),), continuous, torch.zeros(1, 2, 2).long(), None)
    _, loss = cloning.gradient(moves, torch.tensor([[1.0, 0.0]]), torch.full((1, 2, 2), 1.5))
    assert loss.item() == pytest.approx((0.5**2 + 0.5**2) / 2 + (math.log(3) + math.log(2)) / 2)


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({}, [1.5e-4] * 3),
        ({"steps": 100}, [1.5e-4, 0.75e-4, 0]),
        ({"steps": 100, "learning_rate_schedule": "constant"}, [1.5e-4, 1.5e-4, 0]),
        ({"learning_rate_schedule": [[0, 0.1], [60, 0.2]]}, [0.1, 0.1, 0.2]),
    ],
)
def test_its_rate(settings, rates):
    cloning = cloning_of(spec_of(), strength=0.5, **settings)
    assert [cloning.learning_rate(step) for step in (0, 50, 100)] == pytest.approx(rates, abs=1e-9)
    before = cloning.algorithm.optimizer.flat.clone()
    assert (cloning.update(100)[LOSS] == 0) == (rates[-1] == 0)
    assert torch.equal(cloning.algorithm.optimizer.flat, before) == (rates[-1] == 0)


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({}, [12] * 3),
        ({"batch_size": 5, "num_epoch": 2}, [5] * 4),
        ({"batch_size": 4, "num_epoch": 1, "samples_per_update": 9}, [4] * 2),
        ({"batch_size": 4, "num_epoch": 1, "samples_per_update": 1}, [4]),
    ],
)
def test_how_much_one_update_copies(settings, sizes):
    assert [valid.size for _, valid in cloning_of(spec_of(), **settings).minibatches()] == sizes


def test_sequences_stay_within_episodes_and_hold_each_step_once():
    memory = {"network_settings": {"memory": {"sequence_length": 3, "memory_size": 4}}}
    expert = expert_of(spec_of(), 9, firsts=(0, 4, 5))
    [(moves, valid)] = cloning_of(spec_of(), expert, memory, num_epoch=1).minibatches()
    numbers = 1024 * moves.observations[0][..., 1]
    sequences = [steps[real > 0].tolist() for steps, real in zip(numbers.T, valid.T, strict=True)]
    assert sorted(sequences) == [[0, 1, 2], [3], [4], [5, 6, 7], [8]]
