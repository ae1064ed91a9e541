"""An environment that misbehaves once, in whichever process first reaches a step."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np

PRIZES = {}  # that each copy in this process was given


class FailingOnce(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault=None, marker=None, always=False, at=100, directory=None):
        if directory:
            os.chdir(directory)
        self.at = at
        self.fault, self.marker, self.always, self.steps = fault, marker, always, 0

    def reset(self, *, seed=None, options=None):
        self.age, self.prize = 0, (options or {}).get("prize", 1.0)
        PRIZES.setdefault(id(self), []).append(self.prize)
        if self.fault == "never start":
            time.sleep(600)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age, self.steps = self.age + 1, self.steps + 1
        if self.fault and self.steps == self.at and (self.always or not Path(self.marker).exists()):
            Path(self.marker).touch()
            if self.fault == "exit":
                os._exit(3)
            if self.fault == "quit":
                raise SystemExit(0)
            if self.fault == "hang":
                time.sleep(600)
            raise ValueError("the failing step")
        return np.float32([self.age]), self.prize * (self.age == 4), self.age == 4, False, {}


gymnasium.register("FailingOnceActor-v0", FailingOnce)
