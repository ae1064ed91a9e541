"""A Gymnasium vector environment, such as ALE's or EnvPool's, stepped as one batch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rltrain.config.named_code import FAILURES
from rltrain.config.parameters import Sampler
from rltrain.config.settings import EnvSettings
from rltrain.environments.gym.atari_vectors import stacking_of
from rltrain.environments.gym.environment import behavior_name
from rltrain.environments.interface import Environment, News
from rltrain.environments.spaces.conversion import Spaces
from rltrain.environments.spaces.infos import InfoReader
from rltrain.environments.spaces.layers import layers_of, method_of
from rltrain.environments.spaces.mask_sources import MASK_METHOD, MaskSource
from rltrain.environments.spaces.masks import MASK_KEY
from rltrain.environments.spaces.task_facts import action_space_of, facts_of
from rltrain.environments.spaces.wrappers import Wrappers
from rltrain.environments.user_code import close_all
from rltrain.errors import RltrainError, RunError, UsageError
from rltrain.seeds import derive_seed, seed_global_generators
from rltrain.specs import Actions, Array, Decisions, Endings, Statistic, Steps


class VectorEnvironment(Environment):
    """Each row of the vector is one agent.

    A vector restarts an episode in the step that ends it, in the next step, or when it is told to.
    In the second case that row sits the step out, so no stored transition spans a reset.
    """

    def __init__(self, name: str, vector: Any, seed: int, settings: EnvSettings) -> None:
        self._name, self._behavior = f"python:{name}", behavior_name(name)
        self._wrappers, self._open = Wrappers(settings.wrappers), [vector]
        self._info_reader = InfoReader()
        try:
            self._open[0] = self._vector = self._wrappers.around(vector)
            spaces = self._vector.single_observation_space, action_space_of(self._vector, settings)
            facts = facts_of(self._vector, settings) | stacking_of(self._vector)
            self._spaces = Spaces(*spaces, self._name, settings, {"is_vector": True} | facts)
            self._masks = MaskSource(self._vector, spaces[1], self._name, settings.action_masks)
        except BaseException:
            self.close()
            raise
        declared = vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(vector, "autoreset_mode", declared))
        spec, count = self._spaces.spec, vector.num_envs
        self.specs = {self._behavior: spec}
        self._unused_seed: int | None = derive_seed(seed, 0) % 2**30  # ALE adds to it, in an int32

        self._agents = np.arange(count)
        self._deciding: Array | slice = np.s_[:]  # the rows that the last news asked for actions
        self._actions = Actions.zeros(spec.actions, count)
        self._no_groups, self._no_rewards = np.zeros(count, np.int64), np.zeros(count, np.float32)
        self._all_allowed = np.ones((count, spec.actions.mask_size), bool)
        self._no_endings, self._news = Endings.empty(spec), News(())

    def reset(self) -> None:
        seed, self._unused_seed, self._deciding = self._unused_seed, None, np.s_[:]
        if seed is not None:
            seed_global_generators(seed)
        with self._blaming("in `reset`"):
            raw, info = self._vector.reset(seed=seed)
        decisions = self._decisions(self._observations(raw), self._no_rewards, raw, info)
        steps = Steps(self._behavior, 0, self._no_endings, decisions)
        self._news = News([steps], [0] if self._news.steps else ())

    def poll(self) -> News:
        return self._news

    def send(self, actions: Sequence[Actions]) -> None:
        for whole, part in zip(self._actions, actions[0], strict=True):
            whole[self._deciding] = part
        moves = self._spaces.batched_actions(self._actions)
        with self._blaming("in `step`"):
            raw, reward, terminated, truncated, info = self._vector.step(moves)
        observations, reward = self._observations(raw), np.array(reward, np.float32)
        ended, self._deciding = np.logical_or(terminated, truncated), np.s_[:]
        endings, statistics = self._no_endings, list[Statistic]()
        if len(rows := ended.nonzero()[0]):
            last, last_info = tuple([sensor[rows] for sensor in observations]), info
            if self._mode is AutoresetMode.SAME_STEP:
                last = self._spaces.observations([info["final_obs"][row] for row in rows])
                last_info = info.get("final_info", info)
            no_group = self._no_groups[rows], self._no_rewards[rows]
            endings = Endings(rows, last, reward[rows], *no_group, np.logical_not(terminated)[rows])
            for row in rows.tolist():
                statistics += self._info_reader.statistics(
                    _row_of(last_info, row), self._behavior, row
                )
            if self._mode is AutoresetMode.NEXT_STEP:
                self._deciding = (~ended).nonzero()[0]
            elif self._mode is AutoresetMode.DISABLED:
                with self._blaming("in `reset`"):
                    raw, first_info = self._vector.reset(options={"reset_mask": ended})
                observations = self._observations(raw)
                info = _with_first_masks(info, first_info, ended)
        decisions = self._decisions(observations, reward, raw, info)
        self._news = News([Steps(self._behavior, 0, endings, decisions)], (), statistics)

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        if parameters:
            raise UsageError(
                f"{self._name} is a vector, which starts its episodes itself, so "
                "environment_parameters cannot reach its copies. Remove them, or name a single "
                "environment and set env_settings.num_envs."
            )

    def close(self) -> None:
        close_all(self._open, self._name)

    def _observations(self, raw: Any) -> tuple[Array, ...]:
        observations = self._spaces.batched_observations(raw)
        if len(observations[0]) != len(self._agents):
            raise RunError(
                f"{self._name} gave {len(observations[0])} observations for {len(self._agents)} "
                "environments. rltrain steps all of them at once, so leave out its batch_size."
            )
        return observations

    def _decisions(
        self, observations: tuple[Array, ...], reward: Array, raw: Any, info: Mapping[str, Any]
    ) -> Decisions:
        rows, masks = self._deciding, None
        is_observed = isinstance(raw, dict) and MASK_KEY in raw
        if is_observed or MASK_KEY in info or self._masks.has_method:
            asked = self._agents[rows].tolist()
            seen, infos = ([_row_of(batch, row) for row in asked] for batch in (raw, info))
            results = cache(partial(_call_mask_methods, self._vector, asked))
            masks = self._masks.read(seen, infos, lambda place: results()[place])
        elif self._masks.is_searching:
            self._masks.search(_row_of(raw, 0), _row_of(info, 0))
        return Decisions(
            self._agents[rows],
            tuple([sensor[rows] for sensor in observations]),
            reward[rows],
            self._no_groups[rows],
            self._no_rewards[rows],
            self._all_allowed[rows] if masks is None else masks,
        )

    @contextmanager
    def _blaming(self, when: str) -> Iterator[None]:
        try:
            yield
        except RltrainError:
            raise
        except FAILURES as error:
            raise self._wrappers.failure(self._name, when, error) from error


def _row_of(batch: Any, row: int) -> Any:
    """One environment's part of a batch. In an info, `_key` tells which of them gave `key`."""
    if isinstance(batch, tuple):
        return tuple(_row_of(each, row) for each in batch)
    if not isinstance(batch, dict):
        has_rows = isinstance(batch, list) or np.ndim(batch)
        return batch[row] if has_rows and row < len(batch) else None
    given = [key for key in batch if f"_{key}" not in batch or batch[f"_{key}"][row]]
    return {key: _row_of(batch[key], row) for key in given if not str(key).startswith("_")}


def _with_first_masks(info: dict[str, Any], first: dict[str, Any], reset: Array) -> dict[str, Any]:
    """A step's info, in which the rows that were `reset` have the masks of their new episodes."""
    if MASK_KEY not in info:
        return first
    infos = (_row_of(first if is_new else info, row) for row, is_new in enumerate(reset))
    return {MASK_KEY: [each.get(MASK_KEY) for each in infos]}


def _call_mask_methods(vector: Any, rows: Sequence[int]) -> list[Any]:
    """What `action_masks()` gives for these rows. It is a method of the vector, or of each copy."""
    for layer in layers_of(vector):
        if hasattr(type(layer), MASK_METHOD):
            batch = getattr(layer, MASK_METHOD)()
            return [_row_of(batch, row) for row in rows]
        if isinstance(layer, SyncVectorEnv):
            methods = (method_of(layer.envs[row], MASK_METHOD) for row in rows)
            return [method() if method else None for method in methods]
        if isinstance(layer, AsyncVectorEnv):
            masks = layer.call(MASK_METHOD)
            return [masks[row] for row in rows]
    raise TypeError(f"`{MASK_METHOD}` is no method of the vector, nor of Gymnasium's own vectors")
