"""ACER's maths against worked values and plain loops, and its whole update."""

import math

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose
from pytest import approx
from torch import distributions
from torch.testing import assert_close

from rltrain.algorithms.acer import ScoredAction, kl_divergence, policy_objective, project, retrace
from rltrain.capture.captured import PLAIN_CALLS
from rltrain.capture.sessions import open_session
from rltrain.experience.replay import follow
from rltrain.maths.distributions import Distribution, one_hot
from rltrain.networks.export.exported_policy import ExportedPolicy
from rltrain.networks.export.inputs import model_inputs
from rltrain.networks.export.model import export_policy
from rltrain.training.trainers.acer import ACERTrainer
from tests.algorithms.replay_batches import LSTM, TWO_SIGNALS, fix, learner, tensors
from tests.capture.plain import use_plain_torch
from tests.networks.test_export import OPERATORS
from tests.support import Crowd, shake, spec_of

CONTINUOUS, HYBRID = spec_of(branches=()), spec_of()
BRANCH, BRANCHES = spec_of(continuous=0, branches=(3,)), spec_of(continuous=0, branches=(3, 1, 2))


def test_retrace_gives_the_worked_returns():
    reward, discount, q, value = (
        torch.tensor(column)[:, None, None]
        for column in ([0, 1.0], [0.5, 0], [7, 0.6, 7], [7, 0.4, 7])
    )
    returns = retrace(reward, discount, q, value, torch.tensor([[1], [0.5], [0]]))
    assert returns.flatten()[:2].tolist() == approx([0.3, 1])


def test_retrace_equals_a_plain_loop_over_windows_of_every_length():
    torch.manual_seed(0)
    (reward, q, value), discount, trace = torch.randn(3, 6, 5, 2), *torch.rand(2, 6, 5, 2)
    trace = trace[..., 0] * (torch.arange(6)[:, None] <= torch.arange(5))
    returns = retrace(reward[:-1], discount[:-1], q, value, trace)
    for window in range(5):
        total = value[window + 1, window]
        for at in [(now, window) for now in range(window, -1, -1)]:
            total = reward[at] + discount[at] * total
            assert_close(returns[at], total)
            total = trace[at] * (total - q[at]) + value[at]


@pytest.mark.parametrize(
    ("g", "k", "z"),
    [
        ((2, 0), (1, 0), (1, 0)),
        ((2, 3), (2, 0), (0.5, 3)),
        ((-2, 5), (1, 0), (-2, 5)),  # towards the average
        ((2, 3), (0, 0), (2, 3)),
    ],
)
def test_the_projection_removes_only_the_surplus_along_k(g, k, z):
    assert project(*torch.tensor([g, k]).float(), delta=1).tolist() == approx(z)


def distribution(statistics, size, branches, rows):
    """`rows` copies of the one that these means, log deviations and logits describe."""
    mean, log_std, logits = statistics.expand(rows, -1).split([size, size, sum(branches)], -1)
    return Distribution.masked(mean, log_std, logits, logits > -math.inf, branches)


def test_the_divergence_is_torchs():
    torch.manual_seed(0)
    p, q = (distribution(each, 2, (3, 2), 4) for each in torch.randn(2, 4, 9))
    normals = [distributions.Normal(each.mean, each.log_std.exp()) for each in (p, q)]
    expected = distributions.kl_divergence(*normals).sum(-1)
    for pair in zip(p.branches, q.branches, strict=True):
        expected += distributions.kl_divergence(
            *(distributions.Categorical(logits=x) for x in pair)
        )
    assert_close(kl_divergence(p, q), expected)


@pytest.mark.parametrize("drawn", [0, 1])
def test_the_correction_makes_up_the_worked_on_policy_gradient(drawn):
    logits, q = torch.tensor([0.8, 0.2]).log().requires_grad_(), torch.tensor([1.0, 0])
    chances, choices, nothing = torch.tensor([0.2, 0.8]), torch.arange(2), torch.zeros(2, 0)
    pi, mu = (distribution(each, 0, (2,), 2) for each in (logits, chances.log()))

    def expected_gradient(trust_in_critic):
        taken, draws = ScoredAction(nothing, choices[:, None], q - 0.8), torch.full((2,), drawn)
        trial = ScoredAction(nothing, draws[:, None], trust_in_critic * (q[draws] - 0.8))
        objective = policy_objective(pi, mu, taken, trial, trust_in_critic * q.expand(2, 2), 2)
        return torch.autograd.grad(objective @ chances, logits, retain_graph=True)[0][0].item()

    assert expected_gradient(0) == approx(0.144)
    assert expected_gradient(1) == approx(0.16)


