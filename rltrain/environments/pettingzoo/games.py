"""One copy of a PettingZoo environment, as an endless run of decisions and endings."""

import inspect
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from rltrain.environments.camera import Camera
from rltrain.environments.parameter_draws import ParameterDraws
from rltrain.environments.spaces.layers import method_of
from rltrain.environments.spaces.mask_sources import MASK_METHOD
from rltrain.environments.spaces.step_results import (
    read_by_agent,
    read_flag,
    read_info,
    read_reward,
    snapshot,
)


class BrokenRule(Exception):
    """The environment does something that PettingZoo's interface forbids."""


class Turn(NamedTuple):
    """An agent, and the five values that PettingZoo's `last` gives for it."""

    agent: Hashable
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]

    @classmethod
    def read(
        cls,
        agent: Hashable,
        observation: Any,
        reward: Any,
        terminated: Any,
        truncated: Any,
        info: Any,
    ) -> "Turn":
        """Check and copy the environment's values, since it may overwrite them later."""
        flags = read_flag("terminated", terminated), read_flag("truncated", truncated)
        return cls(agent, snapshot(observation), read_reward(reward), *flags, read_info(info))

    @property
    def is_last(self) -> bool:
        return self.terminated or self.truncated


class Game(ABC):
    """Plays one environment, game after game. Subclasses know PettingZoo's two interfaces."""

    def __init__(self, env: Any, seed: int, parameters: ParameterDraws, limit: int | None) -> None:
        self.env, self.parameters = env, parameters
        self._unused_seed: int | None = seed
        self._limit = limit  # of any one agent's decisions in a game
        self._possible = set(env.possible_agents)
        method = method_of(env, MASK_METHOD)
        self._mask_method: Any = method
        self._mask_method_takes_agent = bool(method and inspect.signature(method).parameters)

    def call_mask_method(self, agent: Hashable) -> Any:
        """`action_masks` takes the agent, gives a dict by agent, or is about the one to move."""
        if self._mask_method_takes_agent:
            return self._mask_method(agent)
        masks = self._mask_method()
        is_by_agent = isinstance(masks, Mapping) and masks.keys() <= self._possible
        return masks.get(agent) if is_by_agent else masks

    def film(self, owner: str) -> Camera:
        self.env = camera = Camera(self.env, owner)
        return camera

    def start(self) -> list[Turn]:
        self._decisions: Counter[Hashable] = Counter()
        self._playing: dict[Hashable, Any] = {}  # the latest observation of each
        self._deferred_rewards: dict[Hashable, float] = {}
        seed, self._unused_seed = self._unused_seed, None
        _, asking = self._sort(self._reset(seed, self.parameters.draw() or None))
        if not asking:
            raise BrokenRule("No agent is left to act after `reset`.")
        return list(map(self._ask, asking))

    def step(self, actions: Mapping[Hashable, Any]) -> list[Turn]:
        """Step, and return endings, then decisions. When a game ends, the next starts at once."""
        endings, asking = self._sort(self._step(actions))
        if any(self._decisions[turn.agent] == self._limit for turn in asking):
            cut, asking = self._sort(
                turn._replace(truncated=True) for turn in self._all_turns(asking)
            )
            endings += cut
        if asking:
            return endings + list(map(self._ask, asking))
        if self._playing:
            raise BrokenRule(
                f"{next(iter(self._playing))!r} was taken out of `agents` before its last turn, "
                "so its last reward is lost. Mark it in `terminations`, and let "
                "`_was_dead_step` remove it."
            )
        return endings + self.start()

    def _sort(self, turns: Iterable[Turn]) -> tuple[list[Turn], list[Turn]]:
        """The endings of the agents that have played, and the requests for a decision."""
        endings, asking = [], []
        for turn in turns:
            if not turn.is_last:
                asking.append(turn)
            elif turn.agent in self._playing:
                latest = self._playing.pop(turn.agent)
                last = latest if turn.observation is None else turn.observation
                reward = turn.reward + self._deferred_rewards.pop(turn.agent, 0)
                endings.append(turn._replace(observation=last, reward=reward))
        return endings, asking

    def _ask(self, turn: Turn) -> Turn:
        agent = turn.agent
        if agent not in self._possible:
            raise BrokenRule(f"{agent!r} is not in `possible_agents`. List every agent there.")
        if turn.observation is None:
            raise BrokenRule(
                f"{agent!r} is in `agents` and has not ended, but got no observation. Give it one, "
                "or mark it in `terminations` and take it out of `agents`."
            )
        reward = turn.reward + self._deferred_rewards.pop(agent, 0)
        if agent not in self._playing:  # a first decision carries no reward, so the next turn does
            self._deferred_rewards[agent], reward = reward, 0
        self._playing[agent] = turn.observation
        self._decisions[agent] += 1
        return turn._replace(reward=reward)

    @abstractmethod
    def _reset(self, seed: int | None, options: dict[str, float] | None) -> Iterator[Turn]: ...

    @abstractmethod
    def _step(self, actions: Mapping[Hashable, Any]) -> Iterator[Turn]: ...

    @abstractmethod
    def _all_turns(self, asking: list[Turn]) -> Iterable[Turn]:
        """The current turn of every living agent, given the turns that want a decision."""


