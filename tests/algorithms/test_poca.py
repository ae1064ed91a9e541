"""One whole update, against the same written for one agent and one team at a time."""

import math

import numpy as np
import pytest
import torch
from torch.nn.functional import one_hot
from torch.testing import assert_close

from rltrain.capture.captured import PLAIN_CALLS
from rltrain.experience.rollouts import Rollouts
from rltrain.experience.teams import Teams
from tests.capture.plain import use_plain_torch
from tests.experience.groups import Account, GroupedCrowd
from tests.support import ENTITIES, GOAL, IMAGE, VECTOR, algorithm_for, keys_of, shake, spec_of

HORIZON, LAMBDA, CLIP, BETA, STRENGTH = 5, 0.8, 0.2, 0.05, 0.5
GAMMAS = np.float32(
    [0.5, 0.9]
)  # of curiosity, which bootstraps even from a true end, and extrinsic
SIGNALS = {"curiosity": {"gamma": 0.5}, "extrinsic": {"gamma": 0.9, "strength": STRENGTH}}


def discounts(terminal):
    return GAMMAS * np.stack([np.ones_like(terminal), ~terminal], -1)


def judged(poca, account, stand, memory):
    """The value, the baseline and the next memory, from this stand's team and no padding."""
    team, actions = [each.moment for each in (stand, *account.mates(stand))], poca.spec.actions

    def action(moment):
        if moment.continuous is None:  # a last observation
            return torch.zeros(actions.continuous_size + actions.mask_size)
        choices = map(one_hot, torch.tensor(moment.discrete), actions.branches)
        return torch.cat([torch.tensor(moment.continuous), *choices])

    inputs = [torch.tensor(np.array([[[moment.observations[0] for moment in team]]]))]
    present = torch.ones(1, 1, len(team), dtype=bool)
    value, baseline, memory = poca.critic(
        inputs, torch.stack(list(map(action, team)))[None, None], present, memory
    )
    return value[0, 0], baseline[0, 0], memory


@torch.no_grad()
def plain_estimates(poca, account, outcomes, closing):
    """By stand: the lambda-return, the old baseline, and the critic's memory before it."""
    values, baselines, memories, targets = {}, {}, {}, {}
    for stand in account.spans.values():
        memory = memories.setdefault(stand, torch.zeros(1, poca.critic_memory_size))
        values[stand], baselines[stand], memories[stand.after] = judged(
            poca, account, stand, memory
        )
    for stand in sorted(outcomes, key=lambda each: -each.start):
        team_reward, following = outcomes[stand]
        later = values[following]
        if following in targets and (following is not stand.after or stand not in closing):
            later = (1 - LAMBDA) * later + LAMBDA * targets[following]
        reward = np.float32([abs(stand.moment.reward), STRENGTH * team_reward])
        discount = discounts(np.array(following.kind == "ended"))
        targets[stand] = torch.tensor(reward) + torch.tensor(discount) * later
    return targets, baselines, memories


def plain_minibatch(poca, crowd, account, estimates, length):
    """The policy, value and baseline losses, and the entropy."""
    targets, old_baselines, critic_memories = estimates
    rows = crowd.ring.gather(np.arange(crowd.ring.count))
    row_of = {key: row for row, key in enumerate(keys_of(rows.observations))}
    ratios, advantages, errors, plain, clipped, entropies = ([] for _ in range(6))
    for episode, ages in crowd.trajectories(HORIZON):
        for age in ages:
            moment = episode.moments[age]
            stand, row = account.spans[moment.key], row_of[moment.key]
            if (age - ages[0]) % length == 0:
                memory, critic_memory = torch.tensor(rows.memory[row])[None], critic_memories[stand]
            value, baseline, critic_memory = judged(poca, account, stand, critic_memory)
            features, memory = poca.policy.body(
                [torch.tensor(moment.observations[0])[None, None]], memory
            )
            distribution = poca.policy.distribution(features[0], torch.tensor(moment.mask)[None])
            taken = torch.tensor(rows.sample[row])[None], torch.tensor(moment.discrete)[None]
            target, old = targets[stand], old_baselines[stand]
            ratios.append(
                (distribution.log_prob(*taken)[0] - torch.tensor(rows.log_prob[row])).exp()
            )
            advantages.append((target - old).mean(0, keepdim=True))
            errors.append((target - value) ** 2)
            plain.append((target - baseline) ** 2)
            clipped.append((target - old - (baseline - old).clamp(-CLIP, CLIP)) ** 2)
            entropies.append(distribution.entropy())
    ratio, advantage, errors, plain, clipped, entropies = map(
        torch.stack, (ratios, advantages, errors, plain, clipped, entropies)
    )
    assert (clipped > plain + 0.01).any() and (clipped < plain - 0.01).any()
    advantage = (advantage - advantage.mean()) / advantage.std(correction=0)
    surrogate = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    return -surrogate.mean(), errors.mean(), torch.max(plain, clipped).mean(), entropies.mean()


