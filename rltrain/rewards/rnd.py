"""Random network distillation (Burda et al. 2019): a reward for observations that are rare.

A predictor network learns the outputs of a target network, which is random and fixed. Its error is
largest for the observations that it has seen least.
"""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.reward_signals import RNDSettings
from rltrain.networks.body import build_body
from rltrain.networks.optimizer import Optimizer
from rltrain.rewards.model import PolicySteps, RewardModel
from rltrain.specs import BehaviorSpec


class RND(RewardModel):
    """Rewards an observation by the predictor's squared error on it."""

    stops_at_endings = False  # or the agent would avoid ending an episode, even by winning
    tags = ("Losses/RND Loss",)

    def __init__(
        self,
        settings: RNDSettings,
        spec: BehaviorSpec,
        behavior: BehaviorSettings,
        random: np.random.Generator,
    ) -> None:
        super().__init__(settings, spec, behavior, random)
        self.target = build_body(spec, settings.network_settings, "reward").requires_grad_(False)
        self.predictor = build_body(spec, settings.network_settings, "reward")
        self.optimizer = Optimizer(self.predictor.parameters(), behavior.hyperparameters)

    def error(self, batch: PolicySteps[Tensor]) -> Tensor:  # [B]
        inputs = self.preprocess(batch.moves.observations)
        return (self.predictor.encode(inputs) - self.target.encode(inputs)).square().sum(-1)

    def score(self, batch: PolicySteps[Tensor]) -> Tensor:
        return self.strength * self.error(batch)

    def loss(self, batch: PolicySteps[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        loss = self.error(batch).mean()
        return loss, [loss]
