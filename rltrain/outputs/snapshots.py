"""Snapshots: the weights that a run hands to `rltrain watch` between its checkpoints.

A watcher leaves a request in the run's folder, and the run answers it with one file for each
behaviour. Every snapshot has a new name, so the run never waits for a file that a watcher has open,
which Windows could not replace. No resume needs them, so a failure to write one is ignored.
"""

import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.folder import RunFolder


class SnapshotFolder:
    """run_logs/watch/, which exists only while someone watches."""

    def __init__(self, run: RunFolder) -> None:
        self._path = run.logs / "watch"
        self._request = self._path / "request"

    def request(self) -> None:
        with suppress(OSError):  # a folder that is read-only still has its checkpoints
            self._path.mkdir(exist_ok=True)
            self._request.touch()

    def take_request(self) -> bool:
        """Remove the request, and return whether there was one."""
        try:
            self._request.unlink()
        except OSError:
            return False
        return True

    def write(self, checkpoints: Iterable[Checkpoint]) -> None:
        """Put the policies of these checkpoints in place of the earlier snapshots."""
        with suppress(OSError):
            earlier = list(self._path.glob("*/*"))
            for checkpoint in checkpoints:
                folder = self._path / checkpoint.behavior
                folder.mkdir(exist_ok=True)
                partial = folder / uuid.uuid4().hex[:8]
                partial.write_bytes(_policy_alone(checkpoint).to_bytes())
                partial.rename(partial.with_suffix(".pt"))
            for path in earlier:
                with suppress(OSError):  # if a watcher is reading it, it goes the next time
                    path.unlink()

    def files(self, behavior: str) -> list[Path]:
        return list((self._path / behavior).glob("*.pt"))

    def remove(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)


def _policy_alone(checkpoint: Checkpoint) -> Checkpoint:
    state = {key: each for key, each in checkpoint.state.items() if key.startswith("policy.")}
    return evolve(checkpoint, state=state, progress={"steps": checkpoint.steps})
