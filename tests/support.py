"""Small behaviours, and a crowd of agents that keeps its own plain account of what it was told."""

from dataclasses import dataclass, field

import numpy as np
import torch

from rltrain.algorithms.build import build_algorithm
from rltrain.config.loading import behavior_from_plain
from rltrain.experience.ring import Ring
from rltrain.specs import (
    ActionSpec,
    BehaviorSpec,
    Decisions,
    Endings,
    ObservationSpec,
    Steps,
    copy_of,
    identify,
)
from rltrain.training.actor import Actor

VECTOR = ObservationSpec("vector", (3,))
GOAL = ObservationSpec("goal", (2,), is_goal=True)
ENTITIES = ObservationSpec("entities", (4, 2))
IMAGE = ObservationSpec("image", (1, 20, 20), "uint8")


def spec_of(*sensors, continuous=2, branches=(3, 2)):
    return BehaviorSpec(sensors or (VECTOR,), ActionSpec(continuous, branches))


def algorithm_for(spec, seed=1, **settings):
    """A small learner, with these behaviour settings."""
    settings["network_settings"] = {"hidden_units": 8} | settings.get("network_settings", {})
    return build_algorithm("Test", spec, behavior_from_plain(settings), seed, torch.device("cpu"))


def shake(module, seed=0, scale=0.3):
    """Change every weight in place."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in module.parameters():
            weight += scale * torch.randn(weight.shape, generator=generator)


def random_observations(spec, random):
    """One agent's. The entity lists have some padding."""
    observations = []
    for sensor in spec.observations:
        if sensor.dtype == "uint8":
            observations.append(random.integers(256, size=sensor.shape, dtype=np.uint8))
        else:
            observations.append(random.standard_normal(sensor.shape, np.float32))
        if len(sensor.shape) == 2:
            observations[-1][random.integers(sensor.shape[0] + 1) :] = 0
    return observations


def keys_of(observations):
    """What identifies each row of a batch: the bytes of its first observation."""
    return [row.tobytes() for row in observations[0]]


@dataclass
class Moment:
    """One observation of one agent. If the agent decided there, also what came of that."""

    observations: list
    mask: np.ndarray
    continuous: np.ndarray = None
    discrete: np.ndarray = None
    reward: float = None
    group_reward: float = None

    @property
    def key(self):
        return self.observations[0].tobytes()


@dataclass
class Episode:
    moments: list = field(default_factory=list)
    end: str = None  # or "ended", "interrupted", "abandoned"


class Crowd:
    """Reports whatever it is told to, or at random, to an actor that has a ring."""

    def __init__(self, policy, capacity, seed=0):
        self.spec, self.random = policy.spec, np.random.default_rng(seed)
        self.ring = Ring(
            self.spec,
            capacity,
            memory=policy.body.memory_size,
            critic_memory=policy.memory_size,
            sample=policy.sample_size,
            policy_info=policy.info_size,
        )
        self.scores = []  # the actor's reports
        self.actor = Actor(policy, np.random.default_rng(seed), self.scores.append, self.ring)
        self.episodes, self.playing = [], {}
        self._silences = {}

    def step(self, deciding=(), ended=(), interrupted=()):
        endings, decisions = Endings.empty(self.spec), Decisions.empty(self.spec)
        if ending := [*ended, *interrupted]:
            columns, _ = self._report(ending)
            endings = Endings(*columns, np.arange(len(ending)) >= len(ended))
        for agent in self.playing.keys() & ending:
            self.playing.pop(agent).end = "ended" if agent in ended else "interrupted"
        moments = []
        if deciding:
            columns, moments = self._report(deciding)
            decisions = Decisions(*columns, np.array([moment.mask for moment in moments]))
        actions = self.actor.step(Steps("Test", 0, endings, decisions))
        for agent, moment, *action in zip(deciding, moments, *actions, strict=True):
            moment.continuous, moment.discrete = map(np.copy, action)
            if agent not in self.playing:
                self.playing[agent] = Episode([moment])
                self.episodes.append(self.playing[agent])
        return actions

    def abandon(self, copy):
        self.actor.abandon([copy])
        for agent in [agent for agent in self.playing if copy_of(agent) == copy]:
            self.playing.pop(agent).end = "abandoned"

    def wander(self, agents, longest_silence=2):
        """One random step of up to `agents` ids in two copies. They come, go and are reused."""
        random = self.random
        if random.random() < 0.04:
            self.abandon(int(random.integers(2)))
        deciding, ended, interrupted = [], [], []
        for number in random.permutation(agents).tolist():
            agent = int(identify(number % 2, number // 2 - 1))
            if self._silences.get(agent):
                self._silences[agent] -= 1
                continue
            self._silences[agent] = random.choice([0, 1, longest_silence], p=[0.6, 0.3, 0.1])
            if leaves := random.random() < 0.2:  # perhaps without ever having decided
                (ended if random.random() < 0.5 else interrupted).append(agent)
            if not leaves or random.random() < 0.5:
                deciding.append(agent)
        return self.step(deciding, ended, interrupted)

    def _report(self, agents):
        reward, group_reward = self.random.standard_normal((2, len(agents)), np.float32)
        moments = [
            Moment(random_observations(self.spec, self.random), self._mask()) for _ in agents
        ]
        for agent, moment, *paid in zip(agents, moments, reward, group_reward, strict=True):
            if agent in self.playing:
                earlier = self.playing[agent].moments
                earlier[-1].reward, earlier[-1].group_reward = paid
                earlier.append(moment)
        sensors = zip(*(moment.observations for moment in moments), strict=True)
        observations, groups = tuple(map(np.array, sensors)), np.zeros(len(agents), np.int64)
        return (np.array(agents, np.int64), observations, reward, groups, group_reward), moments

    def _mask(self):
        mask = []
        for size in self.spec.actions.branches:
            certain = self.random.integers(size)
            mask += [choice == certain or self.random.random() < 0.6 for choice in range(size)]
        return np.array(mask, bool)

    def stored(self):
        """The moments that a ring should have taken in, by key, each with its episode and age."""
        return {
            moment.key: (episode, age)
            for episode in self.episodes
            if len(episode.moments) > 1
            for age, moment in enumerate(episode.moments if episode.end else episode.moments[:-1])
        }

    def trajectories(self, horizon):
        """Each closed one, as its episode and the range of its decisions there."""
        for episode in self.episodes:
            decided = len(episode.moments) - 1
            for start in range(0, decided, horizon):
                if episode.end or start + horizon <= decided:
                    yield episode, range(start, min(start + horizon, decided))
