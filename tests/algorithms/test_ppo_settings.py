"""The settings that PPO and POCA have beyond ML-Agents', against values worked by hand."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from pytest import approx
from torch.testing import assert_close

from rltrain.algorithms.adaptive_rate import AdaptiveKLRate, highest_rate_after
from rltrain.algorithms.scaling import PopArt, RewardScale
from rltrain.config.loading import convert_config, load_settings
from rltrain.errors import UsageError
from rltrain.experience.rollouts import Rollouts
from tests.support import GOAL, VECTOR, Crowd, algorithm_for, shake, spec_of
from tests.workflows.runs import Run


def chain(*rewards):
    """One trajectory that is cut short, with a discount of a half."""
    reward = np.float32(rewards).reshape(len(rewards), -1)
    return reward, np.full_like(reward, 0.5), np.array([*range(1, len(rewards)), -1])


def test_the_reward_scale_is_the_root_mean_square_of_all_returns_so_far():
    scale = RewardScale()
    assert scale.update(*chain(0, 0)) == 1  # with nothing to go by
    assert scale.update(*chain(1, 4)) == approx(math.sqrt((3**2 + 4**2) / 4))
    assert scale.update(*chain([-7, 2])) == approx(math.sqrt((25 + (-7 + 2) ** 2) / 5))


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_normalized_rewards_teach_the_same_at_any_size(trainer):
    def learn(strength):
        learner = algorithm_for(
            spec_of(),
            trainer_type=trainer,
            hyperparameters={"normalize_rewards": True, "num_epoch": 1},
            reward_signals={"extrinsic": {"strength": strength}},
        )
        crowd = Crowd(learner.policy, 100)
        rollouts = Rollouts(crowd.ring, 8, 4, 1)
        for _ in range(5):
            crowd.step([1, 2, 3])
        rollout = rollouts.take_if_full()
        reward = strength * crowd.ring.gather(rollout.numbers).reward[:, None]
        statistics = learner.learn(rollout, reward, np.full_like(reward, 0.9), 0)
        return learner.optimizer.momentum, statistics["Policy/Extrinsic Value Estimate"]

    (gradient, value), (other_gradient, other_value) = learn(1.0), learn(1000.0)
    assert_close(gradient, other_gradient)
    assert other_value == approx(1000 * value, rel=1e-4)  # shown in the rewards' own units


def test_the_reward_scale_is_resumed_and_returns_are_reported_raw(tmp_path):
    plain, normalized = Run(tmp_path, "plain"), Run(tmp_path, "normalized")
    still = {"behaviors.A.hyperparameters.learning_rate": 0}  # so that both play alike
    settings = still | {"behaviors.A.hyperparameters.normalize_rewards": True}
    plain.train(still)
    normalized.train(settings)
    assert normalized.curve() == plain.curve()

    before = normalized.checkpoint().state
    normalized.train(settings, resume=True, max_steps=110)  # too short for another rollout
    after = normalized.checkpoint().state
    for name in ("reward_scale.count", "reward_scale.mean_square"):
        assert after[name] == before[name] > 0


@pytest.mark.parametrize(
    ("joint", "ratios", "loss"),
    [
        (False, [1.5, 0.9], -(1.2 + 0.9) / 2),
        (True, [1.5, 0.9], -1.2),  # 1.35 is clipped
        (True, [1.5, 0.6], -0.9),  # the product is not, though a factor would be
    ],
)
def test_a_joint_ratio_is_the_product_over_dimensions_and_branches(joint, ratios, loss):
    ppo = algorithm_for(
        spec_of(continuous=1, branches=(2,)), hyperparameters={"joint_ratio": joint}
    )
    # With features of zero, the policy is a standard normal and a fair coin.
    now = torch.tensor([[[1 / math.sqrt(math.tau), 0.5]]])
    rows = (
        Crowd(ppo.policy, 1)
        .ring.gather(np.zeros((1, 1), int))
        ._replace(
            mask=torch.ones(1, 1, 2, dtype=bool),
            sample=torch.zeros(1, 1, 1),
            discrete=torch.zeros(1, 1, 1, dtype=int),
            policy_info=(now / torch.tensor(ratios)).log(),
        )
    )
    advantage, valid, clip = torch.ones(1, 1, 1), torch.ones(1, 1), torch.tensor(0.2)
    found, *_ = ppo.policy_losses(torch.zeros(1, 1, 8), rows, advantage, valid, clip)
    assert found.item() == approx(loss)


def lagging_rollout(**settings):
    """A learner with hybrid actions, and fifteen steps that it took."""
    learner = algorithm_for(spec_of(continuous=1, branches=(2,)), **settings)
    learner.actors_lag = True
    crowd = Crowd(learner.policy, 100)
    rollouts = Rollouts(crowd.ring, 14, 5, 2 if learner.policy.memory_size else 1)
    for _ in range(6):
        crowd.step([1, 2, 3])
    return learner, rollouts.take_if_full()


@pytest.mark.parametrize(
    ("joint", "ratios", "weights"),
    [(False, [0.5, 1.5], [0.5, 1.5]), (True, [0.5, 1.5], [0.75]), (False, [9, 1], [2, 1])],
)
@pytest.mark.parametrize("memory", [None, {"memory_size": 4, "sequence_length": 2}])
def test_an_older_policys_steps_are_weighted_and_clipped_around_the_present_one(
    joint, ratios, weights, memory
):
    hyper = {"joint_ratio": joint, "batch_size": 4, "buffer_size": 14}
    learner, rollout = lagging_rollout(hyperparameters=hyper, network_settings={"memory": memory})
    stored, slots = rollout.ring.columns.policy_info, rollout.ring.slots(rollout.numbers)
    present = stored[slots]
    stored[slots] -= np.log(ratios)  # as if a policy had acted that was so much less likely to
    log_prob, weight = learner.lag_correction(rollout)
    assert weight == approx(np.tile(weights, (15, 1)), rel=1e-4)
    assert log_prob == approx(present, abs=1e-5)


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
@pytest.mark.parametrize("lags", [False, True])
def test_the_first_minibatch_is_clipped_only_without_the_correction_for_lag(trainer, lags):
    hyper = {"num_epoch": 1, "batch_size": 14, "buffer_size": 14}
    learner, rollout = lagging_rollout(trainer_type=trainer, hyperparameters=hyper)
    learner.actors_lag = lags
    shake(learner.policy)
    reward = np.ones((len(rollout), 1), np.float32)
    statistics = learner.learn(rollout, reward, 0.9 * reward, 0)
    assert (statistics["Policy/Clipped Fraction"] == 0) == lags


def test_the_initial_deviation_is_that_of_the_sample_which_is_three_actions_wide():
    policy = algorithm_for(spec_of(branches=()), hyperparameters={"initial_std": 0.6}).policy
    no_mask, noise = torch.ones(1, 0, dtype=bool), torch.tensor([[1.0, -2.0]])
    choice = policy.choose(torch.zeros(1, 8), no_mask, noise)
    assert choice.continuous[0].tolist() == approx([0.2, -0.4])


@pytest.mark.parametrize("sensor", [VECTOR, GOAL], ids=["dense", "hypernetwork"])
@pytest.mark.parametrize(
    ("activation", "expected"),
    [("swish", [-0.2689, 1.7616]), ("relu", [0, 2]), ("tanh", [-0.7616, 0.9640])],
)
def test_the_activation_follows_the_hidden_layers(sensor, activation, expected):
    network = {"activation": activation, "hidden_units": 2, "num_layers": 1}
    body = algorithm_for(spec_of(sensor), network_settings=network).policy.body
    (body.hyper or body.layers[0]).bias.data = torch.tensor([-1.0, 2.0])
    features, _ = body([torch.zeros(1, 1, *sensor.shape)], torch.zeros(1, 0))
    assert features[0, 0].tolist() == approx(expected, abs=1e-4)


def test_a_converted_config_has_none_of_these_settings():
    text = convert_config(Path(__file__).parents[2] / "configs" / "legacy_flat.yaml")
    assert "hidden_units" in text
    for key in ("activation", "joint_ratio", "normalize_rewards", "initial_std"):
        assert key not in text


def test_standardising_anew_leaves_the_critics_values_as_they_were():
    scale, head, features = PopArt(1), torch.nn.Linear(2, 1), torch.eye(2)
    scale.update(np.float32([[100], [300]]), head)
    assert scale.scaled(np.float32([400])) == [2]
    assert not head(features).any()
    shake(head)
    before = scale.unscaled(head(features).detach().numpy())
    scale.update(np.float32([[500], [700]]), head)
    # The four targets together have a mean of 400, and a variance of 50,000.
    assert (scale.mean.item(), scale.deviation.item() ** 2) == pytest.approx((400, 50_000))
    assert scale.unscaled(head(features).detach().numpy()) == pytest.approx(before, rel=1e-4)


def test_a_first_round_without_rewards_does_not_drown_small_ones():
    scale, head = PopArt(1), torch.nn.Linear(2, 1)
    scale.update(np.float32([[0], [0]]), head)
    scale.update(np.float32([[-0.001], [0.001]]), head)
    assert scale.deviation.item() == pytest.approx(0.001 / 2**0.5, rel=1e-3)


def test_the_rate_falls_on_a_large_divergence_and_rises_on_a_small_one():
    steering = AdaptiveKLRate(target_kl=0.01)
    rates = [steering.rate(3e-4, torch.tensor(kl)) for kl in (0.01, 0.03, 0.019, 0.004, 0.004)]
    assert rates == pytest.approx([3e-4, 2e-4, 2e-4, 3e-4, 4.5e-4])


@pytest.mark.parametrize(("scheduled", "highest"), [(0, 0), (1e-4, 3e-3), (1e-3, 0.01), (0.1, 0.1)])
def test_the_rate_rises_30_times_at_most_and_not_past_a_hundredth(scheduled, highest):
    steering = AdaptiveKLRate(target_kl=0.01)
    rates = [steering.rate(scheduled, torch.tensor(0.0)) for _ in range(20)]
    assert max(rates) == pytest.approx(highest)


def test_a_limited_rate_falls_while_rounds_go_too_far_and_recovers_up_to_its_schedule():
    rates = [1e-3]
    for kl in (0.001, 0.01 / 0.8**4, 5, 0.01, 0.01 / 1.1**4, 0, 0, 0):
        rates.append(min(1e-3, highest_rate_after(rates[-1], 1e-3, kl, max_kl=0.01) or 1))
    assert rates[1:] == approx([1e-3, 8e-4, 5.6e-4, 5.6e-4, 6.16e-4, 7.392e-4, 8.8704e-4, 1e-3])
    assert highest_rate_after(1e-4, 3e-3, kl=5, max_kl=0.01) == approx(1e-4)  # a thirtieth


@pytest.mark.parametrize(
    ("start", "max_kl", "is_lowered"),
    [("resume", 1e-12, True), ("resume", None, False), ("initialize_from", 1e-12, False)],
)
def test_only_a_resume_with_max_kl_keeps_the_lowered_rate(start, max_kl, is_lowered, tmp_path):
    first = Run(tmp_path, env="builtin:simple")
    second = first if start == "resume" else Run(tmp_path, "second", env="builtin:simple")
    hyper = {"max_kl": 1e-12, "learning_rate": 1e-3, "learning_rate_schedule": "constant"}
    first.config["behaviors"]["A"]["hyperparameters"] |= hyper
    first.train(max_steps=220, summary_freq=10)
    second.config["behaviors"]["A"]["hyperparameters"] |= hyper | {"max_kl": max_kl}
    begun = 220 if start == "resume" else 0
    how = {f"checkpoint_settings.{start}": True if start == "resume" else "run"}
    second.train(how, max_steps=begun + 220, summary_freq=10)
    rate = next(rate for step, rate in second.curve("Policy/Learning Rate") if step > begun)
    assert rate < 5e-4 if is_lowered else rate == approx(1e-3)


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_max_kl_lowers_the_rate_of_a_run(trainer, tmp_path):
    run = Run(tmp_path, env="builtin:simple")
    hyper = {"max_kl": 1e-12, "learning_rate": 1e-3, "learning_rate_schedule": "constant"}
    run.config["behaviors"]["A"]["hyperparameters"] |= hyper
    run.train(trainer_type=trainer, max_steps=220, summary_freq=10)
    rates = [rate for _, rate in run.curve("Policy/Learning Rate")]
    assert rates[:3] == approx([1e-3, 7e-4, 4.9e-4])


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_the_two_rules_for_the_rate_do_not_combine(trainer):
    entry = {"trainer_type": trainer, "hyperparameters": {"max_kl": 0.1, "target_kl": 0.01}}
    with pytest.raises(UsageError, match="Remove one of the two"):
        load_settings({"default_settings": entry})


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_with_standardised_values_the_size_of_rewards_changes_no_update(trainer, tmp_path):
    def weights(strength):
        run = Run(tmp_path / str(strength), env="builtin:group")
        entry = run.config["behaviors"]["A"]
        entry["hyperparameters"] |= {"normalize_values": True, "target_kl": 0.01}
        entry["reward_signals"] = {"extrinsic": {"strength": strength}}
        assert run.train(trainer_type=trainer, max_steps=200)["behaviors"]["A"]["gradient_steps"]
        return {k: v for k, v in run.checkpoint().state.items() if k.startswith("policy.")}

    torch.testing.assert_close(weights(128), weights(1 / 128))
