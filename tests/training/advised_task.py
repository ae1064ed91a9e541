"""A Gymnasium task with a switch for each thing that draws advice."""

import gymnasium
import numpy as np


class Advised(gymnasium.Env):
    """When well, it shows a cue and pays 1 for repeating it, five times an episode."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=5, scale=1, pay="match", continuous=False):
        if continuous:
            self.action_space = gymnasium.spaces.Box(-1, 1, (1,))
        self.length, self.scale, self.pay = length, scale, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.show(), {}

    def show(self):
        self.cue = self.np_random.integers(2)
        return np.float32([self.scale * (2 * self.cue - 1)])

    def step(self, action):
        self.age += 1
        over = self.age == self.length
        reward = float((np.sum(action) > 0) == self.cue)
        if self.pay == "nothing":
            reward = 0
        elif self.pay == "luck":
            reward = self.np_random.random()
        elif self.pay == "arrival":  # always 1 in all, but sooner is better
            reward = over = self.np_random.random() < 0.2
        elif self.pay in ("waiting", "winning"):  # the action 1 wins, at once
            won = bool(action)
            reward = 1.0 if won else 2.0 * (self.pay == "waiting")
            return self.show(), reward, won, over and not won, {"is_success": won}
        return self.show(), reward, over, False, {}


gymnasium.register("Advised-v0", Advised)
