import numpy as np
import pytest
import torch
from pytest import approx
from torch.testing import assert_close

from rltrain.errors import UsageError
from rltrain.maths.losses import project_onto_atoms
from rltrain.pytree import map_leaves
from tests.algorithms.replay_batches import (
    LSTM,
    TWO_SIGNALS,
    crowd_batches,
    fix,
    flat_gradient,
    learner,
    one_step,
    tensors,
)
from tests.support import shake, spec_of

PAIR, BRANCHES = spec_of(continuous=0, branches=(2,)), spec_of(continuous=0, branches=(3, 2))
NO_NOISE = torch.zeros(3, 0)


def fixed(mode="double", **hyperparameters):
    """Q is (1, 2) everywhere, and the target network's is (4, 3)."""
    dqn = learner("dqn", PAIR, mode=mode, **hyperparameters)
    fix(dqn.policy.advantage.layers[-1], 1, 2)
    fix(dqn.target.network.advantage.layers[-1], 4, 3)
    return dqn


@pytest.mark.parametrize(
    ("mode", "discount", "next_mask", "target"),
    [
        ("vanilla", 0.5, True, 2),
        ("fixed_target", 0.5, True, 3),
        ("double", 0.5, True, 2.5),
        ("double", 0, True, 1),
        ("vanilla", 0.5, [True, False], 1.5),
        ("fixed_target", 0.5, [False, True], 2.5),
        ("double", 0.5, [True, False], 3),
    ],
)
def test_the_target_takes_the_best_allowed_value_and_passes_no_gradient(
    mode, discount, next_mask, target
):
    dqn = fixed(mode)
    gradient, error, _ = dqn.gradient(one_step(dqn, 1, discount, next_mask, discrete=0), NO_NOISE)
    assert error.item() == approx(target - 1)
    assert gradient[-2:].tolist() == approx([1 - target, 0])  # of the two outputs' biases


def test_the_huber_loss_bounds_the_gradient_but_not_the_priority():
    dqn = fixed(value_loss="huber")
    gradient, error, measures = dqn.gradient(one_step(dqn, 4, 0, discrete=0), NO_NOISE)
    assert (gradient[-2].item(), error.item(), measures[1].item()) == approx((-1, 3, 2.5))


def test_each_row_has_its_own_target_and_weight():
    dqn = learner("dqn", BRANCHES, TWO_SIGNALS, max_grad_norm=None)
    shake(dqn)
    batch = tensors(next(crowd_batches(dqn)))

    def values(network, rows, n):  # [S, C]
        features, _ = network.body([rows.observations[0][:, n : n + 1]], rows.memory[0, :1])
        return network.advantage.layers[0](features[0, 0]).view(2, 5)

    errors = []
    for n, (first, second) in enumerate(batch.rows.discrete[0].tolist()):
        scores = values(dqn.policy, batch.following, n).sum(0).tolist()
        allowed = batch.following.mask[0, n].nonzero().flatten().tolist()
        branches = [c for c in allowed if c < 3], [c for c in allowed if c >= 3]
        best = [max(branch, key=scores.__getitem__) for branch in branches]
        later = values(dqn.target.network, batch.following, n)[:, best].mean(1)
        now = values(dqn.policy, batch.rows, n)[:, [first, 3 + second]].mean(1)
        errors.append(now - (batch.reward[0, n] + batch.discount[0, n] * later))
    errors = torch.stack(errors)
    loss = (batch.importance * 0.5 * errors.square().mean(1)).mean()

    gradient, priorities, _ = dqn.gradient(batch, NO_NOISE)
    assert_close(gradient, flat_gradient(loss, dqn.optimizer))
    assert_close(priorities[0], errors.abs().mean(1))


