"""Answering `rltrain watch`'s requests for a run's newest weights."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.snapshots import SnapshotFolder
from rltrain.training.nan_checks import Diverged
from rltrain.training.trainers.base import Trainer

SECONDS_BETWEEN_LOOKS = 1.0
LARGEST_SHARE = 0.01  # of the run's time, so a large network is handed over less often


class SnapshotWriter:
    """Writes snapshots when a watcher has asked for them. It changes nothing in a trainer."""

    def __init__(self, folder: RunFolder, checkpoint: Callable[[Trainer], Checkpoint]) -> None:
        self._snapshots, self._checkpoint = SnapshotFolder(folder), checkpoint
        self._next_look = 0.0

    def write_if_requested(self, trainers: Iterable[Trainer]) -> None:
        if (began := time.monotonic()) < self._next_look:
            return
        if self._snapshots.take_request():
            with suppress(Diverged):  # which the run finds and reports at its usual moment
                self._snapshots.write(map(self._checkpoint, trainers))
        took = time.monotonic() - began
        self._next_look = began + max(SECONDS_BETWEEN_LOOKS, took / LARGEST_SHARE)
