"""A user's environment and network, which some of the stored runs name."""

import gymnasium as gym
import numpy as np
from torch import nn


class Screen(gym.Env):
    """A grey screen whose brightness the action raises or lowers."""

    observation_space = gym.spaces.Box(0, 255, (5, 5), np.uint8)
    action_space = gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.age = int(self.np_random.integers(100, 150)), 0
        return np.full((5, 5), self.level, np.uint8), {}

    def step(self, action):
        self.level, self.age = self.level + 20 * int(action) - 10, self.age + 1
        return np.full((5, 5), self.level, np.uint8), self.level / 255, self.age == 7, False, {}


class Block(nn.Sequential):
    def __init__(self, inputs, width):
        super().__init__(nn.Linear(inputs, width), nn.LayerNorm(width), nn.GELU())
