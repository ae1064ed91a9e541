"""Steps and actions as the bytes in which they cross between processes.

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
Share: TypeAlias = list[tuple[bytes, bytes]]  # one worker's `Actions` for each team


class Records:
    """One record is one agent's row. The records of a worker's batches lie end to end."""

    def __init__(self, specs: Mapping[str, BehaviorSpec]) -> None:
        self._specs = specs
        self._empty: dict[str, Sequence[Batch]] = {
            name: (Endings.empty(spec), Decisions.empty(spec)) for name, spec in specs.items()
        }
        self._layouts = {name: tuple(map(_layout, pair)) for name, pair in self._empty.items()}

    def measure(self, steps: Sequence[Steps]) -> tuple[Contents, int]:
        """What they hold, and in how many bytes."""
        contents, size = [], 0
        for behavior, team, endings, decisions in steps:
            ended, asking, layouts = (
                len(endings.agent),
                len(decisions.agent),
                self._layouts[behavior],
            )
            contents.append(((behavior, team), ended, asking))
            size += ended * layouts[0].itemsize + asking * layouts[1].itemsize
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
        """Teams come in the order of their first row, as one adapter for all copies gives them."""
        teams: dict[Team, tuple[list[bytes], list[bytes]]] = defaultdict(lambda: ([], []))
        for contents, data in parts:
            stop = 0
            for team, ended, asking in contents:
                (endings, decisions), layouts = teams[team], self._layouts[team[0]]
                start, middle = stop, stop + ended * layouts[0].itemsize
                stop = middle + asking * layouts[1].itemsize
                endings.append(data[start:middle])
                decisions.append(data[middle:stop])
        return [
            Steps(name, team, *map(_joined, pieces, self._layouts[name], self._empty[name]))
            for (name, team), pieces in teams.items()
        ]

    def read_actions(self, share: Share, contents: Contents) -> list[Actions]:
        actions = []
        for (continuous, discrete), ((name, _), _, count) in zip(share, contents, strict=True):
            spec = self._specs[name].actions
            actions.append(  # writable, as an environment may expect
                Actions(
                    np.ndarray((count, spec.continuous_size), np.float32, bytearray(continuous)),
                    np.ndarray((count, len(spec.branches)), np.int64, bytearray(discrete)),
                )
            )
        return actions


def deal(
    steps: Sequence[Steps], actions: Sequence[Actions], parts: Iterable[Contents]
) -> Iterator[Share]:
    """The answers to merged steps, for each of the workers that they came from."""
    answers = {
        each[:2]: (np.asarray(continuous, np.float32), np.asarray(discrete, np.int64))
        for each, (continuous, discrete) in zip(steps, actions, strict=True)
    }
    dealt = dict.fromkeys(answers, 0)
    for contents in parts:
        share = []
        for team, _, count in contents:
            (continuous, discrete), rows = answers[team], slice(dealt[team], dealt[team] + count)
            share.append((continuous[rows].tobytes(), discrete[rows].tobytes()))
            dealt[team] += count
        yield share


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
