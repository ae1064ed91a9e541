"""Batches of steps as the flat records in which they cross between processes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rltrain.specs import Array, BehaviorSpec, Decisions, Endings, Steps

Batch: TypeAlias = Endings | Decisions
# For each `Steps`: its behaviour and team, and how many endings and decisions it has.
Contents: TypeAlias = list[tuple[str, int, int, int]]


class Packed(NamedTuple):
    contents: Contents
    data: bytes


class Records:
    """One record is one agent's row. The records of a worker's batches lie end to end."""

    def __init__(self, specs: Mapping[str, BehaviorSpec]) -> None:
        self._empty: dict[str, Sequence[Batch]] = {
            name: (Endings.empty(spec), Decisions.empty(spec)) for name, spec in specs.items()
        }
        self._layouts = {name: tuple(map(_layout, pair)) for name, pair in self._empty.items()}

    def size(self, steps: Sequence[Steps]) -> int:
        return sum(len(batch.agent) * layout.itemsize for batch, layout in self._batches(steps))

    def write(self, steps: Sequence[Steps], memory: bytearray | memoryview) -> Contents:
        offset = 0
        for batch, layout in self._batches(steps):
            if count := len(batch.agent):
                records = np.frombuffer(memory, layout, count, offset)
                for name, column in zip(layout.names or (), _columns(batch), strict=True):
                    records[name] = column
                offset += records.nbytes
        return [
            (behavior, team, len(endings.agent), len(decisions.agent))
            for behavior, team, endings, decisions in steps
        ]

    def merge(self, parts: Iterable[Packed]) -> list[Steps]:
        """Teams come in the order of their first row, as one adapter for all copies gives them."""
        teams: dict[tuple[str, int], tuple[list[Array], ...]] = defaultdict(lambda: ([], []))
        for contents, data in parts:
            offset = 0
            for behavior, team, *counts in contents:
                layouts = self._layouts[behavior]
                for found, layout, count in zip(
                    teams[behavior, team], layouts, counts, strict=True
                ):
                    if count:
                        found.append(np.frombuffer(data, layout, count, offset))
                        offset += count * layout.itemsize
        return [
            Steps(behavior, team, *map(_joined, found, self._empty[behavior]))
            for (behavior, team), found in teams.items()
        ]

    def _batches(self, steps: Sequence[Steps]) -> Iterator[tuple[Batch, np.dtype[np.void]]]:
        for behavior, _, endings, decisions in steps:
            yield endings, self._layouts[behavior][0]
            yield decisions, self._layouts[behavior][1]


def _columns(batch: Batch) -> tuple[Array, ...]:
    return batch.agent, *batch.observations, *batch[2:]


def _layout(batch: Batch) -> np.dtype[np.void]:
    return np.dtype([("", each.dtype, each.shape[1:]) for each in _columns(batch)], align=True)


def _joined(parts: list[Array], empty: Batch) -> Any:
    if not parts:
        return empty
    names, sensors = parts[0].dtype.names or (), len(empty.observations)
    agent, *rest = [np.concatenate([part[name] for part in parts]) for name in names]
    return type(empty)(agent, tuple(rest[:sensors]), *rest[sensors:])
