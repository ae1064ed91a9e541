"""Training on none but the latest policy's decisions."""

from rltrain.experience.fresh import FreshRollouts
from rltrain.experience.rollouts import Rollouts
from rltrain.training.on_policy import OnPolicyTrainer


class FreshTrainer(OnPolicyTrainer):
    """For an algorithm that has no ratio to correct for the steps of an earlier policy."""

    def _rollouts(self, horizon: int, length: int) -> Rollouts:
        return FreshRollouts(self.ring, self.settings.hyperparameters.batch_size, horizon, length)
