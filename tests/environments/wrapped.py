"""A small task, with wrappers, vectors and networks, for configs to name."""

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn

from rltrain.environments.builtin.environment import BuiltinEnvironment

NAME = __name__


class Counting(gymnasium.Env):
    """Observes its episode and its age in it. Episodes last 2 or 3 steps, and some are cut off."""

    observation_space = Dict(clock=Box(0, 1000, (2,)), side=Discrete(2))
    action_space = Box(np.float32([-1, 2]), np.float32([5, 3]))

    def __init__(self):
        self.episode = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.age, self.length = self.episode + 1, 0, self.np_random.integers(2, 4)
        return self.observe(), {}

    def observe(self):
        return {"clock": np.float32([self.episode, self.age]), "side": self.age % 2}

    def step(self, action):
        assert self.action_space.contains(action)
        self.age += 1
        over, info = self.age == self.length, {"age": self.age, "name": "text"}
        if over:
            info |= {"is_success": self.episode % 4 == 0, "nested": {"episode": self.episode}}
        return self.observe(), float(action.sum()), over and self.age == 2, self.age == 3, info


class Film(gymnasium.Env):
    """Shows noise, for episodes of random length."""

    observation_space, action_space = Box(0, 255, (6, 6), np.uint8), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        frame = self.np_random.integers(256, size=(6, 6), dtype=np.uint8)
        return frame, 5.0, self.np_random.random() < 0.15, False, {}


class Bonus(gymnasium.RewardWrapper):
    def __init__(self, env, amount):
        super().__init__(env)
        self.amount = amount

    def reward(self, reward):
        return 0 * reward + 1 / (1 / self.amount)


def clipping(env):
    env.learns_from_clipped_rewards = True
    return env


def vector(mode, count=3):
    return gymnasium.vector.SyncVectorEnv([Counting] * count, autoreset_mode=mode)


def own():
    return BuiltinEnvironment("simple", {}, copies=range(1), seed=1)


class Mixer(nn.Module):
    def __init__(self, inputs, width=6):
        super().__init__()
        self.first, self.norm = nn.Linear(int(np.prod(inputs)), width), nn.LayerNorm(width)
        self.rest = nn.Sequential(nn.GELU(), nn.Linear(width, width, bias=False))
        self.gain = nn.Parameter(torch.rand(width))

    def forward(self, x):
        x = self.norm(self.first(x.view(x.size(0), -1)))
        return torch.cat([x + self.gain * self.rest(x), 1 - torch.tanh(x[:, 1:3])], 1)


def convolutions(shape):
    layers = nn.Conv2d(shape[0], 2, 3, padding=1, bias=False), nn.BatchNorm2d(2), nn.MaxPool2d(4)
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(), nn.LazyLinear(5), nn.Sigmoid())


def unexportable(inputs):
    return nn.Sequential(nn.Linear(inputs, 4), nn.Hardshrink())


def wrong_size(inputs):
    return nn.Linear(inputs + 1, 4)


def unflattened(inputs):
    return nn.Unflatten(1, (1, inputs))


def pooled(shape):
    return nn.Sequential(nn.Conv2d(shape[0], 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
