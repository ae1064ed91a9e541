"""Stating how much memory a run will take, and refusing one that cannot fit.

A buffer's memory is only taken as rows are written to it. So each buffer counts with the rows that
the run can come to write, which may be far fewer than its `buffer_size`.
"""

import logging
import sys
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from rltrain.errors import UsageError
from rltrain.networks.optimizer import Optimizer
from rltrain.processes.resources import (
    address_space_left,
    check_room,
    in_words,
    memory_in_use,
    memory_limit,
)
from rltrain.training.distributed.worker import FIRST_CAPACITY
from rltrain.training.trainers.base import Trainer
from rltrain.training.trainers.off_policy import OffPolicyTrainer
from rltrain.training.trainers.on_policy import OnPolicyTrainer
from rltrain.wording import counted

logger = logging.getLogger(__name__)

WORKER_PROCESS_BYTES = 150_000_000  # of Python with torch imported, at the least
# A larger time_horizon only asks for whole episodes, and is not taken for their length.
LONGEST_COUNTED_HORIZON = 5000  # steps
WORTH_RESTATING = 100_000_000  # bytes by which a buffer must outgrow its stated size


class MemoryNeed(NamedTuple):
    """One part of a run that takes memory, such as a behaviour's buffer."""

    size: int  # bytes
    what: str
    setting: str  # that lowers it


