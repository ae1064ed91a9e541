"""Actor-critic with experience replay (Wang et al. 2017), for hybrid actions too.

`pi` is the policy being trained, `mu` the one that acted, and `rho` their ratio for an action.
"""

import math
from typing import Generic, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rltrain.algorithms.base import Algorithm
from rltrain.capture.captured import Captured
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import ACERSettings
from rltrain.experience.ring import Data, Rows
from rltrain.maths.distributions import Distribution, one_hot, split_branches
from rltrain.maths.losses import masked_mean
from rltrain.maths.schedules import BETA_FLOOR
from rltrain.networks.acer_networks import ACERPolicy, DuelingCritic
from rltrain.networks.optimizer import Optimizer, Target
from rltrain.specs import Array, BehaviorSpec

DUELING_SAMPLES = 5  # continuous actions, whose mean advantage stands for the expected one
LARGEST_LOG_RATIO = 20.0  # either way, so that no ratio is zero or infinite
TAGS = ("Losses/Policy Loss", "Losses/Value Loss", "Policy/Entropy", "Policy/KL from Average")


class Windows(NamedTuple, Generic[Data]):
    """B sequences of at most T steps, each within one episode."""

    rows: Rows[Data]  # [T + 1, B] the decisions, then the row that is bootstrapped from
    reward: Data  # [T, B, S]
    discount: Data  # [T, B, S] zero after a true ending
    valid: Data  # [T + 1, B] one for the decisions


class ScoredAction(NamedTuple):
    """An action, and how much better it is than the policy's usual one."""

    sample: Tensor  # [T, B, A]
    discrete: Tensor  # [T, B, branches]
    advantage: Tensor  # [T, B]


