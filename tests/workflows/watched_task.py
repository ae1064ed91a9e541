"""A task that lets a test act in the middle of its play."""

from typing import ClassVar

import gymnasium
import numpy as np


class Watched(gymnasium.Env):
    """Four steps to an episode. `on_step` is called with the task, which keeps what it was told."""

    metadata: ClassVar = {"render_modes": ["rgb_array", "human"], "render_fps": 1000}
    observation_space = gymnasium.spaces.Box(0, 4, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    on_step = staticmethod(lambda task: None)

    def __init__(self, render_mode=None):
        self.render_mode, self.steps = render_mode, 0

    def reset(self, *, seed=None, options=None):
        self.options, self.age = options, 0
        return np.float32([0]), {}

    def step(self, action):
        self.seen, self.action = np.float32([self.age]), action
        self.steps, self.age = self.steps + 1, self.age + 1
        self.on_step(self)
        return np.float32([self.age]), float(action[0]), self.age == 4, False, {}


gymnasium.register("Watched-v0", Watched)
WATCHED = f"gym:{__name__}:Watched-v0"
