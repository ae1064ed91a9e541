"""A task whose picture is one shade of grey, which tells the step of its episode."""

import gymnasium
import numpy as np


class GreyFrames(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = gymnasium.spaces.Box(0, 3, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, render_mode=None, rate=10, fault=None):
        if render_mode and fault == "mode":
            raise KeyError(render_mode)
        self.render_mode, self.fault = render_mode, fault
        self.metadata = {
            "render_modes": [] if fault == "unlisted" else ["rgb_array"],
            "render_fps": rate,
        }
        self.picture = np.zeros((21, 31, 3), np.uint8)  # odd sides, and drawn over each time

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps]), self.np_random.random(), self.steps == 3, False, {}

    def render(self):
        if self.fault == "import":
            raise gymnasium.error.DependencyNotInstalled("install pygame") from ImportError()
        if self.fault == "late" and self.steps == 2:
            raise ZeroDivisionError
        self.picture[:] = 60 * self.steps
        return None if self.fault == "blank" else self.picture


gymnasium.register("GreyFrames-v0", GreyFrames)
gymnasium.register("Dark-v0", lambda: GreyFrames())