def test_what_follows_a_sequence_is_valued_with_fresh_memory():
    dqn = learner("dqn", PAIR, LSTM, mode="vanilla")
    shake(dqn)
    batch = tensors(next(crowd_batches(dqn)))
    [now], [later] = batch.rows.observations, batch.following.observations
    features, _ = dqn.policy.body([torch.cat([now[:1], later])], batch.rows.memory[0])
    values = dqn.policy.advantage.layers[0](features[1:])
    best = values.masked_fill(~batch.following.mask, -torch.inf).amax(-1)
    assert_close(dqn.bootstrap(batch, [now], NO_NOISE)[..., 0, 0], best)


def test_a_periodic_target_is_still_between_its_copies():
    dqn = learner("dqn", PAIR, target_update_interval=3)
    batches, history = crowd_batches(dqn), [dqn.optimizer.flat.clone()]
    for step in range(1, 8):
        dqn.update(next(batches), step)
        history.append(dqn.optimizer.flat.clone())
        assert torch.equal(dqn.target.flat, history[step // 3 * 3])


def test_a_soft_target_trails_by_tau():
    dqn = learner("dqn", PAIR, tau=0.1, learning_rate=0)
    dqn.optimizer.flat.fill_(1)
    dqn.target.flat.zero_()
    for batch, expected in zip(crowd_batches(dqn), (0.1, 0.19), strict=False):
        dqn.update(batch, 0)
        assert all(torch.allclose(each, torch.tensor(expected)) for each in dqn.target.parameters())


def test_continuous_actions_are_refused_with_the_trainers_that_suit():
    with pytest.raises(UsageError, match=r"rainbow cannot train .* one of: .*sac, .*ddpg, td3"):
        learner("rainbow", spec_of())


@pytest.mark.parametrize(
    ("atoms", "reward", "discount", "expected"),
    [
        ((0, 1, 2), 0.5, 0.5, (0.1, 0.75, 0.15)),
        ((0, 1, 2), 1, 0, (0, 1, 0)),  # exactly on an atom
        ((0, 1, 2), 0, 1, (0.2, 0.5, 0.3)),
        ((0, 1, 2), 5, 1, (0, 0, 1)),
        ((0, 1, 2), -1.5, 1, (0.85, 0.15, 0)),
        ((0, 1, 5), 2, 0, (0, 0.75, 0.25)),
    ],
)
def test_moved_mass_is_shared_between_its_neighbors(atoms, reward, discount, expected):
    atoms, mass = torch.tensor(atoms).float(), torch.tensor([0.2, 0.5, 0.3])
    projected = project_onto_atoms(reward + discount * atoms, mass, atoms)
    assert projected.tolist() == approx(expected, abs=1e-6)


def test_the_distribution_comes_from_the_target_for_the_online_networks_best_action():
    dqn = learner("dqn", PAIR, atoms=3, value_min=0, value_max=2)
    online = torch.tensor([[0.6, 0.1], [0.3, 0.1], [0.1, 0.8]])  # [Z, C]; choice 1 is better
    target = torch.tensor([[0.1, 0.2], [0.1, 0.5], [0.8, 0.3]])  # here choice 0 is
    fix(dqn.policy.advantage.layers[-1], *online.log().flatten())
    fix(dqn.target.network.advantage.layers[-1], *target.log().flatten())
    batch = one_step(dqn, 0.5, 0.5, discrete=0)._replace(importance=torch.tensor([0.25]))

    gradient, priority, (_, loss, value) = dqn.gradient(batch, NO_NOISE)

    wanted = torch.tensor([0.1, 0.75, 0.15])
    assert_close(priority[0, 0], -(wanted * online[:, 0].log()).sum())
    assert (loss.item(), value.item()) == approx((0.25 * priority.item(), 0.5))
    assert_close(gradient[-6::2], 0.25 * (online[:, 0] - wanted))
    assert not gradient[-5::2].any()


def test_rainbows_atoms_span_their_range_yet_resolve_and_begin_at_small_returns():
    policy = learner("rainbow", BRANCHES, TWO_SIGNALS).policy
    assert policy.atoms[[0, 25, -1]].tolist() == approx([-100, 0, 100], abs=1e-3)
    assert (policy.atoms.abs() <= 1.1).sum() == 13
    mass = policy.head(torch.zeros(8), torch.zeros(policy.weight_noise_size)).exp()
    assert (mass[:, policy.atoms.abs() > 10].sum(1) < 0.01).all()


@pytest.mark.parametrize(("reward", "reach"), [(1, 100), (-100, 100), (150, 200), (-5000, 6400)])
def test_the_atoms_widen_until_they_reach_the_returns(reward, reach):
    dqn = learner("rainbow", PAIR)
    for _ in range(8):
        dqn.update(map_leaves(torch.Tensor.numpy, one_step(dqn, reward, 0.0)), 0)
    resumed = learner("rainbow", PAIR)
    resumed.load_state_dict(dqn.state_dict())
    atoms = resumed.policy.atoms
    assert atoms[[0, 25, -1]].tolist() == approx([-reach, 0, reach], rel=1e-5, abs=1e-3)
    assert atoms[26] < 0.25  # small returns are still told apart


@pytest.mark.parametrize(("reward", "ends"), [(0.02, [0, 2]), (0.03, [-1, 3])])
def test_small_cuts_widen_the_atoms_if_they_add_up(reward, ends):
    dqn = learner("dqn", PAIR, atoms=3, value_min=0, value_max=2)
    fix(dqn.target.network.advantage.layers[-1], -30, -30, -30, -30, 0, 0)  # all mass is at 2
    dqn.update(map_leaves(torch.Tensor.numpy, one_step(dqn, reward, 0.99)), 0)
    assert dqn.policy.atoms[[0, -1]].tolist() == ends  # the return is 100 times the reward


def test_stray_mass_on_the_outermost_atom_widens_nothing():
    dqn = learner("dqn", PAIR, atoms=3, value_min=0, value_max=2)
    fix(dqn.target.network.advantage.layers[-1], *[0] * 6)  # a third of the mass is at 2
    dqn.update(map_leaves(torch.Tensor.numpy, one_step(dqn, 0.5, 0.99)), 0)
    assert dqn.policy.atoms.tolist() == [0, 1, 2]


def test_a_dueling_head_adds_the_value_to_centered_advantages():
    policy = learner("dqn", PAIR, dueling=True).policy
    fix(policy.advantage.layers[-1], 1, 5)
    fix(policy.value.layers[-1], 10)
    assert policy.values(policy.head(torch.ones(8), NO_NOISE[0])).tolist() == [[8, 12]]


def test_a_noisy_layer_has_factorized_noise_on_its_weights():
    policy = learner("dqn", PAIR, noisy=True).policy
    shake(policy)
    x, noise = (
        torch.ones(8),
        torch.from_numpy(policy.draw_weight_noise(np.random.default_rng(0), 1)),
    )
    stream, parts = policy.advantage, noise[0].split([8, 8, 8, 2])
    for n, (mean, spread) in enumerate(zip(stream.layers, stream.spreads, strict=True)):
        weight = mean.weight + spread.weight * parts[2 * n + 1].outer(parts[2 * n])
        x = weight @ (x * x.sigmoid() if n else x) + mean.bias + spread.bias * parts[2 * n + 1]
    assert_close(stream(torch.ones(8), noise[0]), x)


def test_each_agent_draws_its_own_chance_and_explores_only_what_is_allowed():
    policy = learner("dqn", spec_of(continuous=0, branches=(4,)), {"max_steps": 10_000}).policy
    fix(policy.advantage.layers[-1], 300, 0, 900, 0)
    assert [policy.exploration(step) for step in (0, 500, 1000, 9000)] == approx(
        [1, 0.525, 0.05, 0.05]
    )
    noise = policy.draw_noise(np.random.default_rng(0), np.zeros((20_000, 4)), 500)
    mask = torch.tensor([True, True, False, True]).expand(20_000, 4)
    choices = policy.choose(torch.zeros(20_000, 8), mask, torch.tensor(noise).float()).discrete
    shares = choices.flatten().bincount() / 20_000
    assert shares.tolist() == approx([0.65, 0.175, 0, 0.175], abs=0.01)
    assert shares[2] == 0
