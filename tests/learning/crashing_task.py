"""CartPole, which kills the first process to find the file `crash` in the midst of training."""

import os
from contextlib import suppress
from pathlib import Path

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class Crashing(CartPoleEnv):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 100:
            with suppress(FileNotFoundError):
                Path("crash").unlink()
                os._exit(13)
        return super().step(action)


gymnasium.register("Crashing-v1", Crashing, max_episode_steps=500)
