"""Games for two, in which the result of any pair of policies can be worked out by hand."""

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv

# What the first player earns with rock, paper and scissors (rows) against the same (columns).
PAYOFFS = np.array([[0, -0.25, 1], [0.25, 0, -0.5], [-1, 0.5, 0]])
BEST_MIX = np.array([2, 4, 1]) / 7


def exploitability(mix):
    """What the best answer earns against this mix. Against `BEST_MIX` it is 0."""
    return (PAYOFFS @ mix).max()


class RockPaperScissors(ParallelEnv):
    """One throw each, in which some wins pay more than others."""

    def __init__(self):
        self.metadata, self.possible_agents = {}, ["player_0", "player_1"]

    def observation_space(self, agent):
        return gym.spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return gym.spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self._each(np.ones(1, np.float32)), self._each({})

    def step(self, actions):
        payoff, self.agents = PAYOFFS[actions["player_0"], actions["player_1"]], []
        rewards = {"player_0": payoff, "player_1": -payoff}
        seen = self._each(np.ones(1, np.float32))
        return seen, rewards, self._each(True), self._each(False), self._each({})

    def _each(self, value):
        return dict.fromkeys(self.possible_agents, value)


def rock(observation):
    return 0
