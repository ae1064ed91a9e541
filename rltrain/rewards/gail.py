"""Adversarial imitation (Ho and Ermon 2016): a reward for acting like the expert.

D is the discriminator's probability that a step is the expert's, and the reward is -log(1 - D).
The gradient of D is penalised (Gulrajani et al. 2017). With VAIL, the discriminator sees only a
noisy code of limited information, the bottleneck (Peng et al. 2019).
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.reward_signals import GAILSettings
from rltrain.experience.demonstrations import Demonstrations, Moves
from rltrain.experience.ring import Data
from rltrain.networks.body import build_body
from rltrain.networks.layers import dense, scaled_dense
from rltrain.networks.optimizer import Optimizer
from rltrain.rewards.model import PolicySteps, RewardModel
from rltrain.specs import Array, BehaviorSpec

MOST_REWARD = 16.0  # which is -log(1 - D) at about 1 - 1e-7
PENALTY_WEIGHT = 10.0
CODE_SIZE, INFORMATION, BETA_RATE = 128, 0.5, 5e-4  # of the bottleneck
TAGS = (
    *("Losses/GAIL Loss", "Policy/GAIL Policy Estimate", "Policy/GAIL Expert Estimate"),
    "Policy/GAIL Grad Mag Loss",
)
KL_TAG = "Losses/GAIL KL Loss"


class Noise(NamedTuple, Generic[Data]):
    """The random numbers of one update, drawn outside the captured function."""

    shares: tuple[Data, ...]  # [B, *shape] uniform, for each input: how much of it is the policy's
    code: Data  # [3, B, code size] normal, for the policy's moves, the expert's and the mixtures


class GAIL(RewardModel):
    """Trains a discriminator to tell the policy from the expert, and rewards fooling it."""

    settings: GAILSettings
    _expert: Demonstrations
    beta: Tensor  # the weight of the bottleneck's KL term

    def __init__(
        self,
        settings: GAILSettings,
        spec: BehaviorSpec,
        behavior: BehaviorSettings,
        random: np.random.Generator,
    ) -> None:
        super().__init__(settings, spec, behavior, random)
        extra_size = settings.use_actions * (self.action_size + 1)
        self.shapes = [*(sensor.shape for sensor in spec.observations), (extra_size,)]
        self.body = build_body(spec, settings.network_settings, "reward", extra_size)
        self.code_size = settings.use_vail * CODE_SIZE
        self.code = scaled_dense(self.body.size, self.code_size, gain=0.1)
        self.spread = nn.Parameter(torch.ones(self.code_size))
        self.head = dense(self.code_size or self.body.size, 1)
        nn.init.xavier_uniform_(self.head.weight, gain=0.2)
        self.optimizer = Optimizer(self.parameters(), behavior.hyperparameters)
        self.register_buffer("beta", torch.zeros(()))
        self.tags = (*TAGS, KL_TAG)

    def set_demonstrations(self, demonstrations: Demonstrations) -> None:
        """Give the expert's steps, before the first update. Computing rewards needs none."""
        self._expert = demonstrations

    def score(self, batch: PolicySteps[Tensor]) -> Tensor:
        log_probs, _ = self.discriminate(self.inputs(batch.moves), 0.0)
        return self.strength * (-log_probs[:, 1]).clamp(max=MOST_REWARD)

    def update(self, batch: PolicySteps[Array], step: int) -> dict[str, float]:
        random, count = self.random, len(batch.moves.terminal)
        expert = self._expert.gather(random.integers(len(self._expert), size=count))
        self.preprocess.update(expert.observations)  # only the expert's, which do not drift
        noise = Noise(
            tuple(random.random((count, *shape), np.float32) for shape in self.shapes),
            random.standard_normal((3, count, self.code_size), np.float32),
        )
        statistics = self.gradient_step(step, batch.moves, expert, noise)
        divergence = statistics.pop(KL_TAG)
        if self.settings.use_vail:  # dual ascent
            self.beta.add_(BETA_RATE * (divergence - INFORMATION)).clamp_(min=0)
            statistics |= {KL_TAG: divergence, "Policy/GAIL Beta": self.beta.item()}
        return statistics

    def loss(
        self, policy_moves: Moves[Tensor], expert_moves: Moves[Tensor], noise: Noise[Tensor]
    ) -> tuple[Tensor, Sequence[Tensor]]:
        policy_inputs, expert_inputs = self.inputs(policy_moves), self.inputs(expert_moves)
        policy, policy_code = self.discriminate(policy_inputs, noise.code[0])
        expert, expert_code = self.discriminate(expert_inputs, noise.code[1])
        cross_entropy = -(expert[:, 0] + policy[:, 1]).mean()

        # The KL divergence of both codes from a standard normal. Without a bottleneck it is 0.
        variance, means = self.spread.square(), policy_code.square() + expert_code.square()
        divergence = (0.5 * means + variance - 1 - variance.log()).sum(-1).mean()

        sides = zip(noise.shares, policy_inputs, expert_inputs, strict=True)
        mixtures = [share * ours + (1 - share) * theirs for share, ours, theirs in sides]
        penalty = PENALTY_WEIGHT * (self.slope(mixtures, noise.code[2]) - 1).square().mean()

        loss = cross_entropy + penalty + self.beta * (divergence - INFORMATION)
        estimates = (each[:, 0].exp().mean() for each in (policy, expert))
        return loss, [cross_entropy, *estimates, penalty, divergence]

    def inputs(self, moves: Moves[Tensor]) -> list[Tensor]:
        """The observations, then the action and whether it ended the episode, if D sees those."""
        extra = torch.cat([self.action(moves), moves.terminal[:, None]], -1)
        return [*self.preprocess(moves.observations), extra[:, : self.shapes[-1][0]]]

    def discriminate(
        self, inputs: Sequence[Tensor], noise: Tensor | float
    ) -> tuple[Tensor, Tensor]:
        """[B, 2] log D and log(1 - D), and [B, code size] the mean of the code."""
        features = self.body.encode(inputs[:-1], inputs[-1])
        code = self.code(features)
        logit = self.head(code + self.spread * noise if self.code_size else features)
        return torch.cat([logit, torch.zeros_like(logit)], -1).log_softmax(-1), code

    def slope(self, inputs: Sequence[Tensor], noise: Tensor) -> Tensor:  # [B]
        """The length of D's gradient in all of its inputs together."""
        inputs = [each.detach().requires_grad_() for each in inputs]
        log_probs, _ = self.discriminate(inputs, noise)
        parts = torch.autograd.grad(log_probs[:, 0].exp().sum(), inputs, create_graph=True)
        gradient = torch.cat([part.flatten(1) for part in parts], -1)
        return (gradient.square().sum(-1) + 1e-7).sqrt()  # the root has no slope at zero