class Bandit:
    """One state, whose Q is known. Each row is an independent estimate of the policy gradient."""

    def __init__(self, size, branches, rows):
        torch.manual_seed(0)
        self.branches, width = branches, 2 * size + sum(branches)
        own = 0.3 * torch.randn(width)
        other = own + torch.tensor([0.7] * size + [0.3] * size + [0.8, -0.8] * (sum(branches) // 2))
        self.statistics = own.expand(rows, -1).clone().requires_grad_()
        self.pi, self.mu = (distribution(x, size, branches, rows) for x in (self.statistics, other))
        self.worth = torch.linspace(-1, 2, sum(branches)).expand(rows, -1)
        self.taken, self.drawn = self.trial(self.mu), self.trial(self.pi)

    @torch.no_grad()
    def trial(self, source):
        sample = source.shifted(torch.randn_like(source.mean))
        choices = [each.exp().multinomial(1) for each in source.branches]
        discrete = torch.cat([sample[:, :0].long(), *choices], -1)
        q = sample.sum(-1) + (self.worth * one_hot(discrete, self.branches)).sum(-1)
        value = self.pi.mean.sum(-1) + (self.worth * self.pi.flat_log_probs().exp()).sum(-1)
        return ScoredAction(sample, discrete, q - value)

    def slopes(self, objective):
        return torch.autograd.grad(objective.sum(), self.statistics, retain_graph=True)[0]

    def plain(self, trial, weight=1):
        return self.slopes(weight * trial.advantage * self.pi.log_prob(*trial[:2]).sum(-1))

    def acer(self, c):
        return self.slopes(
            policy_objective(self.pi, self.mu, self.taken, self.drawn, self.worth, c)
        )


@pytest.mark.parametrize(("size", "branches"), [(0, (4,)), (1, ()), (0, (2, 4)), (1, (2, 2))])
def test_truncation_lowers_the_variance_and_the_correction_removes_the_bias(size, branches):
    bandit = Bandit(size, branches, 300_000)  # for a standard error below 0.01
    pi, mu, taken = bandit.pi, bandit.mu, bandit.taken
    rho = (pi.log_prob(*taken[:2]) - mu.log_prob(*taken[:2])).sum(-1).exp().detach()
    on_policy, weighted = bandit.plain(bandit.drawn).mean(0), bandit.plain(taken, rho)

    def error(estimates):
        return (estimates.mean(0) - on_policy).norm()

    assert error(bandit.plain(taken)) > 0.2
    assert error(bandit.plain(taken, rho.clamp(max=1))) > 0.1
    assert error(bandit.acer(0)) < 0.03
    assert error(bandit.acer(1)) < 0.03
    assert bandit.acer(1).var(0).sum() <= weighted.var(0).sum()
    assert_close(bandit.acer(math.inf), weighted)


def windows(algorithm, count=8):
    """Endless batches from a wandering crowd, with masks, endings and padding."""
    crowd, trainer = Crowd(algorithm.policy, 1), ACERTrainer("Test", algorithm, None)
    crowd.actor = trainer.actor
    for _ in range(14):
        crowd.wander(6)
    while True:
        yield trainer.windows(follow(trainer.ring, trainer.sampler.draw(count, 0)[0], 4))


def make(spec, settings=None, **hyperparameters):
    algorithm = learner("acer", spec, {"time_horizon": 3, **(settings or {})}, **hyperparameters)
    shake(algorithm, scale=0.1)
    return algorithm


def gradients(algorithm, batch):
    """With the same noise at every call."""
    random, shape = np.random.default_rng(0), batch.valid.shape
    noise = random.standard_normal((*shape, algorithm.policy.noise_size), np.float32)
    normal = random.standard_normal((5, *shape, algorithm.size), np.float32)
    return algorithm.gradients(*tensors((batch, noise, normal, np.float32(0))))


def test_a_whole_update_gives_the_worked_gradients():
    algorithm = make(spec_of(continuous=0, branches=(2,)), truncation=2, trust_region=None)
    fix(algorithm.policy.logits, math.log(0.8), math.log(0.2))
    fix(algorithm.critic.base, 0)
    fix(algorithm.critic.choices, 1, 0)  # so V is 0.8
    batch = next(windows(algorithm, 1))
    batch.rows.mask[:], batch.rows.policy_info[:] = True, np.log([0.2, 0.8])
    batch.rows.discrete[:, 0, 0], batch.valid[:, 0] = [0, 1, 0, 0], [1, 1, 0, 0]
    batch.reward[:, 0, 0], batch.discount[:, 0, 0] = [0, 1, 9], [0.5, 0, 9]
    actor, critic, _ = gradients(algorithm, batch)

    # The ratios are 4 and 1/4, so G is (0.5 * (0.25 * (1 - 0) + 0.8), 1) = (0.525, 1).
    first, second = 2 * 0.2 * (0.525 - 0.8), 0.25 * -0.8 * (1 - 0.8)
    ascent = (first + second) / 2 + 0.016
    assert actor[-2:].tolist() == approx([-ascent, ascent], abs=1e-6)  # the biases come last
    assert critic[-2:].tolist() == approx([(1 - 0.525) / 2, (0 - 1) / 2])


@pytest.mark.parametrize(("use_q_opc", "outcome"), [(False, 0.5 * math.exp(-0.5)), (True, 0.5)])
def test_a_gaussians_trace_is_the_root_of_its_ratio(use_q_opc, outcome):
    algorithm = make(CONTINUOUS, truncation=None, trust_region=None, use_q_opc=use_q_opc)
    fix(algorithm.policy.mean, 0, 0)
    fix(algorithm.policy.spread, *[math.log(math.expm1(1 - 1e-4))] * 2)  # a deviation of 1
    fix(algorithm.critic.base, 0)
    fix(algorithm.critic.advantage[-1], 0)
    batch = next(windows(algorithm, 1))
    batch.rows.policy_info[:], batch.rows.sample[:] = [1, 1, 0, 0], 1  # so rho is 1/e
    batch.valid[:, 0], batch.reward[:, 0, 0], batch.discount[:] = [1, 1, 0, 0], [0, 1, 9], 0.5
    *_, (policy_loss, value_loss, *_) = gradients(algorithm, batch)

    log_prob, mean_square = -1 - math.log(math.tau), (0.25 / math.e + 1) / 2
    assert policy_loss.item() == approx(-log_prob / math.e * (outcome + 1) / 2, rel=1e-5)
    assert value_loss.item() == approx(0.5 * mean_square * (1 + math.e**-2), rel=1e-5)


@pytest.mark.parametrize("truncation", [0, 1, 10, None])
@pytest.mark.parametrize("spec", [BRANCH, HYBRID], ids=["discrete", "hybrid"])
def test_nearly_deterministic_policies_give_finite_gradients(spec, truncation):
    algorithm = make(spec, truncation=truncation)
    batch, policy, size = next(windows(algorithm)), algorithm.policy, algorithm.size
    logits = 200.0 * np.arange(spec.actions.mask_size)
    batch.rows.policy_info[:, ::2, size:] = [
        *[math.log(0.01)] * size,
        *-logits,
    ]  # mu, in half of them
    assert all(each.square().isfinite().all() for each in gradients(algorithm, batch))
    fix(policy.logits, *logits.tolist())
    fix(policy.spread, *[-200.0] * size)
    assert all(each.square().isfinite().all() for each in gradients(algorithm, batch))


@pytest.mark.parametrize("spec", [BRANCH, CONTINUOUS], ids=["discrete", "gaussian"])
def test_the_trust_region_keeps_the_policy_near_its_average(spec):
    def divergence(delta):
        algorithm = learner("acer", spec, {"time_horizon": 3}, trust_region=delta, tau=0, beta=0)
        batch = next(windows(algorithm, 1))
        batch.rows.mask[:], batch.valid[1:] = True, 0
        return [algorithm.update(batch, 0) for _ in range(100)][-1]["Policy/KL from Average"]

    assert divergence(0) < divergence(None) / 2


def test_the_average_policy_trails_by_tau():
    algorithm = make(HYBRID, tau=0.25)
    before = algorithm.target_policy.flat.clone()
    algorithm.update(next(windows(algorithm)), 0)
    assert_close(
        algorithm.target_policy.flat, 0.75 * before + 0.25 * algorithm.actor_optimizer.flat
    )


CASES = {
    "branches": (BRANCHES, {}, {"truncation": 1, "trust_region": 0}),
    "gaussian": (CONTINUOUS, {}, {"truncation": None, "use_q_opc": True, "max_grad_norm": 0.1}),
    "hybrid memory": (HYBRID, LSTM | TWO_SIGNALS, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_update_is_captured_and_no_number_changes(name, monkeypatch):
    def learn():
        spec, settings, hyperparameters = CASES[name]
        algorithm, results = make(spec, settings, learning_rate=0, **hyperparameters), []
        for step, batch in zip(range(PLAIN_CALLS + 3), windows(algorithm), strict=False):
            shake(algorithm, step, scale=0.03)
            results.append(algorithm.update(batch, step))
        momenta = algorithm.actor_optimizer.momentum, algorithm.critic_optimizer.momentum
        return (results, momenta), bool(algorithm._gradients.replays)

    fast, replayed = learn()
    assert replayed
    use_plain_torch(monkeypatch)
    plain, replayed = learn()
    assert not replayed
    assert_close(fast, plain, rtol=1e-3, atol=1e-4)


def test_rows_keep_the_whole_distribution_and_the_unclipped_sample():
    algorithm = make(HYBRID, LSTM)
    policy, (rows, *_, valid) = algorithm.policy, tensors(next(windows(algorithm, 32)))
    features, _ = policy.body(policy.preprocess(rows.observations), rows.memory[0])
    assert_close(policy.statistics(features)[valid > 0], rows.policy_info[valid > 0])
    assert rows.sample.abs().max() > 1
    assert_close(rows.continuous, rows.sample.clamp(-1, 1))


def test_padding_teaches_nothing():
    algorithm = make(HYBRID, LSTM)
    batch = next(windows(algorithm, 32))
    before, padding = gradients(algorithm, batch), batch.valid == 0
    assert padding[:-1].any()
    batch.reward[padding[:-1]] += 50
    batch.rows.sample[padding] += 1
    batch.rows.policy_info[padding] = 0
    assert_close(gradients(algorithm, batch), before)


@pytest.mark.parametrize("name", CASES)
def test_an_exported_model_takes_the_policys_best_actions(name, tmp_path):
    algorithm, path = make(*CASES[name][:2]), tmp_path / "model.onnx"
    policy, rows = algorithm.policy, next(windows(algorithm, 32)).rows
    shake(policy, 1, scale=0.3)
    path.write_bytes(export_policy(policy, {}))
    assert {node.op_type for node in onnx.load(path).graph.node} <= set(OPERATORS.split())
    observations, no_noise = (rows.observations[0][0],), np.zeros((32, policy.noise_size))
    inputs = 32, observations, rows.mask[0], rows.memory[0], no_noise
    exported = ExportedPolicy(path, policy.spec).decider()(*inputs)
    for found, expected in zip(exported[:3], policy.decider()(*inputs)[:3], strict=True):
        assert_allclose(found, expected, atol=1e-4)


def test_an_exported_model_samples_with_the_policys_deviation():
    policy, count = make(spec_of(continuous=1, branches=())).policy, 20_000
    fix(policy.mean, 0.2)
    fix(policy.spread, math.log(math.expm1(0.01 - 1e-4)))
    inputs = model_inputs([np.zeros((count, 3))], np.zeros((count, 0)), np.zeros((count, 0)))
    [actions] = open_session(export_policy(policy, {})).run(["continuous_actions"], inputs)
    assert_allclose([actions.mean(), actions.std()], [0.2, 0.1], atol=0.005)  # 7 standard errors
