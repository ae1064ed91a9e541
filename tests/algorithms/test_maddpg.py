import numpy as np
import pytest
import torch
from pytest import approx
from torch.testing import assert_close

from rltrain.algorithms.ddpg import LOGIT_PENALTY
from rltrain.capture.captured import PLAIN_CALLS
from rltrain.networks.export.model import export_policy
from rltrain.networks.export.model_check import check_model
from rltrain.pytree import map_leaves
from rltrain.specs import Decisions
from tests.algorithms.replay_batches import fix, flat_gradient, learner, tensors
from tests.capture.plain import use_plain_torch
from tests.support import ENTITIES, GOAL, IMAGE, VECTOR, shake, spec_of
from tests.training.maddpg_games import SPECS, Play

TD3 = {"twin_critics": True, "target_noise": 0.2, "policy_delay": 2, "q_decrease_rate": 0.5}
NOTHING = torch.zeros(1, 0)  # as memory


def shaken(play):
    for seed, trainer in enumerate(play.trainers.values()):
        shake(trainer.algorithm, seed, scale=0.2)
    return play


@pytest.mark.parametrize("hyperparameters", [{}, TD3])
@pytest.mark.parametrize(("place", "agent"), [(0, 0), (1, 1), (2, 0)])
def test_agents_that_see_only_themselves_are_three_ddpg_learners(place, agent, hyperparameters):
    lists = {name: [name] for name in ("red_0", "red_1", "blue_0")}
    play = Play(visible=lists, tau=0.1, **hyperparameters).wander(30)
    maddpg = play.trainers[play.joint.members[place].behavior].algorithm
    ddpg = learner("ddpg", maddpg.spec, tau=0.1, **hyperparameters)
    critic = maddpg.critics[agent]
    pairs = [
        (ddpg.actor_optimizer, maddpg.actor_optimizer),
        (ddpg.target_policy, maddpg.target_policy),
        (ddpg.critic_optimizer, critic.optimizer),
        (ddpg.target_critics, critic.targets),
    ]
    for theirs, ours in pairs:
        theirs.flat.copy_(ours.flat)
    ddpg.random, maddpg.random = np.random.default_rng(0), np.random.default_rng(0)
    for step in range(4):
        batch, peers = play.batch(place)
        assert_close(maddpg.update(batch, step, agent, peers), ddpg.update(batch, step))
    for theirs, ours in pairs:
        assert_close(ours.flat, theirs.flat)


@pytest.mark.parametrize(("visible", "matters"), [("red_1", False), ("blue_0", True)])
def test_an_unseen_agents_data_leaves_a_critics_loss_unchanged(visible, matters):
    losses = []
    for change in (0, 1):
        play = Play(visible={"red_0": ["red_0", visible]}).wander(30)
        play.blue.ring.columns.observations[0][:] += change
        play.blue.ring.columns.sample[:] += change
        batch, peers = play.batch(0)
        losses.append(play.red.algorithm.update(batch, 0, 0, peers)[1]["Losses/Value Loss"])
    assert (losses[0] != losses[1]) == matters


def test_the_order_of_a_list_does_not_move_the_inputs():
    play = Play(visible={"red_1": ["blue_0", "red_1", "red_0"]})
    assert [each.name for each in play.red.algorithm.critics[1].others] == ["red_0", "blue_0"]


