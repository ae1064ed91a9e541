import numpy as np
import pytest
import torch
from pytest import approx
from torch.testing import assert_close

from rltrain.algorithms.ddpg import LOGIT_PENALTY
from tests.algorithms.replay_batches import (
    crowd_batches,
    fix,
    flat_gradient,
    learner,
    one_step,
    tensors,
)
from tests.support import Crowd, shake, spec_of

LINE = spec_of(continuous=1, branches=())


def target_of(ddpg, batch, noise=0.0):
    inputs, noise = batch.rows.observations, torch.full(batch.rows.sample.shape, noise)
    return ddpg.bellman_target(batch, inputs, noise).item()


@pytest.mark.parametrize(("kind", "values"), [("ddpg", [2]), ("td3", [2, 3]), ("td3", [3, 2])])
def test_the_target_bootstraps_from_the_lesser_target_critic(kind, values):
    ddpg = learner(kind, LINE)
    for critic, value in zip(ddpg.target_critics.network, values, strict=True):
        fix(critic.head, value)
    assert target_of(ddpg, one_step(ddpg, 1, 0.9)) == approx(2.8)
    assert target_of(ddpg, one_step(ddpg, 1, 0)) == 1


@pytest.mark.parametrize(
    ("kind", "noise", "action"),
    [("td3", 0.9, 1), ("td3", -0.9, 0.3), ("td3", 0.1, 0.9), ("ddpg", 0.9, 0.8)],
)
def test_the_target_action_is_smoothed_within_both_bounds(kind, noise, action):
    ddpg, seen = learner(kind, LINE), []
    fix(ddpg.target_policy.network.mean, np.arctanh(0.8))
    critic = ddpg.target_critics.network[0]
    critic.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[-1].item()))
    target_of(ddpg, one_step(ddpg, 0, 1), noise / 0.2)
    assert seen == approx([action])


@pytest.mark.parametrize(
    ("rates", "target", "moved"), [((1, 0.1), 3, 3), ((1, 0.1), -1, 0.8), ((1, 1), -1, -1)]
)
def test_hysteresis_scales_the_pull_on_the_value_once(rates, target, moved):
    ddpg = learner("ddpg", LINE, q_increase_rate=rates[0], q_decrease_rate=rates[1])
    fix(ddpg.critics[0].head, 1)
    gradient, priority, _ = ddpg.critic_gradient(one_step(ddpg, target, 0), torch.zeros(1, 1, 1))
    assert (gradient[-1].item(), priority.item()) == approx((1 - moved, 2))


def test_both_gradients_match_a_loop_over_rows():
    ddpg = learner("ddpg", spec_of(branches=(3,)))
    shake(ddpg)
    batch = tensors(next(crowd_batches(ddpg)))
    rows, following, nothing = batch.rows, batch.following, torch.zeros(1, 0)

    def act(policy, rows, n):
        features, _ = policy.body([rows.observations[0][:, n : n + 1]], nothing)
        logits = policy.logits(features)
        chances = logits.masked_fill(~rows.mask[0, n], -torch.inf).softmax(-1)
        return torch.cat([policy.mean(features).tanh(), chances], -1), logits

    def value(critics, rows, n, action):
        return critics[0]([rows.observations[0][:, n : n + 1]], nothing, action).sum()

    errors, actor_losses = [], []
    for n in range(len(batch.importance)):
        action, _ = act(ddpg.target_policy.network, following, n)
        later = value(ddpg.target_critics.network, following, n, action)
        stored = value(ddpg.critics, rows, n, rows.sample[:, n : n + 1])
        errors.append(stored - batch.reward[0, n, 0] - batch.discount[0, n, 0] * later)
        action, logits = act(ddpg.policy, rows, n)
        penalty = LOGIT_PENALTY * logits.square().sum()
        actor_losses.append(penalty - value(ddpg.critics, rows, n, action))
    errors = torch.stack(errors)

    gradient, priorities, _ = ddpg.critic_gradient(batch, torch.ones_like(rows.sample))
    critic_loss = (batch.importance * 0.5 * errors.square()).mean()
    assert_close(gradient, flat_gradient(critic_loss, ddpg.critic_optimizer))
    assert_close(priorities[0], errors.abs())
    assert_close(  # with no importance weights
        ddpg.actor_gradient(rows, batch.valid)[0],
        flat_gradient(torch.stack(actor_losses).mean(), ddpg.actor_optimizer),
    )


