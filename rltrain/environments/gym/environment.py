"""Copies of a Gymnasium environment, stepped in lockstep in this process."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rltrain.config.named_code import FAILURES
from rltrain.config.parameters import Sampler
from rltrain.config.settings import EnvSettings
from rltrain.environments.camera import Camera
from rltrain.environments.gym import registry
from rltrain.environments.interface import Environment, News
from rltrain.environments.parameter_draws import ParameterDraws
from rltrain.environments.spaces.conversion import DEFAULT_SETTINGS, Spaces
from rltrain.environments.spaces.infos import InfoReader
from rltrain.environments.spaces.layers import method_of
from rltrain.environments.spaces.mask_sources import MASK_METHOD, MaskSource
from rltrain.environments.spaces.step_results import (
    UnreadableResult,
    read_flag,
    read_info,
    read_reward,
    snapshot,
)
from rltrain.environments.spaces.task_facts import action_space_of, facts_of
from rltrain.environments.spaces.wrappers import Wrappers
from rltrain.environments.user_code import close_all
from rltrain.errors import RunError
from rltrain.seeds import derive_seed, seed_global_generators
from rltrain.specs import Actions, Array, Decisions, Endings, Steps, identify


def behavior_name(task: str) -> str:
    """The name of a task's only behaviour, which is to serve as a folder's."""
    return re.sub(r"[^\w-]", "_", task.rpartition(":")[2])


class GymEnvironment(Environment):
    """Each copy holds one agent, which starts anew in the step that ends its episode.

    `copies` are the numbers that these copies have in the whole run. Each is what `make` gives,
    and by default the task that is registered as `name`.
    """

    def __init__(
        self,
        name: str,
        keywords: Mapping[str, Any],
        *,
        copies: Sequence[int],
        seed: int,
        max_episode_steps: int | None = None,
        settings: EnvSettings = DEFAULT_SETTINGS,
        make: Callable[[], Any] | None = None,
    ) -> None:
        self._name = f"{'python' if make else 'gym'}:{name}"
        self._copies, self._wrappers = copies, Wrappers(settings.wrappers)
        self._info_reader = InfoReader()
        if not make:
            found = registry.find(name, self._name)
            needed = {k: v for k, v in self._wrappers.env_kwargs.items() if k in found.kwargs}
            name, keywords = found.id, needed | dict(keywords)
            make = partial(registry.make, found, keywords, max_episode_steps, self._name)
        self._envs: list[Any] = []
        try:
            for _ in copies:
                self._envs.append(make())
                self._envs[-1] = self._wrappers.around(self._envs[-1])
            first = self._envs[0]
            spaces = first.observation_space, action_space_of(first, settings)
            self._spaces = Spaces(*spaces, self._name, settings, facts_of(first, settings))
            self._masks = MaskSource(first, first.action_space, self._name, settings.action_masks)
        except BaseException:
            self.close()
            raise

        self._behavior = behavior_name(name)
        self._mask_methods: list[Any] = [method_of(env, MASK_METHOD) for env in self._envs]
        self._last_infos: list[dict[str, Any]] = [{} for _ in copies]  # of each open episode
        spec = self._spaces.spec
        self.specs = {self._behavior: spec}
        self._unused_seeds = {row: derive_seed(seed, copy) for row, copy in enumerate(copies)}
        self._parameters = [ParameterDraws(seed, copy) for copy in copies]

        # The parts of a step that never change.
        self._agents = identify(copies, 0)
        self._no_groups = np.zeros(len(copies), np.int64)
        self._no_rewards = np.zeros(len(copies), np.float32)
        self._all_allowed = np.ones((len(copies), spec.actions.mask_size), bool)
        self._no_endings = Endings.empty(spec)
        self._news = News(())

    def reset(self) -> None:
        if self._unused_seeds:
            seed_global_generators(self._unused_seeds[0])
        abandoned = self._copies if self._news.steps else ()
        raw, infos = zip(*map(self._start_episode, range(len(self._envs))), strict=True)
        decisions = self._decisions(self._spaces.observations(raw), self._no_rewards, raw, infos)
        self._news = News([Steps(self._behavior, 0, self._no_endings, decisions)], abandoned)

    def poll(self) -> News:
        return self._news

    def send(self, actions: Sequence[Actions]) -> None:
        moves = self._spaces.actions(actions[0])
        raw, earned, infos = [], [], []
        ended, interrupted = [], []
        try:
            for row, env in enumerate(self._envs):
                observation, reward, terminated, truncated, info = env.step(moves[row])
                raw.append(snapshot(observation))
                earned.append(read_reward(reward))
                infos.append(info := read_info(info))
                self._last_infos[row].update(info)
                if terminated is False and truncated is False:  # the usual case, kept quick
                    continue
                terminated = read_flag("terminated", terminated)
                if read_flag("truncated", truncated) or terminated:
                    ended.append(row)
                    interrupted.append(not terminated)
        except UnreadableResult as error:
            raise RunError(
                f"{self._name}, in `step` of copy {self._copies[row]}: {error}"
            ) from None
        except FAILURES as error:
            when = f"in `step` of copy {self._copies[row]}"
            raise self._wrappers.failure(self._name, when, error) from error

        observations, rewards = self._spaces.observations(raw), np.array(earned, np.float32)
        endings, statistics = self._no_endings, []
        if ended:
            rows = np.array(ended)
            endings = Endings(
                self._agents[rows],
                tuple([sensor.take(rows, 0) for sensor in observations]),
                rewards[rows],
                self._no_groups[rows],
                self._no_rewards[rows],
                np.array(interrupted),
            )
            for row, agent in zip(ended, endings.agent.tolist(), strict=True):
                statistics += self._info_reader.statistics(
                    self._last_infos[row], self._behavior, agent
                )
                raw[row], infos[row] = self._start_episode(row)
            firsts = self._spaces.observations([raw[row] for row in ended])
            for sensor, first in zip(observations, firsts, strict=True):
                sensor[rows] = first
            rewards[rows] = 0
        decisions = self._decisions(observations, rewards, raw, infos)
        self._news = News([Steps(self._behavior, 0, endings, decisions)], (), statistics)

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        for draws in self._parameters:
            draws.update(parameters)

    def film(self) -> Camera:
        self._envs[0] = camera = Camera(self._envs[0], self._name)
        return camera

    def render_metadata(self) -> Mapping[str, Any]:
        return getattr(self._envs[0], "metadata", {})

    def close(self) -> None:
        close_all(self._envs, self._name)

    def _start_episode(self, row: int) -> tuple[Any, dict[str, Any]]:
        seed, options = self._unused_seeds.pop(row, None), self._parameters[row].draw() or None
        try:
            observation, info = self._envs[row].reset(seed=seed, options=options)
        except FAILURES as error:
            when = f"in `reset` of copy {self._copies[row]}"
            raise self._wrappers.failure(self._name, when, error) from error
        self._last_infos[row].clear()
        return snapshot(observation), read_info(info)

    def _call_mask_method(self, row: int) -> Any:
        return self._mask_methods[row]()

    def _decisions(
        self,
        observations: tuple[Array, ...],
        rewards: Array,
        raw: Sequence[Any],
        infos: Sequence[dict[str, Any]],
    ) -> Decisions:
        masks = self._masks.read(raw, infos, self._call_mask_method)
        return Decisions(
            self._agents,
            observations,
            rewards,
            self._no_groups,
            self._no_rewards,
            self._all_allowed if masks is None else masks,
        )
