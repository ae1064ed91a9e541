"""What every reward signal is, and the environment's own."""

import numpy as np
from torch import nn

from rltrain.config.behavior import RewardSignalSettings
from rltrain.experience.ring import Rows
from rltrain.specs import Array


class RewardSignal(nn.Module):
    """Scores transitions. As it stands, by the agent's own reward plus its group's."""

    stops_at_endings = True  # otherwise even a true ending is bootstrapped from

    def __init__(self, settings: RewardSignalSettings) -> None:
        super().__init__()
        self.gamma, self.strength = np.float32(settings.gamma), settings.strength

    def reward(self, rows: Rows[Array], following: Rows[Array]) -> Array:  # [T, B]
        return self.strength * (rows.reward + rows.group_reward)

    def discount(self, following: Rows[Array]) -> Array:  # [T, B]
        return self.gamma * ~(following.terminal & self.stops_at_endings)