class ParallelGame(Game):
    """A `ParallelEnv`, in which all agents act at once."""

    def _reset(self, seed: int | None, options: dict[str, float] | None) -> Iterator[Turn]:
        observations, infos = self.env.reset(seed=seed, options=options)
        read_by_agent("The first of the two results of `reset`", observations)
        read_by_agent("The second of the two results of `reset`", infos)
        for agent in self.env.agents:
            yield Turn.read(agent, observations.get(agent), 0, False, False, infos.get(agent))

    def _step(self, actions: Mapping[Hashable, Any]) -> Iterator[Turn]:
        # The environment gets a dict of its own, since it may take entries out.
        observations, rewards, terminations, truncations, infos = self.env.step(dict(actions))
        read_by_agent("`observations`", observations)
        read_by_agent("`rewards`", rewards)
        read_by_agent("`terminations`", terminations)
        read_by_agent("`truncations`", truncations)
        read_by_agent("`infos`", infos)
        present = dict.fromkeys(self.env.agents)
        for agent in {**actions, **present}:
            observation, reward = observations.get(agent), rewards.get(agent, 0)
            if observation is None and agent not in actions:  # it has ended, and is still listed
                continue
            flags = terminations.get(agent, False), truncations.get(agent, False)
            turn = Turn.read(agent, observation, reward, *flags, infos.get(agent))
            yield turn if turn.is_last or agent in present else turn._replace(terminated=True)

    def _all_turns(self, asking: list[Turn]) -> Iterable[Turn]:
        return asking


class TurnBasedGame(Game):
    """An `AECEnv`, in which one agent acts at a time."""

    def _reset(self, seed: int | None, options: dict[str, float] | None) -> Iterator[Turn]:
        self.env.reset(seed=seed, options=options)
        return self._until_a_decision()

    def _step(self, actions: Mapping[Hashable, Any]) -> Iterator[Turn]:
        self.env.step(*actions.values())
        return self._until_a_decision()

    def _until_a_decision(self) -> Iterator[Turn]:
        env = self.env
        while env.agents:
            agent = env.agent_selection
            yield (turn := Turn.read(agent, *env.last()))
            if not turn.is_last:
                return
            env.step(None)
            if agent in env.agents and (env.terminations[agent] or env.truncations[agent]):
                raise BrokenRule(
                    f"{agent!r} is still in `agents` after its last turn. "
                    "Call `_was_dead_step` for it in `step`."
                )

    def _all_turns(self, asking: list[Turn]) -> Iterable[Turn]:
        env = self.env
        for agent in env.agents:
            reward = env._cumulative_rewards[agent]  # `last` tells only the selected agent's
            yield Turn.read(agent, env.observe(agent), reward, env.terminations[agent], False, {})
