import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rltrain.algorithms.flash_sac import of_action
from rltrain.algorithms.scaling import LARGEST_RETURN, ReturnScale
from rltrain.maths.distributions import one_hot
from rltrain.maths.losses import project_onto_atoms, project_onto_even_atoms
from rltrain.networks.layers import ExpandingBlock
from rltrain.training.trainers.flash_sac import FlashSACTrainer
from tests.algorithms.replay_batches import LSTM, TWO_SIGNALS, crowd_batches, fix, learner, one_step
from tests.algorithms.replay_batches import tensors as as_tensors
from tests.capture.plain import use_plain_torch
from tests.support import GOAL, VECTOR, Crowd, spec_of

CONTINUOUS, DISCRETE = spec_of(continuous=1, branches=()), spec_of(continuous=0, branches=(2,))
SURE = 100  # a logit


def flash(spec, settings=None, **hyper):
    """With three atoms, at -5, 0 and 5."""
    return learner("flash_sac", spec, settings, **{"atoms": 3} | hyper)


def target_of(algorithm, batch):
    inputs, noise = batch.rows.observations, torch.zeros(1, 1, algorithm.policy.noise_size - 1)
    target, clipped = algorithm.target_distribution(batch, inputs, noise)
    return target.flatten(), clipped.item()


def test_mass_on_an_atom_between_two_and_beyond_the_last_is_all_kept():
    moved, mass = torch.tensor([0.0, 1.0, 9.0]), torch.tensor([0.2, 0.5, 0.3])
    assert_close(project_onto_even_atoms(moved, mass, 5), torch.tensor([0, 0.2 + 0.4, 0.1 + 0.3]))


@given(st.integers(0, 999), st.integers(2, 60))
def test_the_quick_projection_is_the_general_one(seed, atoms):
    generator = torch.Generator().manual_seed(seed)
    moved, logits = 4 * torch.randn(2, 5, atoms, generator=generator)
    general = project_onto_atoms(moved, logits.softmax(-1), torch.linspace(-5, 5, atoms))
    assert_close(project_onto_even_atoms(moved, logits.softmax(-1), 5), general, atol=1e-5, rtol=0)


def test_the_continuous_target_moves_the_whole_distribution_of_the_lower_twin():
    algorithm = flash(CONTINUOUS, init_entcoef=0.5)
    fix(algorithm.policy.mean, 0.0)
    fix(algorithm.policy.log_std, 0.0)
    first, second = algorithm.targets.network
    fix(first.head, -SURE, math.log(0.5), math.log(0.5))  # a mean of 2.5
    fix(second.head, math.log(0.25), -SURE, math.log(0.75))  # and of 2.5 less a little
    second.head.bias.data[0] += 1e-3
    target, clipped = target_of(algorithm, one_step(algorithm, reward=1, discount=0.5))
    # A draw of zero has a surprise of ln(2 pi) / 2, so the atoms go to shift - 2.5 and + 2.5.
    shift = 1 + 0.5 * 0.5 * 0.5 * math.log(math.tau)
    low, high = 0.25 * (2.5 - shift) / 5, 0.75 * (2.5 + shift) / 5
    assert_close(target, torch.tensor([low, 1 - low - high, high]), atol=1e-3, rtol=0)
    assert clipped == 0


def test_the_discrete_target_mixes_the_twins_at_an_allowed_choice_and_has_no_entropy():
    algorithm = flash(DISCRETE, init_entcoef=9)
    fix(algorithm.policy.logits, 5.0, 0.0)
    first, second = algorithm.targets.network
    fix(first.head, *(0.0, 0, 0), *(SURE, 0, 0), *(0, SURE, 0))
    fix(second.head, *(0.0, 0, 0), *(SURE, 0, 0), *(0, 0, SURE))
    batch = one_step(algorithm, reward=1, discount=1, next_mask=[False, True])
    target, clipped = target_of(algorithm, batch)
    assert_close(target, torch.tensor([0, 0.5 * 0.8, 0.5 * 0.2 + 0.5]))  # from 1 and from 6
    assert clipped == pytest.approx(0.5)


def test_each_choices_value_is_that_of_the_action_with_only_its_branch_changed():
    algorithm, taken = flash(spec_of(), TWO_SIGNALS), [2, 0]
    parts = torch.randn(1, 1, 2, 1 + 3 + 2, 3, generator=torch.Generator().manual_seed(0))

    def choices(action):
        return one_hot(torch.tensor([[action]]), (3, 2))

    actions = [[n, taken[1]] for n in range(3)] + [[taken[0], n] for n in range(2)]
    expected = [algorithm.mean(of_action(parts, choices(each))).mean() for each in actions]
    assert_close(algorithm.choice_values(parts, choices(taken))[0, 0], torch.stack(expected))


