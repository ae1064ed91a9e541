"""A log of one behaviour's first steps of random play."""

import zlib
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from rltrain.specs import Actions, Array, BehaviorSpec, Decisions, Endings, Steps

MOST_ROWS, MOST_NUMBERS = 25_000, 4_000_000


class Sightings(NamedTuple):
    """N observations in the order in which they came, each linked to its agent's previous one."""

    features: Array  # [N, F] each vector's values, and a checksum of each other sensor
    reward: Array  # [N] that came with the observation, with the group's
    agent: Array  # [N]
    team: Array  # [N]
    group: Array  # [N] 0 for an agent on its own
    previous: Array  # [N] a row, or -1 as an episode begins
    first: Array  # [N] the row with which the episode began
    final: Array  # [N] bool, true where the episode is over, so that no action follows
    terminal: Array  # [N] bool, true where it is over and was not cut off
    continuous: Array  # [N, A] the action that followed
    discrete: Array  # [N, branches]
    mask: Array  # [N, C]


def feature_slices(spec: BehaviorSpec) -> list[slice]:
    """Where each sensor lies in `Sightings.features`."""
    sizes = (each.shape[0] if len(each.shape) == 1 else 1 for each in spec.observations)
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


class StepLog:
    """Keeps observations, actions and rewards until it is full."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self._spec, self._count = spec, 0
        self._batches: list[Sightings] = []
        self._open: dict[int, tuple[int, int]] = {}  # by agent, its latest row and its first
        width = sum(each.stop - each.start for each in feature_slices(spec))
        width += spec.actions.continuous_size + spec.actions.mask_size
        self._room = min(MOST_ROWS, MOST_NUMBERS // max(1, width))

    def add(self, steps: Steps, actions: Actions) -> None:
        if self._count >= self._room:
            return
        endings, decisions = steps.endings, steps.decisions
        if count := len(endings.agent):
            none = Actions.zeros(self._spec.actions, count)
            self._add(endings, steps.team, none, np.ones((count, decisions.mask.shape[1]), bool))
            for agent in endings.agent.tolist():
                del self._open[agent]
        if len(decisions.agent):
            self._add(decisions, steps.team, actions, decisions.mask)

    def forget(self, agent: int) -> None:
        """Begin a new episode with the agent's next observation."""
        self._open.pop(agent, None)

    def sightings(self) -> Sightings | None:
        """Everything so far, unless no agent has been seen."""
        if not self._batches:
            return None
        return Sightings(*map(np.concatenate, zip(*self._batches, strict=True)))

    def _add(self, batch: Decisions | Endings, team: int, actions: Actions, mask: Array) -> None:
        count, links = len(batch.agent), []
        for row, agent in enumerate(batch.agent.tolist(), self._count):
            links.append(self._open.get(agent, (-1, row)))
            self._open[agent] = row, links[-1][1]
        previous, first = np.array(links).T
        terminal = ~batch.interrupted if isinstance(batch, Endings) else np.zeros(count, bool)
        self._count += count
        self._batches.append(
            Sightings(
                features=_features(batch.observations, count),
                reward=batch.reward + batch.group_reward,
                agent=batch.agent.copy(),
                team=np.full(count, team),
                group=batch.group.copy(),
                previous=previous,
                first=first,
                final=np.full(count, isinstance(batch, Endings)),
                terminal=terminal,
                continuous=actions.continuous.copy(),
                discrete=actions.discrete.copy(),
                mask=mask.copy(),
            )
        )


def _features(observations: Sequence[Array], count: int) -> Array:  # [B, F]
    parts = [each if each.ndim == 2 else _checksums(each) for each in observations]
    return np.hstack([np.zeros((count, 0)), *parts], dtype=np.float32)


def _checksums(batch: Array) -> Array:  # [B, 1], small enough for a float32 to hold exactly
    return np.array([[zlib.crc32(each.tobytes()) % 2**24] for each in batch])
