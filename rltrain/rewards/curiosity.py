"""The intrinsic curiosity module (Pathak et al. 2017): a reward for outcomes that surprise.

A forward model predicts the features of the next observation. An inverse model guesses the action
from the features before and after it, which makes them describe what actions can change.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.reward_signals import CuriositySettings
from rltrain.maths.distributions import chosen, split_branches
from rltrain.networks.body import build_body
from rltrain.networks.layers import dense, perceptron
from rltrain.networks.optimizer import Optimizer
from rltrain.rewards.model import PolicySteps, RewardModel
from rltrain.specs import Array, BehaviorSpec

WIDTH = 256  # of the hidden layer of both models
FORWARD_SHARE = 0.2  # the paper's beta
LOSS_WEIGHT = 10.0


class Curiosity(RewardModel):
    """Rewards a transition by the forward model's error in predicting it."""

    stops_at_endings = False  # or the agent would avoid ending an episode, even by winning
    tags = ("Losses/Curiosity Forward Loss", "Losses/Curiosity Inverse Loss")
    settings: CuriositySettings
    trained: Tensor  # 0 until the first update: an untrained model's surprise means nothing

    def __init__(
        self,
        settings: CuriositySettings,
        spec: BehaviorSpec,
        behavior: BehaviorSettings,
        random: np.random.Generator,
    ) -> None:
        super().__init__(settings, spec, behavior, random)
        self.body = build_body(spec, settings.network_settings, "reward")
        self.forward_model = _model(self.body.size + self.action_size, self.body.size)
        self.inverse_model = _model(2 * self.body.size, self.action_size)
        self.optimizer = Optimizer(self.parameters(), behavior.hyperparameters)
        self.register_buffer("trained", torch.zeros(()))

    @property
    def normalizes(self) -> bool:
        return self.settings.standardize or super().normalizes

    def update(self, batch: PolicySteps[Array], step: int) -> dict[str, float]:
        self.trained.fill_(1)
        # ML-Agents never updates this normaliser, so `normalize` alone only clips. Saved weights
        # that came with statistics were trained on standardised inputs, and go on so.
        if self.settings.standardize or self.preprocess.has_statistics:
            self.preprocess.update(batch.moves.observations)
        return self.gradient_step(step, batch)

    def score(self, batch: PolicySteps[Tensor]) -> Tensor:
        surprise = self.surprise(batch, *self.features(batch))
        return self.trained * (self.strength * surprise).clamp(max=1)

    def loss(self, batch: PolicySteps[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:  # eq. 7
        features = self.features(batch)
        forward = self.surprise(batch, *features).mean()
        inverse = self.inverse_error(batch, *features).mean()
        loss = LOSS_WEIGHT * (FORWARD_SHARE * forward + (1 - FORWARD_SHARE) * inverse)
        return loss, [forward, inverse]

    def features(self, batch: PolicySteps[Tensor]) -> list[Tensor]:
        """The encoded observations before the action, and after it."""
        sides = batch.moves.observations, batch.outcomes
        return [self.body.encode(self.preprocess(each)) for each in sides]

    def surprise(
        self, batch: PolicySteps[Tensor], before: Tensor, after: Tensor
    ) -> Tensor:  # eq. 5
        predicted = self.forward_model(torch.cat([before, self.action(batch.moves)], -1))
        return 0.5 * (predicted - after).square().sum(-1)

    def inverse_error(
        self, batch: PolicySteps[Tensor], before: Tensor, after: Tensor
    ) -> Tensor:  # eq. 3
        """The inverse model's error in guessing the action from the features before and after."""
        moves, size = batch.moves, self.spec.actions.continuous_size
        guess = self.inverse_model(torch.cat([before, after], -1))
        branches = split_branches(guess[:, size:], self.spec.actions.branches)
        entropies = chosen([-each.log_softmax(-1) for each in branches], moves.discrete)
        return torch.cat([(guess[:, :size] - moves.continuous).square(), *entropies], -1).sum(-1)


def _model(inputs: int, outputs: int) -> nn.Sequential:
    return perceptron(inputs, [WIDTH]).append(dense(WIDTH, outputs))
