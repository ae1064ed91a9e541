"""Training on rollouts, each used once."""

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
        self.rollouts = self._rollouts(self.settings.time_horizon, self.sequence_length)

    def _rollouts(self, horizon: int, length: int) -> Rollouts:
        return Rollouts(self.ring, self.settings.hyperparameters.buffer_size, horizon, length)

    def _update(self) -> None:
        if rollout := self.rollouts.take_if_full():
            scored = [self.teachers.rewards(*chunk) for chunk in rollout.transitions()]
            reward, discount = (np.concatenate(part, 1)[0] for part in zip(*scored, strict=True))
            before = self.algorithm.gradient_steps
            self._record(self.algorithm.learn(rollout, reward, discount, self.steps))
            self._teach(rollout, minibatches=self.algorithm.gradient_steps - before)

    def _teach(self, rollout: Rollout, minibatches: int) -> None:
        """Reward models take as many steps as the policy did, on rows that are all real."""
        size = min(self.settings.hyperparameters.batch_size, rollout.least_size)
        batches = (self.random.choice(rollout.numbers, size) for _ in range(minibatches))
        self._update_teachers(batches)
