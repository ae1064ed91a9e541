"""A ring that stores each frame of a stacked observation once."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from rltrain.experience.agent_index import Index
from rltrain.experience.ring import Ring, Rows
from rltrain.specs import Array, BehaviorSpec, Decisions


class FrameRing(Ring):
    """A row holds the newest frame of the first sensor. `gather` adds those of the rows before it.

    Where there is no earlier row, at an episode's start or the ring's end, a frame is repeated.
    Before an episode's start there are zeros instead, if the environment pads so.
    """

    def __init__(self, spec: BehaviorSpec, capacity: int, **widths: Any) -> None:
        (stack, *others), self._frames = spec.observations, spec.stacked_frames
        self._pads_with_zeros = spec.pads_frames_with_zeros
        self._channels = stack.shape[0] // self._frames
        frame = attrs.evolve(stack, shape=(self._channels, *stack.shape[1:]))
        super().__init__(attrs.evolve(spec, observations=(frame, *others)), capacity, **widths)
        self._forget_links()

    def add_pending(
        self,
        indices: Index,
        decisions: Decisions,
        memory: Array,
        age: Array,
        choice: Sequence[Array],
    ) -> None:
        newest = decisions._replace(observations=self._newest(decisions.observations))
        super().add_pending(indices, newest, memory, age, choice)

    def finish(
        self, indices: Array, observations: Sequence[Array], memory: Array, terminal: Array
    ) -> None:
        super().finish(indices, self._newest(observations), memory, terminal)

    def clear(self) -> None:
        super().clear()
        self._forget_links()

    def gather(self, numbers: Array) -> Rows[Array]:
        self._link_new_rows()
        rows, history = super().gather(numbers), [numbers]
        for _ in range(1, self._frames):
            earlier = self._earlier[history[0] % self.capacity]
            pending = history[0] < 0
            earlier[pending] = self.previous[~history[0][pending]]
            history.insert(0, np.where(earlier >= self.oldest, earlier, history[0]))
        frames = self.columns.observations[0][self.slots(np.stack(history, -1))]
        if self._pads_with_zeros:
            frames[np.arange(self._frames)[::-1] > rows.age[..., None]] = 0
        stack = frames.reshape(*numbers.shape, self._frames * self._channels, *frames.shape[-2:])
        return rows._replace(observations=(stack, *rows.observations[1:]))

    def _newest(self, observations: Sequence[Array]) -> tuple[Array, ...]:
        return observations[0][:, -self._channels :], *observations[1:]

    def _forget_links(self) -> None:
        self._earlier = np.zeros(self.capacity, np.int64)  # by slot: the agent's row before, or -1
        self._linked, self._tails = 0, self.previous[:0]

    def _link_new_rows(self) -> None:
        """Reverse the `next` links that were made since the last call, however rows came in."""
        if len(self._earlier) != self.capacity:
            self._forget_links()
        if self._linked == self.count:
            return
        new = np.arange(max(self._linked, self.oldest), self.count)
        self._earlier[new % self.capacity] = -1
        sources = np.concatenate([self._tails[self._tails >= self.oldest], new])
        following = self.columns.next[sources % self.capacity]
        goes_on = (following >= 0) & ~self.columns.final[sources % self.capacity]
        self._earlier[following[goes_on] % self.capacity] = sources[goes_on]
        self._linked, self._tails = self.count, self.previous.copy()
