"""Random PettingZoo games in which agents join, leave and are paid at any time.

What happens depends on the seed and on every action. All observations share their memory with the
world, so one that is not copied in time goes wrong.
"""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import AECEnv, ParallelEnv

NAMES = ("red_0", "blue_0", "red_1", "blue_1")


class World:
    def __init__(self, names=NAMES, mask_in="info", wide=(), keeps_the_dead=False):
        self.metadata = {}
        self.possible_agents, self.mask_in, self.wide = list(names), mask_in, wide
        self.keeps_the_dead = keeps_the_dead
        self.buffers = {agent: np.zeros(2, np.float32) for agent in names}

    def observation_space(self, agent):
        numbers = Box(-np.inf, np.inf, (2,))
        if self.mask_in == "info":
            return numbers
        return Dict(observation=numbers, action_mask=Box(0, 1, (3,), np.int8))

    def action_space(self, agent):
        return Discrete(4 if agent in self.wide else 3)

    def observe(self, agent):
        self.buffers[agent][:] = self.level + self.possible_agents.index(agent), self.bonus
        if self.mask_in == "info":
            return self.buffers[agent]
        return {"observation": self.buffers[agent], "action_mask": self.mask(agent)}

    def mask(self, agent):
        forbidden = (self.level + self.possible_agents.index(agent)) % 3
        return np.int8(np.arange(3) != forbidden) * (not self.terminations.get(agent, True))

    def begin(self, seed, options):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.level, self.bonus = int(self.random.integers(100)), (options or {}).get("bonus", 0)
        count = self.random.integers(1, len(self.possible_agents) + 1)
        self.agents = self.random.permutation(self.possible_agents)[:count].tolist()
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.rewards = dict.fromkeys(self.agents, 0)
        self.inform()

    def move_on(self, actions):
        assert all(self.mask(agent)[action] for agent, action in actions.items())
        self.level += sum(1 + (1 + self.possible_agents.index(a)) * actions[a] for a in actions)
        for agent in self.possible_agents:
            if agent not in self.agents and self.random.random() < 0.1:
                self.agents.append(agent)
                self.terminations[agent] = self.truncations[agent] = False
        time_is_up = self.random.random() < 0.05
        for agent in self.agents:
            self.rewards[agent] = int(self.random.integers(-9, 10)) + self.level % 2
            self.terminations[agent] |= self.random.random() < 0.12
            self.truncations[agent] |= self.random.random() < 0.04 or time_is_up
        self.inform()

    def inform(self):
        self.infos = {agent: {"action_mask": self.mask(agent)} for agent in self.agents}
        if self.mask_in != "info":
            self.infos = {agent: {} for agent in self.agents}


class Parallel(World, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.begin(seed, options)
        return {agent: self.observe(agent) for agent in self.agents}, self.infos

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        self.move_on(actions)
        observations = {agent: self.observe(agent) for agent in self.agents}
        self.agents = [a for a in self.agents if not (self.terminations[a] or self.truncations[a])]
        return observations, self.rewards, self.terminations, self.truncations, self.infos


class TurnBased(World, AECEnv):
    def reset(self, seed=None, options=None):
        self.begin(seed, options)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.agent_selection = self.agents[0]

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._skip_agent_selection = None
            self._was_dead_step(action)
            self.level += 3
            self.inform()
        else:
            self.move_on({agent: action})
            self._cumulative_rewards[agent] = 0
            for each, reward in self.rewards.items():
                self._cumulative_rewards[each] = self._cumulative_rewards.get(each, 0) + reward
        if self.agents:
            self.agent_selection = self.agents[self.random.integers(len(self.agents))]
            if not self.keeps_the_dead:
                self._deads_step_first()
