"""One whole update, against the same written step by step with torch's own distributions."""

import math

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal
from torch.testing import assert_close

from rltrain.experience.rollouts import Rollouts
from tests.support import Crowd, algorithm_for, keys_of, shake, spec_of

HORIZON, LAMBDA, GAMMAS = 5, 0.8, np.float32([0.9, 0.5])
CLIP, BETA = 0.2, 0.05


def rewards(reward, group_reward):
    return np.stack([reward + group_reward, 0.5 * abs(reward)], -1)


def discounts(terminal):
    """The second signal bootstraps even from a true end, as curiosity does."""
    return GAMMAS * np.stack([~terminal, np.ones_like(terminal)], -1)


def inputs_of(moment):
    return [torch.tensor(each)[None, None] for each in moment.observations]


@torch.no_grad()
def plain_estimates(critic, episode, ages):
    """By age: the advantage of each signal, the value, and the critic's memory."""
    values, memories = [], [torch.zeros(1, critic.body.memory_size)]
    for moment in episode.moments:
        value, memory = critic(inputs_of(moment), memories[-1])
        values.append(value[0, 0].numpy())
        memories.append(memory)
    advantages, later = {}, 0
    for age in reversed(ages):
        moment = episode.moments[age]
        discount = discounts(np.array(episode.end == "ended" and age == len(values) - 2))
        error = rewards(moment.reward, moment.group_reward) + discount * values[age + 1]
        later = advantages[age] = error - values[age] + discount * LAMBDA * later
    return advantages, values, memories


def plain_losses(ppo, crowd, length, shared):
    policy, critic, actions = ppo.policy, ppo.critic, crowd.spec.actions
    rows = crowd.ring.gather(np.arange(crowd.ring.count))
    row_of = {key: row for row, key in enumerate(keys_of(rows.observations))}
    ratios, advantages, errors, entropies = [], [], [], []
    for episode, ages in crowd.trajectories(HORIZON):
        estimates, values, critic_memories = plain_estimates(critic, episode, ages)
        for age in ages:
            moment = episode.moments[age]
            row = row_of[moment.key]
            if (age - ages[0]) % length == 0:
                memory, critic_memory = torch.tensor(rows.memory[row])[None], critic_memories[age]
            value, critic_memory = critic(inputs_of(moment), memory if shared else critic_memory)
            features, memory = policy.body(inputs_of(moment), memory)

            log_probs, entropy = [], 0
            if actions.continuous_size:
                normal = Normal(policy.mean(features[0, 0]), policy.log_std.exp())
                log_probs += normal.log_prob(torch.tensor(rows.sample[row]))
                entropy += normal.entropy().mean()
            logits = policy.logits(features[0, 0]).masked_fill(
                torch.tensor(~moment.mask), -math.inf
            )
            for branch, choice in zip(logits.split(actions.branches), moment.discrete, strict=True):
                log_probs.append(Categorical(logits=branch).log_prob(torch.tensor(choice)))
                entropy += Categorical(logits=branch).entropy()

            ratios.append((torch.stack(log_probs) - torch.tensor(rows.log_prob[row])).exp())
            advantages.append([estimates[age].mean()])
            errors.append(torch.tensor(estimates[age] + values[age]) - value[0, 0])
            entropies.append(entropy)

    ratio = torch.stack(ratios)
    assert ratio.min() < 1 - CLIP and ratio.max() > 1 + CLIP
    advantage = torch.tensor((advantages - np.mean(advantages)) / np.std(advantages))
    surrogate = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    return -surrogate.mean(), torch.stack(errors).square().mean(), torch.stack(entropies).mean()


@pytest.mark.parametrize("shared", [False, True], ids=["separate", "shared"])
@pytest.mark.parametrize("length", [1, 3], ids=["plain", "recurrent"])
@pytest.mark.parametrize(("continuous", "branches"), [(2, (3, 2)), (2, ()), (0, (4,))])
def test_losses_and_gradient_match_a_plain_loop(continuous, branches, length, shared):
    spec = spec_of(continuous=continuous, branches=branches)
    memory = {"memory_size": 6, "sequence_length": length} if length > 1 else None
    hyperparameters = {  # halfway through, the linear schedules reach CLIP and BETA
        **{"epsilon": 0.3, "beta": 0.1 - 1e-5, "learning_rate": 0.02, "lambd": LAMBDA},
        **{"num_epoch": 1, "shared_critic": shared},
    }

    def learner(**more):
        return algorithm_for(
            spec,
            hyperparameters=hyperparameters | more,
            network_settings={"memory": memory},
            reward_signals={"extrinsic": {}, "curiosity": {}},
            max_steps=1000,
        )

    crowd = Crowd(learner().policy, 1000)
    rollouts = Rollouts(crowd.ring, 20, HORIZON, length)
    for _ in range(25):
        crowd.wander(4)
    assert {"ended", "interrupted", None} <= {episode.end for episode in crowd.episodes}
    rollout = rollouts.take_if_full()
    # One minibatch shall hold it all.
    sequences = sum(math.ceil(len(ages) / length) for _, ages in crowd.trajectories(HORIZON))
    rollout.min_rollout_size = sequences * length
    ppo = learner(batch_size=rollout.min_rollout_size)
    shake(ppo, scale=0.4)

    policy_loss, value_loss, entropy = plain_losses(ppo, crowd, length, shared)
    weights = [weight for weight in ppo.parameters() if weight.numel()]
    parts = torch.autograd.grad(policy_loss + 0.5 * value_loss - BETA * entropy, weights)
    gradient = torch.cat([part.flatten() for part in parts])
    before = torch.nn.utils.parameters_to_vector(weights).detach()

    rows, following = map(crowd.ring.gather, (rollout.numbers, rollout.following))
    reward, discount = rewards(rows.reward, rows.group_reward), discounts(following.terminal)
    statistics = ppo.learn(rollout, reward, discount, step=500)

    expected = {
        "Losses/Policy Loss": abs(policy_loss.item()),
        "Losses/Value Loss": value_loss.item(),
        "Policy/Entropy": entropy.item(),
        "Policy/Learning Rate": 0.01,
        "Policy/Epsilon": CLIP,
        "Policy/Beta": BETA,
    }
    assert {tag: statistics[tag] for tag in expected} == pytest.approx(expected, rel=1e-4)
    assert ppo.gradient_steps == 1
    # Adam's first step keeps a tenth of the gradient, and moves each weight by the learning rate.
    assert_close(10 * ppo.optimizer.momentum, gradient, rtol=1e-3, atol=1e-5)
    moved, clear = torch.nn.utils.parameters_to_vector(weights) - before, gradient.abs() > 1e-4
    assert_close(moved[clear], -0.01 * gradient[clear].sign())