def test_ten_critic_steps_make_five_of_the_actor_and_the_targets():
    td3 = learner("td3", LINE)
    first, second = (critic.head.weight for critic in td3.critics)
    assert not torch.equal(first, second)
    parts = td3.critic_optimizer, td3.actor_optimizer, td3.target_critics, td3.target_policy
    batches = crowd_batches(td3)
    for step in range(1, 11):
        before = [part.flat.clone() for part in parts]
        td3.update(next(batches), step)
        moved = [not torch.equal(part.flat, old) for part, old in zip(parts, before, strict=True)]
        assert moved == [True] + [step % 2 == 0] * 3


def test_the_actors_loss_leaves_the_critic_alone():
    ddpg = learner("ddpg", LINE, critic_learning_rate=0)
    actor, critic = ddpg.actor_optimizer.flat.clone(), ddpg.critic_optimizer.flat.clone()
    ddpg.update(next(crowd_batches(ddpg)), 0)
    assert not torch.equal(ddpg.actor_optimizer.flat, actor)
    assert torch.equal(ddpg.critic_optimizer.flat, critic)


def test_replay_holds_the_action_that_was_sent_after_noise_and_clipping():
    policy = learner("ddpg", spec_of(), noise_scale=2, buffer_init_steps=0).policy
    crowd = Crowd(policy, 100)
    sent = [crowd.step([1]) for _ in range(41)][:-1]
    continuous, discrete = map(np.concatenate, zip(*sent, strict=True))
    rows = crowd.ring.gather(np.arange(40))
    assert abs(continuous).max() == 1
    assert (rows.sample[:, :2] == continuous).all()
    assert (rows.sample[:, 2:5].argmax(1) == discrete[:, 0]).all()
    assert rows.sample[:, 2:5].sum(1) == approx(1)
    assert not rows.sample[:, 2:][~rows.mask].any()


@pytest.mark.parametrize(
    ("noise", "step", "mean", "deviation", "bound"),
    [
        ("normal", 10, 0, 0.4, None),
        ("uniform", 10, 0, 0.4 / 3**0.5, 0.4),
        ("clipped_normal", 10, 0, 0.4 * 0.718, 0.4),  # a normal clipped at one deviation
        ("ornstein_uhlenbeck", 10, 0.85, 0.4, None),
        ("normal", 9, 0, 1 / 3**0.5, 1),  # while the buffer fills
    ],
)
def test_each_kind_of_noise(noise, step, mean, deviation, bound):
    ddpg = learner("ddpg", LINE, noise=noise, noise_scale=0.4, noise_clip=0.4, buffer_init_steps=10)
    drawn = ddpg.policy.draw_noise(np.random.default_rng(0), np.ones((40_000, 1)), step)
    assert (drawn.mean(), drawn.std()) == approx((mean, deviation), abs=0.01)
    assert abs(drawn).max() == approx(bound, abs=1e-3) if bound else abs(drawn - mean).max() > 1.2


def test_each_agent_has_its_own_drifting_noise_which_ends_with_its_episode():
    hyperparameters = {"noise_theta": 0, "noise_scale": 0.01, "buffer_init_steps": 0}
    policy = learner("ddpg", LINE, noise="ornstein_uhlenbeck", **hyperparameters).policy
    fix(policy.mean, 0)
    crowd, agents = Crowd(policy, 1000), list(range(400))
    for _ in range(15):
        crowd.step(agents)
    noise = crowd.step(agents, ended=agents[:200]).continuous
    assert (noise[:200].std(), noise[200:].std()) == approx((0.01, 0.04), rel=0.2)