def test_entropy_targets_follow_the_deviation_and_the_allowed_choices():
    mask = torch.tensor([1.0, 0, 1, 0, 1])
    wanted = flash(spec_of()).wanted_entropies(mask, torch.tensor(0.5))
    assert_close(wanted, torch.tensor([2 * -0.4782, 0.5 * math.log(2), 0]), atol=1e-3, rtol=0)


@pytest.mark.parametrize("settings", [TWO_SIGNALS, LSTM])
def test_captured_updates_match_plain_torch_and_keep_unit_weights(settings, monkeypatch):
    def trained():
        algorithm = flash(spec_of(), settings, atoms=11, learning_rate=1e-4)
        for _, batch in zip(range(14), crowd_batches(algorithm), strict=False):
            algorithm.update(batch, 0)
        return algorithm

    captured = trained()
    use_plain_torch(monkeypatch)
    assert captured._gradients.replays
    assert_close(captured.state_dict(), trained().state_dict(), atol=2e-4, rtol=1e-3)
    [block] = (x for x in captured.policy.body.layers[:2] if isinstance(x, ExpandingBlock))
    assert_close(block.matrices()[0].norm(dim=1), torch.ones(32))


@pytest.mark.parametrize("factor", [2.0**-7, 2.0**7])
def test_the_size_of_rewards_changes_no_update(factor):
    def trained(factor):
        algorithm = flash(spec_of())
        for _, batch in zip(range(3), crowd_batches(algorithm), strict=False):
            algorithm.update(batch._replace(reward=batch.reward * factor), 0)
        return algorithm.actor_optimizer.flat, algorithm.critic_optimizer.flat

    assert_close(trained(factor), trained(1))


def test_more_rewards_are_summed_where_updates_are_fewer_than_steps():
    ahead = [flash(CONTINUOUS, steps_per_update=each).hyper.n_step for each in (0.5, 1, 2)]
    assert ahead == [1, 1, 3]


def test_padding_changes_no_gradient():
    algorithm = flash(spec_of(), LSTM)
    batch = as_tensors(next(crowd_batches(algorithm)))
    noise, padding = torch.zeros(*batch.valid.shape, 7), batch.valid == 0
    before = algorithm.gradients(batch, noise, noise, torch.tensor(0.5))[:3]
    batch.reward[padding], batch.rows.continuous[padding] = 3, -1
    assert padding.any()
    assert_close(algorithm.gradients(batch, noise, noise, torch.tensor(0.5))[:3], before)


def test_the_scale_is_the_deviation_unless_the_largest_return_would_not_fit():
    scale = ReturnScale()
    assert scale.unit(at_least=0) == 1
    scale.add(np.float32([[-2], [2]]))
    assert scale.unit(at_least=0) == 2
    assert scale.unit(at_least=40) == scale.unit(at_least=0) == 40 / LARGEST_RETURN


def test_measured_returns_are_those_of_a_plain_loop():
    trainer = FlashSACTrainer("A", flash(spec_of()), None)
    crowd = Crowd(trainer.policy, 1)
    crowd.actor, ring = trainer.actor, trainer.ring
    for _ in range(20):
        crowd.wander(4)
    rows = ring.gather(np.arange(ring.count))

    def plain(n):
        if n < 0 or rows.final[n]:
            return 0
        return rows.reward[n] + rows.group_reward[n] + 0.99 * plain(rows.next[n])

    expected = [plain(n) for n in range(5, ring.count)]
    assert trainer.returns_from(5)[:, 0] == pytest.approx(expected, abs=1e-4)


def test_each_agent_holds_its_noise_for_steps_of_its_own():
    policy, random = flash(spec_of()).policy, np.random.default_rng(0)
    first = policy.draw_noise(random, np.zeros((20_000, policy.noise_size)), step=10**6)
    second = policy.draw_noise(random, first, step=10**6)
    held = (first[:, :-1] == second[:, :-1]).all(1)
    assert (held == (first[:, -1] > 0)).all()
    assert (second[held, -1] == first[held, -1] - 1).all()
    assert first[:, -1].max() == 15
    assert 1 - held.mean() == pytest.approx(1 / sum(k**-2 for k in range(1, 17)), abs=0.01)


@pytest.mark.parametrize(("size", "longest"), [(0, 64), (4, 64), (5, 1)])
def test_only_few_actions_are_held_for_long_before_the_first_update(size, longest):
    policy, random = flash(spec_of(continuous=size)).policy, np.random.default_rng(0)
    noise = policy.draw_noise(random, np.zeros((5000, policy.noise_size)), step=0)
    assert 1 + noise[:, -1].max() == longest


def test_a_goal_sensor_leaves_the_only_residual_block_in_place():
    algorithm = flash(spec_of(VECTOR, GOAL), {"network_settings": {"num_layers": 1}})
    assert sum(isinstance(each, ExpandingBlock) for each in algorithm.policy.modules()) == 1
