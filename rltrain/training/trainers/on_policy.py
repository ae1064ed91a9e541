"""Training on rollouts, each used once."""

import numpy as np

from rltrain.algorithms.base import OnPolicyAlgorithm
from rltrain.experience.ring import SavedReplay
from rltrain.experience.rollouts import NStepRollouts, Rollout, Rollouts
from rltrain.specs import Array
from rltrain.training.trainers.base import Trainer


class OnPolicyTrainer(Trainer):
    """Hands the algorithm a rollout whenever closed trajectories hold over `buffer_size` steps."""

    algorithm: OnPolicyAlgorithm
    keeps_open_trajectories = True  # from one update to the next

    def __init__(
        self, name: str, algorithm: OnPolicyAlgorithm, max_episode_steps: int | None
    ) -> None:
        super().__init__(name, algorithm, max_episode_steps)
        self.rollouts = self._rollouts(self.settings.time_horizon, self.sequence_length)

    def _rollouts(self, horizon: int, length: int) -> Rollouts:
        return Rollouts(self.ring, self.settings.hyperparameters.buffer_size, horizon, length)

    def _update(self) -> None:
        if rollout := self.rollouts.take_if_full():
            scored = [self.auxiliary.rewards(*chunk) for chunk in rollout.transitions()]
            reward, discount = (np.concatenate(part, 1)[0] for part in zip(*scored, strict=True))
            before = self.algorithm.gradient_steps
            with self.algorithm.training_mode():
                self._record(self.algorithm.learn(rollout, reward, discount, self.steps))
            self._update_auxiliary_on(rollout, minibatches=self.algorithm.gradient_steps - before)

    def _update_auxiliary_on(self, rollout: Rollout, minibatches: int) -> None:
        """Update the reward models as often as the policy, on rows without padding."""
        size = min(self.settings.hyperparameters.batch_size, rollout.min_rollout_size)
        batches = (self.random.choice(rollout.numbers, size) for _ in range(minibatches))
        self._update_auxiliary(batches)

    def load_replay(self, replay: SavedReplay) -> None:
        super().load_replay(replay)
        self.rollouts.load(replay)

    def _replay_state(self) -> dict[str, Array]:
        return super()._replay_state() | self.rollouts.state()

    def _empty_buffer(self) -> None:
        super()._empty_buffer()
        self.rollouts = self._rollouts(self.settings.time_horizon, self.sequence_length)


class NStepTrainer(OnPolicyTrainer):
    """Cuts all trajectories at every update, so that no step of an earlier policy is left over.

    This serves an algorithm that has no probability ratio to correct for such steps.
    """

    keeps_open_trajectories = False

    def _rollouts(self, horizon: int, length: int) -> Rollouts:
        return NStepRollouts(self.ring, self.settings.hyperparameters.batch_size, horizon, length)
