"""Gymnasium tasks that misbehave on cue, or whose values are known."""

import itertools
import signal

import gymnasium
import numpy as np


class Probe(gymnasium.Env):
    """Five steps to an episode, each paying the parameter `pay`. `event` happens at step `at`."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, event=None, at=None):
        self.event, self.at, self.steps = event, at, 0

    def reset(self, *, seed=None, options=None):
        self.pay, self.age = (options or {}).get("pay", 1), 0
        return np.float32([0]), {}

    def step(self, action):
        self.steps, self.age = self.steps + 1, self.age + 1
        event = self.event if self.steps == self.at else ""
        if event.startswith("SIG"):
            signal.raise_signal(getattr(signal, event))
        if event == "crash":
            raise ZeroDivisionError
        observation = np.float32([np.nan if event == "observation" else self.age])
        reward = {"reward": np.inf, "huge reward": 1e30}.get(event, self.pay)
        return observation, reward, self.age == 5, False, {}


class TimeLimit(Probe):
    """One step to an episode, from states 0, 0 and 1 in turn, and always to state 1.

    From 1 it pays 1 and truly ends. From 0 it pays nothing and is cut off.
    """

    def __init__(self):
        self.starts = itertools.cycle([0, 0, 1])

    def reset(self, *, seed=None, options=None):
        self.state = next(self.starts)
        return np.float32([self.state]), {}

    def step(self, action):
        return np.float32([1]), self.state, self.state == 1, self.state == 0, {}


gymnasium.register("Probe-v0", Probe)
gymnasium.register("TimeLimit-v0", TimeLimit)
