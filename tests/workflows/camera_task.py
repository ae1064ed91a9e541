"""A task that can be learned from its pixels alone."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Spot(gymnasium.Env):
    """A bright spot lies somewhere in a noisy picture. Naming its side each time earns 1 in all."""

    def __init__(self, side=42, choices=2, is_continuous=False, is_hidden=False):
        self.observation_space = Box(0, 255, (side, side + 2, 3), np.uint8)
        self.action_space = Box(-1, 1) if is_continuous else Discrete(choices)
        self._side, self._is_hidden = side, is_hidden

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._picture(), {}

    def step(self, action):
        reward = 0.25 if (np.sum(action) > 0) == self._is_right else -0.25
        self._steps += 1
        return self._picture(), reward, self._steps == 4, False, {}

    def _picture(self):
        random, half = self.np_random, self._side // 2
        self._is_right = random.random() < 0.5
        picture = random.integers(100, size=self.observation_space.shape, dtype=np.uint8)
        top, left = random.integers(self._side - 6), random.integers(half - 6)
        left += half * self._is_right
        if not self._is_hidden:
            picture[top : top + 6, left : left + 6] = 255
        return picture


gymnasium.register("Spot-v0", Spot)
SPOT = f"gym:{__name__}:Spot-v0"