def test_both_gradients_match_a_loop_over_rows():
    """Targets and online networks all differ, as do the two behaviours' sub-policies and scales."""
    play = Play({"sub_policies": 2}, {"sub_policies": 3}, network={"normalize": True})
    shaken(play.wander(60))
    for trainer in play.trainers.values():
        trainer._update_normalizer()
    red, blue = play.red.algorithm, play.blue.algorithm
    batch, peers = tensors(play.batch(1))
    critic = red.critics[1]
    for sightings in peers:  # all three cases are met: deciding, standing and absent
        assert {int(x) for each in sightings for x in (each.present * 1 + each.deciding)[0]} == {
            0,
            1,
            2,
        }

    def observed(algorithm, rows, n):
        return algorithm.policy.preprocess([rows.observations[0][:, n : n + 1]])

    def act(algorithm, ensemble, rows, n):
        policy = [ensemble, *ensemble.others][rows.policy_info[0, n].argmax()]
        features, _ = policy.body(observed(algorithm, rows, n), NOTHING)
        logits = policy.logits(features)
        scores = logits.masked_fill(~rows.mask[0, n], -torch.inf).split([3, 2], -1)
        chances = [branch.softmax(-1) for branch in scores]
        return torch.cat([policy.mean(features).tanh(), *chances], -1), logits

    def value(networks, rows, others, n, action, anew):
        inputs = observed(red, rows, n)
        for algorithm, (theirs, present, deciding) in zip((red, blue), others, strict=True):
            move = theirs.sample[:, n : n + 1]
            if anew and deciding[0, n]:
                move, _ = act(algorithm, algorithm.target_policy.network, theirs, n)
            flags = torch.tensor([[[1.0, deciding[0, n]]]])
            parts = [*observed(algorithm, theirs, n), torch.cat([move, flags], -1)]
            inputs += parts if present[0, n] else map(torch.zeros_like, parts)
        return networks[0](inputs, NOTHING, action).sum()

    errors, actor_losses = [], []
    for n in range(16):
        action, _ = act(red, red.target_policy.network, batch.following, n)
        later = value(critic.targets.network, batch.following, peers.later, n, action, True)
        stored = batch.rows.sample[:, n : n + 1]
        now = value(critic.networks, batch.rows, peers.now, n, stored, False)
        errors.append(now - batch.reward[0, n, 0] - batch.discount[0, n, 0] * later)
        action, logits = act(red, red.policy, batch.rows, n)
        worth = value(critic.networks, batch.rows, peers.now, n, action, False)
        actor_losses.append(LOGIT_PENALTY * logits.square().sum() - worth)

    assert_close(
        red.critic_gradient(critic, batch, peers, torch.ones_like(batch.rows.sample))[0],
        flat_gradient(0.5 * torch.stack(errors).square().mean(), critic.optimizer),
    )
    assert_close(
        red.actor_gradient(critic, batch.rows, peers.now, batch.valid)[0],
        flat_gradient(torch.stack(actor_losses).mean(), red.actor_optimizer),
    )


def test_the_critics_gradient_reaches_the_logits_of_allowed_choices(monkeypatch):
    monkeypatch.setattr("rltrain.algorithms.maddpg.LOGIT_PENALTY", 0)
    play = Play().wander(30)
    red, (batch, peers) = play.red.algorithm, play.batch(0)
    batch.rows.mask[:] = True, False, True, True, True
    red.update(batch, 0, 0, peers)
    assert (red.policy.logits.bias != 0).tolist() == [True, False, True, True, True]


def test_an_update_moves_the_actor_and_one_critic_each_by_its_own_schedule():
    rates = {"learning_rate_schedule": [[0, 1e-2], [100, 0]]}
    play = Play(rates | {"critic_learning_rate_schedule": [[0, 0], [100, 1e-3]]}).wander(30)
    red, blue = play.red.algorithm, play.blue.algorithm
    parts = red.actor_optimizer, *(each.optimizer for each in red.critics), blue.actor_optimizer
    for step, agent, moves in ((99, 0, [1e-2, 0, 0, 0]), (100, 1, [0, 0, 1e-3, 0])):
        before, (batch, peers) = [part.flat.clone() for part in parts], play.batch(agent)
        red.update(batch, step, agent, peers)
        found = [(part.flat - old).abs().max() for part, old in zip(parts, before, strict=True)]
        assert found == approx(moves, rel=1e-3)  # Adam's first step is as long as its rate


