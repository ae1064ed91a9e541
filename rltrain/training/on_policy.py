"""Training on fresh rollouts."""

import numpy as np

from rltrain.algorithms.base import OnPolicyAlgorithm
from rltrain.experience.rollouts import Rollouts
from rltrain.training.trainer import Trainer


class OnPolicyTrainer(Trainer):
    algorithm: OnPolicyAlgorithm

    def __init__(
        self, name: str, algorithm: OnPolicyAlgorithm, max_episode_steps: int | None
    ) -> None:
        super().__init__(name, algorithm, max_episode_steps)
        buffer_size, horizon = self.settings.hyperparameters.buffer_size, self.settings.time_horizon
        self.rollouts = Rollouts(self.ring, buffer_size, horizon, self.sequence_length)

    def _update(self) -> None:
        if rollout := self.rollouts.take_if_full():
            scored = [self._rewards(*chunk) for chunk in rollout.transitions()]
            reward, discount = (np.concatenate(part, 1)[0] for part in zip(*scored, strict=True))
            self._record(self.algorithm.learn(rollout, reward, discount, self.steps))
