"""One whole update, against the same written step by step with torch's own distributions."""

import math

import numpy as np
import pytest
import torch
from pytest import approx
from torch.distributions import Categorical, Normal
from torch.testing import assert_close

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


def plain_step(sac, critics, seen, memory, mask, noise):
    """At the last of the observations `seen`: each critic's value [S], and the entropies."""
    policy, branches = sac.policy, sac.spec.actions.branches
    features = policy.body([seen], memory)[0][-1, 0]
    gaussian = Normal(policy.mean(features), policy.log_std(features).clamp(-20, 2).exp())
    raw = gaussian.mean + gaussian.stddev * noise
    log_prob = (gaussian.log_prob(raw) - (1 - raw.double().tanh() ** 2).log().float()).sum()
    logits = policy.logits(features).masked_fill(~mask, -torch.inf)
    choices = [Categorical(logits=each) for each in logits.split_with_sizes(branches)]
    values = [
        plain_value(critic, seen, memory, raw.tanh(), [each.probs for each in choices])
        for critic in critics
    ]
    return torch.minimum(*values), torch.stack([-log_prob, *(each.entropy() for each in choices)])


def plain_value(critic, seen, memory, continuous, chances):
    table = critic([seen], memory, continuous.expand(len(seen), 1, -1))[-1, 0]  # [S, C]
    return table @ torch.cat(chances) / len(chances) if chances else table[:, 0]


@pytest.mark.parametrize("settings", [{}, LSTM], ids=["plain", "memory"])
@pytest.mark.parametrize(
    ("size", "branches", "counted"), [(2, (), 1), (0, (3,), 1), (0, (3, 2), 2), (2, (3, 2), 4)]
)
def test_an_update_matches_a_loop_over_steps(size, branches, counted, settings):
    sac = learner("sac", spec_of(continuous=size, branches=branches), settings | TWO_SIGNALS)
    shake(sac, scale=0.15)
    batch = tensors(next(crowd_batches(sac)))
    rows, following = batch.rows, batch.following
    noise = torch.randn(2, *batch.valid.shape, size, generator=torch.Generator().manual_seed(0))
    alpha = sac.log_temperatures.detach().exp()
    shares = torch.tensor([1] + [1 / len(branches) for _ in branches])

    losses = []
    for t, n in batch.valid.nonzero().tolist():
        seen, memory = rows.observations[0][: t + 1, n : n + 1], rows.memory[0, n : n + 1]
        with torch.no_grad():
            further = torch.cat([seen, following.observations[0][t : t + 1, n : n + 1]])
            value, entropies = plain_step(
                sac, sac.targets.network, further, memory, following.mask[t, n], noise[1, t, n]
            )
            soft_value = value + (alpha * shares * entropies).sum()
            target = batch.reward[t, n] + batch.discount[t, n] * soft_value
        taken = [torch.eye(k)[c] for k, c in zip(branches, rows.discrete[t, n], strict=True)]
        values = [plain_value(q, seen, memory, rows.continuous[t, n], taken) for q in sac.critics]
        critic_loss = batch.importance[n] * sum(0.5 * (q - target).square().mean() for q in values)

        mask = rows.mask[t, n]
        value, entropies = plain_step(sac, sac.critics, seen, memory, mask, noise[0, t, n])
        actor_loss = -counted * value.mean() - (alpha * entropies).sum()
        wanted = [-size] + [0.2 * math.log(each.sum()) for each in mask.split_with_sizes(branches)]
        excess = entropies.detach() - torch.tensor(wanted)
        entcoef_loss = (sac.log_temperatures * shares * excess).sum()
        losses.append(torch.stack([actor_loss, critic_loss, entcoef_loss]))

    optimizers = sac.actor_optimizer, sac.critic_optimizer, sac.entcoef_optimizer
    expected = list(map(flat_gradient, torch.stack(losses).mean(0), optimizers))
    assert_close(sac.gradients(batch, *noise)[:3], tuple(expected), rtol=1e-3, atol=1e-5)


def test_the_soft_target_adds_the_entropy_to_the_lesser_value():
    sac = learner("sac", spec_of(continuous=0, branches=(2,)), init_entcoef=0.5)
    fix(sac.policy.logits, 0, 0)
    fix(sac.targets.network[0].head, 4, 6)
    fix(sac.targets.network[1].head, 1, 3)
    batch = one_step(sac, 1, 0.5)
    target = sac.soft_target(batch, batch.rows.observations, torch.zeros(1, 1, 0))
    assert target.item() == approx(1 + 0.5 * (2 + 0.5 * math.log(2)))


def test_the_best_action_is_squashed_too():
    policy = learner("sac", spec_of(continuous=1, branches=())).policy
    fix(policy.mean, 2)
    choice = policy.choose(torch.zeros(1, 8), torch.ones(1, 0, dtype=bool), torch.zeros(1, 1))
    assert choice.continuous.item() == approx(math.tanh(2))


@pytest.mark.parametrize(
    ("hyperparameters", "early", "late"),
    [
        ({"learning_rate_schedule": [[0, 1e-3], [200_000, 3e-4]]}, [1e-3] * 3, [3e-4] * 3),
        (
            {
                "learning_rate": 0.01,
                "critic_learning_rate_schedule": [[0, 1e-3], [200_000, 3e-4]],
                "entcoef_learning_rate": 0.05,
                "entcoef_learning_rate_schedule": "linear",
            },
            [0.01, 1e-3, 0.03],
            [0.01, 3e-4, 0.03],
        ),
    ],
)
def test_each_optimizer_follows_its_schedule(hyperparameters, early, late):
    for step, expected in ((199_999, early), (200_000, late)):
        sac = learner("sac", spec_of(), **hyperparameters)
        optimizers = sac.actor_optimizer, sac.critic_optimizer, sac.entcoef_optimizer
        before = [each.flat.clone() for each in optimizers]
        sac.update(next(crowd_batches(sac)), step)
        # Adam's first step is as long as its rate.
        moves = [
            (each.flat - old).abs().max() for each, old in zip(optimizers, before, strict=True)
        ]
        assert np.array(moves) == approx(expected, rel=1e-2)
