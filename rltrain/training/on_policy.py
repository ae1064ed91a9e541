"""Training on fresh rollouts."""

import numpy as np

from rltrain.algorithms.base import OnPolicyAlgorithm
from rltrain.experience.rollouts import Rollout, Rollouts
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
            before = self.algorithm.gradient_steps
            self._record(self.algorithm.learn(rollout, reward, discount, self.steps))
            self._teach(rollout, minibatches=self.algorithm.gradient_steps - before)

    def _teach(self, rollout: Rollout, minibatches: int) -> None:
        """Reward models take as many steps as the policy did, on rows that are all real."""
        size = min(self.settings.hyperparameters.batch_size, rollout.least_size)
        batches = (self.random.choice(rollout.numbers, size) for _ in range(minibatches))
        self._record(self.teachers.update_models(batches, self.steps))
        self._record(self.teachers.clone(self.steps))