class ACER(Algorithm):
    policy: ACERPolicy

    def __init__(
        self, spec: BehaviorSpec, settings: BehaviorSettings, random: np.random.Generator
    ) -> None:
        super().__init__(spec, settings, random)
        assert isinstance(settings.hyperparameters, ACERSettings)
        self.hyper = hyper = settings.hyperparameters
        self.size, self.branches = spec.actions.continuous_size, spec.actions.branches
        self.policy = ACERPolicy(spec, settings.network_settings)
        shared_size = self.policy.body.size * hyper.shared_critic
        self.critic = DuelingCritic(spec, settings.network_settings, len(self.signals), shared_size)
        self.target_policy = Target(self.policy)  # the paper's average policy
        self.actor_optimizer = Optimizer(self.policy.parameters(), hyper)
        self.critic_optimizer = Optimizer(self.critic.parameters(), hyper)
        self._gradients = Captured(self.gradients, self.policy.device)
        self.tags = (*TAGS, *(f"Policy/{signal} Value Estimate" for signal in self.signals))

    def update(self, batch: Windows[Array], step: int) -> dict[str, float]:
        """One gradient step. Fresh windows need no path of their own: their ratios are near 1."""
        hyper, rate, shape = self.hyper, self.learning_rate(step), batch.valid.shape
        beta = self.scheduled(hyper.beta, hyper.beta_schedule, step, BETA_FLOOR)
        noise = self.policy.draw_noise(self.random, batch.valid.ravel(), step).reshape(*shape, -1)
        normal = self.random.standard_normal((DUELING_SAMPLES, *shape, self.size), np.float32)
        actor, critic, measures = self._gradients(batch, noise, normal, beta)
        self.actor_optimizer.apply_gradient(actor, rate)
        self.critic_optimizer.apply_gradient(critic, rate)
        self.target_policy.follow(self.actor_optimizer, hyper.tau)
        self.gradient_steps += 1
        statistics = dict(zip(self.tags, measures.tolist(), strict=True))
        return statistics | {"Policy/Learning Rate": rate, "Policy/Beta": beta}

    def gradients(
        self,
        batch: Windows[Tensor],
        noise: Tensor,  # [T + 1, B, A + C] for the bias correction's action
        normal: Tensor,  # [DUELING_SAMPLES, T + 1, B, A]
        beta: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        hyper, policy, (rows, reward, discount, valid) = self.hyper, self.policy, batch
        inputs = policy.preprocess(rows.observations)
        memory = rows.memory[0]  # the other networks have none stored, and start from the policy's
        features, _ = policy.body(inputs, memory)
        statistics = policy.statistics(features)
        pi = policy.distribution(statistics, rows.mask)
        with torch.no_grad():
            mu, average = (
                policy.distribution(rows.policy_info, rows.mask),
                self.target_policy.network,
            )
            average_statistics = average.statistics(average.body(inputs, memory)[0])
            sample, discrete = policy.draw(pi, rows.mask, noise)
            samples = torch.cat([rows.sample[None], sample[None], pi.shifted(normal)])
            probabilities = pi.flat_log_probs().exp()

        # V, and Q of the action that was taken and of the one just drawn (eq. 13).
        estimate = self.critic(inputs, memory, samples, features)
        advantages = estimate.continuous[:2] - estimate.continuous[2:].mean(0)
        value = estimate.discrete(probabilities)  # [T + 1, B, S]
        q = estimate.discrete(one_hot(rows.discrete, self.branches)) + advantages[0]
        drawn_q = estimate.discrete(one_hot(discrete, self.branches)) + advantages[1]

        with torch.no_grad():
            log_rho = log_ratios(pi, mu, rows.sample, rows.discrete)
            # The root keeps traces from vanishing with many continuous dimensions (section 5).
            rooted = log_rho[..., : self.size].sum(-1) / max(1, self.size)
            trace = valid * ratio(rooted + log_rho[..., self.size :].sum(-1)).clamp(max=1)
            returns = retrace(reward, discount, q, value, trace)
            outcome = retrace(reward, discount, q, value, valid) if hyper.use_q_opc else returns
            taken = ScoredAction(rows.sample, rows.discrete, (outcome - value).mean(-1))
            drawn = ScoredAction(sample, discrete, (drawn_q - value).mean(-1))
            value_target = value + ratio(log_rho.sum(-1, True)).clamp(max=1) * (returns - q)

        # The critic regresses on Retrace's returns. With sampled advantages, so does V (eq. 14).
        errors = (returns - q).square() + bool(self.size) * (value_target - value).square()
        value_loss = masked_mean(0.5 * errors.mean(-1), valid)

        # The actor's gradient is found for each row's statistics, bounded there, and passed back.
        truncation = math.inf if hyper.truncation is None else hyper.truncation
        objective = policy_objective(pi, mu, taken, drawn, estimate.choices.mean(-2), truncation)
        divergence = kl_divergence(policy.distribution(average_statistics, rows.mask), pi)
        direction = _slope(objective, statistics)
        if hyper.trust_region is not None:
            direction = project(direction, _slope(divergence, statistics), hyper.trust_region)
        entropy = masked_mean(pi.entropy(), valid)
        policy_loss = -masked_mean((direction * statistics).sum(-1), valid) - beta * entropy

        measures = [
            *(-masked_mean(objective, valid), value_loss, entropy),
            *(masked_mean(each, valid) for each in (divergence, *value.unbind(-1))),
        ]
        actor_loss = policy_loss + value_loss if hyper.shared_critic else policy_loss
        return (
            self.actor_optimizer.gradient(actor_loss),
            self.critic_optimizer.gradient(value_loss),
            torch.stack(measures).detach(),
        )


def retrace(
    reward: Tensor,  # [T, B, S]
    discount: Tensor,  # [T, B, S]
    q: Tensor,  # [T + 1, B, S] of the action taken
    value: Tensor,  # [T + 1, B, S]
    trace: Tensor,  # [T + 1, B] the truncated ratio; zero where a window has no decision
) -> Tensor:  # [T + 1, B, S] of which the last step is only padding
    """G = r + discount * (V' + trace' * (G' - Q')), backwards through time (eq. 5)."""
    factor = discount * trace[1:, :, None]
    term = reward + discount * value[1:] - factor * q[1:]
    returns = [q[-1]]
    for own, share in zip(term.unbind()[::-1], factor.unbind()[::-1], strict=True):
        returns.append(own + share * returns[-1])
    return torch.stack(returns[::-1])


def policy_objective(
    pi: Distribution,
    mu: Distribution,
    taken: ScoredAction,  # by mu, and judged by its return
    drawn: ScoredAction,  # from pi, and judged by the critic
    choice_values: Tensor,  # [T, B, C] what each choice adds to Q
    truncation: float,
) -> Tensor:  # [T, B]
    """An objective that gives the truncated policy gradient with bias correction (eq. 9, 15).

    The correction is an expectation over pi. A branch sums over its own choices, and takes the
    rest of the action from the draw. So a lone branch is exact, and a Gaussian has one sample.
    """

    def excess(log_rho: Tensor) -> Tensor:  # the share of a weight that truncation removes
        return (1 - truncation / ratio(log_rho)).clamp(min=0)

    rho = ratio(log_ratios(pi, mu, taken.sample, taken.discrete).sum(-1))
    log_prob = pi.log_prob(taken.sample, taken.discrete).sum(-1)
    objective = rho.clamp(max=truncation) * taken.advantage * log_prob

    log_rho = log_ratios(pi, mu, drawn.sample, drawn.discrete).sum(-1, keepdim=True)
    advantage, size = drawn.advantage[..., None], drawn.sample.shape[-1]
    weights = [(excess(log_rho) * advantage).expand_as(drawn.sample)]
    values = split_branches(choice_values, [each.shape[-1] for each in pi.branches])
    with torch.no_grad():
        for n, (new, old, worth) in enumerate(zip(pi.branches, mu.branches, values, strict=True)):
            # What each choice would change, if it took the place of the one that was drawn.
            shift, gain = (
                x - x.gather(-1, drawn.discrete[..., n, None]) for x in (new - old, worth)
            )
            weights.append(new.exp() * excess(log_rho + shift) * (advantage + gain))
    log_probs = [pi.log_prob(drawn.sample, drawn.discrete)[..., :size], *pi.branches]
    return objective + (torch.cat(weights, -1) * torch.cat(log_probs, -1)).sum(-1)


def project(g: Tensor, k: Tensor, delta: float) -> Tensor:  # [..., statistics] each
    """The nearest direction to g along which the divergence, of slope k, grows by at most delta.

    This is eq. 12.
    """
    surplus = ((k * g).sum(-1, keepdim=True) - delta).clamp(min=0)
    return g - surplus * (k / k.square().sum(-1, keepdim=True).clamp(min=1e-20))


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:  # [...]
    log_scale, distance = p.log_std - q.log_std, (p.mean - q.mean) * (-q.log_std).exp()
    gaussian = 0.5 * ((2 * log_scale).exp() + distance.square() - 1) - log_scale
    log_p, log_q = p.flat_log_probs(), q.flat_log_probs()
    return torch.cat([gaussian, log_p.exp() * (log_p - log_q)], -1).sum(-1)


@torch.no_grad()
def log_ratios(pi: Distribution, mu: Distribution, sample: Tensor, discrete: Tensor) -> Tensor:
    """For each continuous dimension and each branch: [..., A + branches]."""
    return pi.log_prob(sample, discrete) - mu.log_prob(sample, discrete)


def ratio(log_ratio: Tensor) -> Tensor:
    return log_ratio.clamp(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO).exp()


def _slope(of: Tensor, statistics: Tensor) -> Tensor:
    """Rows do not affect each other, so the gradient of their sum holds each row's own."""
    return torch.autograd.grad(of.sum(), statistics, retain_graph=True)[0]
