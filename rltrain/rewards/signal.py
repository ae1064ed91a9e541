"""The base class of reward signals, which is also the extrinsic signal."""

import numpy as np
from torch import nn

from rltrain.config.reward_signals import RewardSignalSettings
from rltrain.experience.ring import Rows
from rltrain.specs import Array


class RewardSignal(nn.Module):
    """Gives each transition a reward and a discount.

    This class is the extrinsic signal: the agent's own reward plus its group's.
    """

    stops_at_endings = True  # if false, values are bootstrapped even after a terminal step

    def __init__(self, settings: RewardSignalSettings) -> None:
        super().__init__()
        self.gamma, self.strength = np.float32(settings.gamma), settings.strength

    def reward(self, rows: Rows[Array], following: Rows[Array]) -> Array:  # [T, B]
        return self.strength * (rows.reward + rows.group_reward)

    def discount(self, following: Rows[Array]) -> Array:  # [T, B]
        return self.gamma * ~(following.terminal & self.stops_at_endings)
