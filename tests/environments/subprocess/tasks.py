"""Environments that a worker can import: one that misbehaves when told to, and random games."""

import os
import subprocess
import sys
import time

import gymnasium
import numpy as np

FAULTS = {1: "raise", 2: "exit", 3: "hang"}


class FailingOnce(gymnasium.Env):
    """Observes a random number, its parameter, its process and whether that has torch."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gymnasium.spaces.Discrete(4)

    def __init__(self, fail_in=None, closed=None):
        self.fail_in, self.closed = fail_in, closed
        self.misbehave(fail_in == "start")

    def misbehave(self, action):
        if FAULTS.get(action) == "raise":
            raise RuntimeError("the gears jammed")
        if FAULTS.get(action) == "exit":
            os._exit(7)
        if FAULTS.get(action) == "hang":
            time.sleep(600)

    def observe(self):
        return np.float32(
            [self.np_random.random(), self.level, os.getpid(), "torch" in sys.modules]
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.misbehave(self.fail_in == "reset")
        self.level = (options or {}).get("level", 0)
        return self.observe(), {}

    def step(self, action):
        self.misbehave(int(action))
        return self.observe(), 1, False, False, {}

    def close(self):
        if self.closed:
            with open(self.closed, "a") as file:  # noqa: PTH123
                file.write("closed\n")


class Simulated(FailingOnce):
    """Starts another program when it is reset, as a simulator's wrapper does."""

    def reset(self, *, seed=None, options=None):
        self.program = subprocess.Popen([sys.executable, "-Sc", "import time; time.sleep(60)"])
        return super().reset(seed=seed, options={"level": self.program.pid})


def env(turns):
    from tests.environments.pettingzoo.worlds import Parallel, TurnBased

    return TurnBased() if turns else Parallel()


gymnasium.register("FailingOnce-v0", FailingOnce)
gymnasium.register("Simulated-v0", Simulated)