def test_sub_policies_start_apart_and_each_agent_keeps_one_for_an_episode():
    play = Play(sub_policies=3, noise_scale=0, buffer_init_steps=0)
    policies = play.red.policy, *play.red.policy.others
    assert len({policy.mean.weight.sum().item() for policy in policies}) == 3
    for n, policy in enumerate(policies):
        fix(policy.mean, np.arctanh(n / 4), 0)
    ring = play.wander(300).red.ring
    rows = ring.gather(np.flatnonzero(~ring.columns.final[: ring.count]))
    drawn = rows.policy_info.argmax(1)
    assert rows.continuous[:, 0] == approx(drawn / 4, abs=1e-6)
    assert (ring.gather(rows.next).policy_info == rows.policy_info).all()
    for agent in set(rows.agent):
        assert set(drawn[rows.agent == agent]) == {0, 1, 2}


@pytest.mark.parametrize("played", range(3))
def test_a_sub_policy_learns_only_from_the_episodes_that_it_played(played):
    play = Play(sub_policies=3).wander(30)
    red, (batch, peers) = play.red.algorithm, play.batch(0)
    batch.rows.policy_info[:] = np.eye(3)[played]
    red.update(batch, 0, 0, peers)
    moved = [bool(each.mean.bias.any()) for each in (red.policy, *red.policy.others)]
    assert moved == [n == played for n in range(3)]


def test_the_first_sub_policy_plays_without_noise_and_is_exported():
    policy = learner("maddpg", spec_of(), sub_policies=2).policy
    shake(policy)
    fix(policy.mean, np.arctanh(0.5), 0)
    inputs = [torch.ones(1, 3)], torch.ones(1, 5, dtype=bool), NOTHING
    assert policy.decide(*inputs, torch.zeros(1, policy.noise_size))[1].tolist() == [
        approx([0.5, 0])
    ]
    check_model(export_policy(policy, {}), policy, Decisions.empty(policy.spec))


@pytest.mark.parametrize(
    "options",
    [
        {"red": TD3 | {"sub_policies": 2, "policy_delay": 1}, "network": {"normalize": True}},
        {"specs": {"red": spec_of(continuous=0), "blue": spec_of(branches=())}},
        {"specs": {"red": spec_of(GOAL, ENTITIES), "blue": spec_of(GOAL, ENTITIES)}},
    ],
)
def test_updates_are_captured_and_no_number_changes(options, monkeypatch):
    def results():
        play = Play(learning_rate=0, **options).wander(12, lockstep=True).wander(20)
        red, found = play.red.algorithm, []
        for step in range(PLAIN_CALLS + 3):
            if step > PLAIN_CALLS:  # a recording must read the other behaviour's weights anew
                shaken(play)
            batch, peers = play.batch(0)
            errors, statistics = red.update(batch, step, 0, peers)
            momenta = red.actor_optimizer.momentum, red.critics[0].optimizer.momentum
            found.append((map_leaves(torch.clone, (errors, *momenta)), statistics))
        critic = red.critics[0]
        captured = critic.own_gradient, critic.actor_gradient, play.red.actor._decide.captured
        return found, [bool(each.replays) for each in captured]

    fast, replayed = results()
    assert all(replayed)
    use_plain_torch(monkeypatch)
    assert_close(fast, results()[0], rtol=1e-3, atol=1e-4)


def test_a_critic_sees_images_though_their_gradient_cannot_be_captured():
    play = Play(specs=SPECS | {"blue": spec_of(VECTOR, IMAGE)}).wander(20)
    red = play.red.algorithm
    convolution = next(
        x for x in red.critics[0].networks.modules() if isinstance(x, torch.nn.Conv2d)
    )
    before = convolution.weight.clone()
    for step in range(PLAIN_CALLS + 1):
        batch, peers = play.batch(0)
        red.update(batch, step, 0, peers)
    assert not torch.equal(convolution.weight, before)


def test_agents_take_turns_and_one_that_never_played_is_passed_over():
    play = Play(buffer_init_steps=0, steps_per_update=4).wander(10, lockstep=True)
    play.red.learn()  # due at steps 16, 20, ..., 36
    assert [each.updates for each in play.red.algorithm.critics] == [3, 3]
    play.wander(4, lockstep=True).red.ring.columns.agent[:] &= ~2
    play.red.learn()
    assert [each.updates for each in play.red.algorithm.critics] == [5, 3]
