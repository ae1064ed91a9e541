"""Encodes steps and actions as bytes, to send them between the trainer and its workers.

Only bytes, tuples and lists are sent at each step: pickling arrays or classes costs far more.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rltrain.specs import Actions, Array, BehaviorSpec, Decisions, Endings, Steps

Batch: TypeAlias = Endings | Decisions
Team: TypeAlias = tuple[str, int]  # a behaviour, and a team of it
Contents: TypeAlias = list[tuple[Team, int, int]]  # with the numbers of endings and decisions
EncodedActions: TypeAlias = list[tuple[bytes, bytes]]  # one worker's `Actions` for each team


class Records:
    """Converts between batches and packed records, with one record for each agent.

    The records of all of a worker's batches lie end to end in one buffer.
    """

    def __init__(self, specs: Mapping[str, BehaviorSpec]) -> None:
        self._specs = specs
        self._empty: dict[str, Sequence[Batch]] = {
            name: (Endings.empty(spec), Decisions.empty(spec)) for name, spec in specs.items()
        }
        self._layouts = {name: tuple(map(_layout, pair)) for name, pair in self._empty.items()}

    def measure(self, steps: Sequence[Steps]) -> tuple[Contents, int]:
        """The teams and numbers of agents in the steps, and the size of their records in bytes."""
        contents, size = [], 0
        for behavior, team, endings, decisions in steps:
            ended, deciding, layouts = (
                len(endings.agent),
                len(decisions.agent),
                self._layouts[behavior],
            )
            contents.append(((behavior, team), ended, deciding))
            size += ended * layouts[0].itemsize + deciding * layouts[1].itemsize
        return contents, size

    def write(self, steps: Sequence[Steps], memory: bytearray | memoryview) -> None:
        offset = 0
        for behavior, _, endings, decisions in steps:
            batches: Sequence[Batch] = endings, decisions
            for batch, layout in zip(batches, self._layouts[behavior], strict=True):
                if count := len(batch.agent):
                    records = np.ndarray(count, layout, memory, offset)
                    for name, column in zip(layout.names or (), _columns(batch), strict=True):
                        records[name] = column
                    offset += records.nbytes

    def merge(self, parts: Iterable[tuple[Contents, bytes]]) -> list[Steps]:
        """Join the workers' records into batches, in the order that one process would give."""
        teams: dict[Team, tuple[list[bytes], list[bytes]]] = defaultdict(lambda: ([], []))
        for contents, data in parts:
            stop = 0
            for team, ended, deciding in contents:
                (endings, decisions), layouts = teams[team], self._layouts[team[0]]
                start, middle = stop, stop + ended * layouts[0].itemsize
                stop = middle + deciding * layouts[1].itemsize
                endings.append(data[start:middle])
                decisions.append(data[middle:stop])
        return [
            Steps(name, team, *map(_joined, pieces, self._layouts[name], self._empty[name]))
            for (name, team), pieces in teams.items()
        ]

    def read_actions(self, encoded: EncodedActions, contents: Contents) -> list[Actions]:
        actions = []
        for (continuous, discrete), ((name, _), _, count) in zip(encoded, contents, strict=True):
            spec = self._specs[name].actions
            actions.append(  # writable, as an environment may expect
                Actions(
                    np.ndarray((count, spec.continuous_size), np.float32, bytearray(continuous)),
                    np.ndarray((count, len(spec.branches)), np.int64, bytearray(discrete)),
                )
            )
        return actions


def split_actions(
    steps: Sequence[Steps], actions: Sequence[Actions], parts: Iterable[Contents]
) -> Iterator[EncodedActions]:
    """Split the actions for merged steps among the workers that the steps came from."""
    answers = {
        each[:2]: (np.asarray(continuous, np.float32), np.asarray(discrete, np.int64))
        for each, (continuous, discrete) in zip(steps, actions, strict=True)
    }
    next_row = dict.fromkeys(answers, 0)
    for contents in parts:
        encoded = []
        for team, _, count in contents:
            (continuous, discrete), rows = (
                answers[team],
                slice(next_row[team], next_row[team] + count),
            )
            encoded.append((continuous[rows].tobytes(), discrete[rows].tobytes()))
            next_row[team] += count
        yield encoded


def _columns(batch: Batch) -> tuple[Array, ...]:
    return batch.agent, *batch.observations, *batch[2:]


def _layout(batch: Batch) -> np.dtype[np.void]:
    return np.dtype([("", each.dtype, each.shape[1:]) for each in _columns(batch)], align=True)


def _joined(pieces: list[bytes], layout: np.dtype[np.void], empty: Batch) -> Any:
    if not any(pieces):
        return empty
    records, sensors = np.frombuffer(b"".join(pieces), layout), len(empty.observations)
    agent, *rest = [records[name].copy() for name in layout.names or ()]
    return type(empty)(agent, tuple(rest[:sensors]), *rest[sensors:])
