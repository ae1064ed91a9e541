"""PPO's decoupled objective (Hilton et al. 2021), for steps that an older policy took.

Actors that play on during an update lag behind the learner. Clipping around the policy that acted
would then hold learning back. So updates stay near the present policy instead, and importance
weights make up for the difference between the two.
"""

import math

import numpy as np
import torch
from torch import Tensor

from rltrain.capture.captured import Captured
from rltrain.experience.ring import Rows
from rltrain.experience.rollouts import Rollout
from rltrain.networks.policy import GaussianPolicy
from rltrain.specs import Array

LARGEST_WEIGHT = 2.0


class LagCorrection:
    def __init__(self, policy: GaussianPolicy, batch_size: int, *, joint_ratio: bool) -> None:
        self._policy, self._batch_size, self._joint_ratio = policy, batch_size, joint_ratio
        self._log_prob = Captured(self.log_prob, policy.device)

    def __call__(self, rollout: Rollout) -> tuple[Array, Array]:
        """The present policy's log-probability of each step, and the step's importance weight.

        Both are [N, dimensions and branches]. With a joint ratio, the weights are [N, 1].
        """
        acted = rollout.log_prob
        present = np.empty_like(acted)
        for positions, valid in rollout.in_order(self._batch_size):
            log_prob = self._log_prob(rollout.gather(positions)).numpy(force=True)
            present[positions[valid > 0]] = log_prob[valid > 0]
        log_weight = present - acted
        if self._joint_ratio:
            log_weight = log_weight.sum(-1, keepdims=True)
        return present, np.exp(np.minimum(log_weight, math.log(LARGEST_WEIGHT)))

    @torch.no_grad()
    def log_prob(self, rows: Rows[Tensor]) -> Tensor:  # [T, B, dimensions and branches]
        policy = self._policy
        features, _ = policy.body(policy.preprocess(rows.observations), rows.memory[0])
        return policy.distribution(features, rows.mask).log_prob(rows.sample, rows.discrete)
