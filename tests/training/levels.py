"""Environments that pay only in episodes that began with the parameter `level` at 0."""

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete


class Levels(gymnasium.Env):
    observation_space = action_space = Discrete(2)

    def __init__(self, longest=8):
        self.longest = longest

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.left = (
            options["level"],
            self.np_random.integers(self.longest) + 1,
        )
        return 0, {}

    def step(self, action):
        self.left -= 1
        return 0, float(self.left == 0 and self.level == 0), self.left == 0, False, {}


class LateJoiner:
    """`player_1` joins each game at its third step. `pay` holds the two players' last rewards."""

    possible_agents = ("player_0", "player_1")

    def __init__(self, pay=(1, 1), early_pay=0):
        self.pay, self.early_pay = pay, early_pay

    def observation_space(self, agent):
        return Discrete(2)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.level, self.age, self.agents = (options or {}).get("level", 0), 0, ["player_0"]
        self.length = self.random.integers(4, 7)
        return {"player_0": 0}, {}

    def step(self, actions):
        self.age += 1
        everyone = list(self.possible_agents[: 1 + (self.age >= 3)])
        over = self.age == self.length
        self.agents = [] if over else everyone
        rewards = {"player_0": self.early_pay}
        if over:
            pay = self.random.permutation(self.pay) * (self.level == 0)
            rewards = dict(zip(everyone, pay, strict=True))
        return dict.fromkeys(everyone, 0), rewards, dict.fromkeys(everyone, over), {}, {}

    def close(self):
        pass


parallel_env = LateJoiner
gymnasium.register("Levels-v0", Levels)
