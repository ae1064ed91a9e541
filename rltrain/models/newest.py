"""The newest model of each behaviour, in a run that may be training."""

import logging
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from rltrain.errors import UsageError
from rltrain.formats import NewerFormat
from rltrain.models.saved_model import SavedModel, model_of_checkpoint
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.checkpoint_lookup import behaviors_in, current_checkpoint
from rltrain.outputs.folder import LATEST, RunFolder
from rltrain.outputs.manifest import read_manifest
from rltrain.outputs.mlagents import MLAgentsCheckpoint, read_any_checkpoint
from rltrain.outputs.snapshots import SnapshotFolder

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_LOOKS = 0.5
SECONDS_BETWEEN_REQUESTS = 5.0


class NewestModels:
    """Follows a run's snapshots and numbered checkpoints, which are files that it never replaces.

    A run that writes no snapshots, such as one of ML-Agents, is followed from save to save.
    """

    def __init__(
        self, run: RunFolder, imports: Collection[str], allow_variables: Collection[str]
    ) -> None:
        self._run, self._snapshots = run, SnapshotFolder(run)
        self._imports, self._allow_variables = imports, allow_variables
        self._seen: dict[str, set[tuple[float, Path]]] = {}  # by behaviour
        self._next_look = self._next_request = 0.0
        self.models: dict[str, SavedModel] = {}  # by behaviour

    def refresh(self) -> bool:
        """Read whatever is new, if it is time to look. Return whether a model has changed."""
        if (now := time.monotonic()) < self._next_look:
            return False
        self._next_look = now + SECONDS_BETWEEN_LOOKS
        if now >= self._next_request:
            self._next_request = now + SECONDS_BETWEEN_REQUESTS
            self._snapshots.request()
        names = {*self.models, *behaviors_in(self._run, None)}
        newer = {name: saved for name in sorted(names) if (saved := self._read_newer(name))}
        for name, saved in newer.items():
            # Whether it may import code depends on its run, which always lists this path.
            model = model_of_checkpoint(saved, self._run.of(name) / LATEST)
            self.models[name] = evolve(
                model, imports=self._imports, allow_variables=self._allow_variables
            )
        return bool(newer)

    def close(self) -> None:
        self._snapshots.remove()

    def _read_newer(self, behavior: str) -> Checkpoint | MLAgentsCheckpoint | None:
        present, is_first = self._files(behavior), behavior not in self._seen
        new, self._seen[behavior] = present - self._seen.get(behavior, set()), present
        if is_first:  # the times of a folder that was copied say nothing
            manifest = read_manifest(self._run)
            if behavior in behaviors_in(self._run, manifest):
                return current_checkpoint(self._run, behavior, manifest).checkpoint
            return None
        try:
            return read_any_checkpoint(max(new)[1]) if new else None
        except NewerFormat:
            raise
        except UsageError as error:  # it has just been removed, or ML-Agents is still writing it
            logger.debug("%s", error)
            return None

    def _files(self, behavior: str) -> set[tuple[float, Path]]:
        """The behaviour's files, each with the time at which it was written."""
        numbered, files = self._run.numbered_files(behavior, ".pt").values(), set()
        for path in (*numbered, *self._snapshots.files(behavior)):
            with suppress(OSError):
                files.add((path.stat().st_mtime, path))
        return files