@pytest.mark.parametrize("length", [1, 3], ids=["plain", "recurrent"])
@pytest.mark.parametrize("groups", [1, 0], ids=["groups", "alone"])
def test_losses_and_gradient_match_a_plain_loop(groups, length, monkeypatch):
    def learner(**more):
        schedules = {"epsilon": CLIP, "beta": BETA, "lambd": LAMBDA, "num_epoch": 1}
        memory = {"memory_size": 6, "sequence_length": length} if length > 1 else None
        return algorithm_for(
            spec_of(),
            trainer_type="poca",
            hyperparameters=schedules | more,
            network_settings={"memory": memory},
            reward_signals=SIGNALS,
        )

    crowd = GroupedCrowd(learner().policy, 1000, groups=groups)
    rollouts = Rollouts(crowd.ring, 20, HORIZON, length)
    for _ in range(25):
        crowd.wander(6)
    if length > 1:  # the critic's memory is carried only through closed trajectories
        crowd.step(interrupted=list(crowd.playing))
    rollout, account = rollouts.take_if_full(), Account(crowd)
    trajectories = list(crowd.trajectories(HORIZON))
    # One minibatch shall hold it all.
    rollout.min_rollout_size = length * sum(
        math.ceil(len(ages) / length) for _, ages in trajectories
    )
    poca = learner(batch_size=rollout.min_rollout_size)
    shake(poca, scale=0.4)

    # Teams has tests of its own, and is free to choose among equally good heirs.
    team_reward, following = Teams(rollout).outcomes()
    decided, reached = (
        [account.spans[key] for key in keys_of(crowd.ring.gather(numbers).observations)]
        for numbers in (rollout.numbers, following)
    )
    assert (following != rollout.following).any() == bool(groups)
    outcomes = dict(zip(decided, zip(team_reward, reached, strict=True), strict=True))
    closing = {account.spans[episode.moments[ages[-1]].key] for episode, ages in trajectories}
    largest = 1 + max(len(account.mates(stand)) for stand in account.spans.values())
    poca.critic.largest_team.fill_(largest)
    estimates = plain_estimates(poca, account, outcomes, closing)
    poca.critic.largest_team.fill_(1)

    # The weights move between the estimates and the minibatch, as they do in later epochs.
    optimize, found = poca.optimize, {}

    def optimize_later(*arguments):
        shake(poca.critic, seed=1, scale=0.2)
        policy, value, baseline, entropy = plain_minibatch(poca, crowd, account, estimates, length)
        loss = policy + 0.5 * value + 0.25 * baseline - BETA * entropy
        parts = torch.autograd.grad(loss, poca.optimizer.weights, materialize_grads=True)
        found["gradient"] = torch.cat([part.flatten() for part in parts])
        found["losses"] = [each.item() for each in (policy.abs(), value, baseline)]
        return optimize(*arguments)

    monkeypatch.setattr(poca, "optimize", optimize_later)
    own = crowd.ring.gather(rollout.numbers).reward
    terminal = rollout.ring.gather(rollout.following).terminal
    statistics = poca.learn(rollout, np.stack([abs(own), own], -1), discounts(terminal), 0)

    assert poca.critic.largest_team == largest == (3 if groups else 1)
    losses = [statistics[f"Losses/{name} Loss"] for name in ("Policy", "Value", "Baseline")]
    assert losses == pytest.approx(found["losses"], rel=1e-4)
    baseline = np.mean([estimates[1][stand][1] for stand in decided])
    assert statistics["Policy/Extrinsic Baseline Estimate"] == pytest.approx(baseline, abs=1e-5)
    # Adam's first step keeps a tenth of the gradient.
    assert_close(10 * poca.optimizer.momentum, found["gradient"], rtol=1e-3, atol=1e-4)


LSTM = {"memory": {"memory_size": 6, "sequence_length": 2}}
CASES = {  # a spec, network settings, and the number of groups
    "continuous": (spec_of(branches=()), {"normalize": True}, 1),
    "alone": (spec_of(continuous=0), {}, 0),
    "memory": (spec_of(), LSTM, 1),
    "sensors": (spec_of(GOAL, VECTOR, ENTITIES, IMAGE), {"vis_encode_type": "fully_connected"}, 1),
}


def learn_again_and_again(spec, network, groups):
    hyperparameters = {"batch_size": 16, "num_epoch": 1, "learning_rate": 0}
    poca = algorithm_for(
        spec, trainer_type="poca", network_settings=network, hyperparameters=hyperparameters
    )
    crowd, results = GroupedCrowd(poca.policy, 100, groups=groups), []
    rollouts = Rollouts(crowd.ring, 16, 2, 2 if "memory" in network else 1)
    for step in range(9):
        crowd.step([1, 2] if step == 3 else [1, 2, 3], ended=[3] if step == 3 else [])
    rollout, optimize = rollouts.take_if_full(), poca.optimize

    def optimize_later(*arguments):  # so that the baseline's clip comes to bind
        shake(poca, len(results), scale=0.05)
        return optimize(*arguments)

    poca.optimize = optimize_later
    for step in range(PLAIN_CALLS + 3):
        reward = np.zeros((len(rollout), 1), np.float32)
        statistics = poca.learn(rollout, reward, reward + 0.9, 30_000 * step)
        results.append((statistics, poca.optimizer.momentum.clone()))
    return results, [poca._gradient.replays, poca._estimate.captured.replays]


@pytest.mark.parametrize("name", CASES)
def test_capture_changes_no_number(name, monkeypatch):
    fast, recordings = learn_again_and_again(*CASES[name])
    assert all(recordings)
    use_plain_torch(monkeypatch)
    plain, recordings = learn_again_and_again(*CASES[name])
    assert not any(recordings)
    assert_close(fast, plain, rtol=1e-3, atol=1e-4)