class MemoryCheck:
    """Logs the size of each buffer, and refuses a run that would not fit in memory.

    Make it before any trainer. `workers` counts the policy-holding processes on this machine.
    """

    def __init__(self, workers: int = 0) -> None:
        self.workers = workers
        self._own_bytes = memory_in_use()
        self._agents: dict[Trainer, int] = {}  # the most that have played at once
        self._expected: dict[Trainer, int] = {}
        self._first_gradient_steps: dict[Trainer, int] = {}
        self._stated: dict[Trainer, int] = {}  # bytes of each buffer, as the log last gave them
        self._has_warned = False

    def expect(self, trainer: Trainer, agents: int) -> None:
        """Count so many agents for a new trainer, although none has acted yet."""
        self._expected[trainer] = agents

    def check(self, trainers: Collection[Trainer]) -> None:
        """Call it when trainers are added, and after they act. It is quick if nothing is new.

        Raises UsageError if the run cannot fit. Once updates have begun it only warns, since the
        sum is an upper estimate and must not end a run that is under way.
        """
        is_new = False
        for trainer in trainers:
            playing = int(np.count_nonzero(trainer.ring.pending.time))
            agents = playing or self._expected.get(trainer, 0)
            if agents > self._agents.get(trainer, -1):
                self._agents[trainer], is_new = agents, True
                self._first_gradient_steps.setdefault(trainer, trainer.algorithm.gradient_steps)
                self._state_size(trainer)
        if not is_new or self._has_warned:
            return
        try:
            self._check_total(trainers)
        except UsageError as error:
            first = self._first_gradient_steps
            if all(each.algorithm.gradient_steps == first[each] for each in trainers):
                raise
            logger.warning("With the agents that have joined, memory may run out. %s", error)
            self._has_warned = True

    def _check_total(self, trainers: Collection[Trainer]) -> None:
        needs = [need for trainer in trainers for need in self._needs(trainer)]
        needs.append(MemoryNeed(self.workers * WORKER_PROCESS_BYTES, "the workers", "num_workers"))
        largest = max(needs)
        fix = f"Most goes to {largest.what}: {in_words(largest.size)}. Lower {largest.setting}."
        total = self._own_bytes + sum(need.size for need in needs)
        what = f"This run's {len(trainers)} behaviors" if len(trainers) > 1 else "This run"
        check_room(total, what, fix, memory_limit())

        # Networks and rings have their addresses already. A ring that grows needs new ones.
        rows = {each: self._rows(each)[1] for each in trainers if not each.learns_elsewhere}
        growth = sum(n * _row_bytes(each) for each, n in rows.items() if n > each.ring.capacity)
        check_room(growth, "The buffers of this run", fix, address_space_left())

    def _needs(self, trainer: Trainer) -> list[MemoryNeed]:
        name, (full, reached) = trainer.name, self._rows(trainer)
        copies = self.workers + 1 if trainer.policy.device.type == "cpu" else self.workers
        networks = copies * _network_bytes(trainer)
        width = "network_settings.hidden_units"
        needs = [MemoryNeed(networks, f"the networks and optimizers of {name!r}", width)]

        what, setting = f"the buffer of {name!r}", "hyperparameters.buffer_size"
        if trainer.learns_elsewhere:
            what = f"the buffers that {self.workers} workers keep for {name!r}"
            setting += " or num_workers"
        elif 2 * self._open_rows(trainer) > full:
            what = f"the open trajectories of the {self._agents[trainer]:,} agents of {name!r}"
            setting = "time_horizon, max_episode_steps or the number of agents"
        needs.append(MemoryNeed(reached * _row_bytes(trainer), what, setting))

        if not trainer.learns_elsewhere:
            rows = min(self.workers * FIRST_CAPACITY, _steps_left(trainer))
            what = f"the steps of {name!r} that workers hold"
            needs.append(MemoryNeed(rows * trainer.ring.layout.itemsize, what, "num_workers"))
        return needs

    def _rows(self, trainer: Trainer) -> tuple[int, int]:
        """The rows of a behaviour's buffer when it is full, and the most that this run writes."""
        ring, hyper, agents = trainer.ring, trainer.settings.hyperparameters, self._agents[trainer]
        full = ring.capacity
        if isinstance(trainer, OnPolicyTrainer):
            needed = trainer.rollouts.buffer_size + agents + self._open_rows(trainer)
            full = max(full, ring.capacity_for(needed) if needed > hyper.buffer_size else 0)
        if trainer.learns_elsewhere:
            full *= max(1, self.workers)
        written = ring.count - ring.oldest + _steps_left(trainer)
        return full + agents, min(full, written) + agents  # each agent has a pending row too

    def _open_rows(self, trainer: Trainer) -> int:
        """The most rows in trajectories that are not yet closed, and so cannot be learned from."""
        if not _keeps_trajectories(trainer):
            return 0
        horizon = min(trainer.settings.time_horizon, LONGEST_COUNTED_HORIZON)
        return self._agents[trainer] * min(horizon, trainer.actor.max_episode_steps or horizon)

    def _state_size(self, trainer: Trainer) -> None:
        if not trainer.learning or (_keeps_trajectories(trainer) and not self._agents[trainer]):
            return
        full, reached = (rows * _row_bytes(trainer) for rows in self._rows(trainer))
        stated = self._stated.get(trainer)
        if stated is not None and full < stated + max(stated // 4, WORTH_RESTATING):
            return
        self._stated[trainer], size = full, in_words(full)
        if trainer.learns_elsewhere:
            size += f" in {self.workers} workers"
        elif _keeps_trajectories(trainer):
            size += f" with {counted(self._agents[trainer], 'agent')}"
        if 2 * reached < full:
            size += f", of which max_steps leaves time to fill {in_words(reached)}"
        logger.info(
            "%s: Its buffer takes about %s. Its networks take %s with their optimizers.",
            *(trainer.name, size, in_words(_network_bytes(trainer))),
        )


def _keeps_trajectories(trainer: Trainer) -> bool:
    """Whether the trainer keeps rows until their trajectory closes, before it learns from them."""
    return isinstance(trainer, OnPolicyTrainer) and trainer.keeps_open_trajectories


def _steps_left(trainer: Trainer) -> int:
    limit = int(min(trainer.settings.step_limit, sys.maxsize))
    return max(0, limit - trainer.steps) if trainer.learning else 0


def _row_bytes(trainer: Trainer) -> int:
    priority = trainer.sampler.bytes_per_row if isinstance(trainer, OffPolicyTrainer) else 0
    return trainer.ring.layout.itemsize + priority


def _network_bytes(trainer: Trainer) -> int:
    """The bytes of all networks and reward models, with the optimisers' moments and gradients."""
    algorithm = trainer.algorithm
    gradients = [each.flat for each in algorithm.modules() if isinstance(each, Optimizer)]
    return sum(each.nbytes for each in (*algorithm.parameters(), *algorithm.buffers(), *gradients))
