"""Saving a run's checkpoints, and finding those to resume from.

Numbered files are written first and the manifest last, so a kill at any moment leaves a manifest
whose files are whole. Everything else in the folder is derived from those.
"""

import glob
import logging
import time
import uuid
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import attrs

from rltrain.errors import UsageError
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.checkpoint_lookup import FoundCheckpoint, behaviors_in, current_checkpoint
from rltrain.outputs.files import PARTIAL_SUFFIX, best_effort, discard, write_bytes
from rltrain.outputs.folder import BEST, LATEST, REPLACEABLE, RunFolder
from rltrain.outputs.manifest import (
    CheckpointRecord,
    Manifest,
    read_manifest,
    read_training_status,
    write_manifest,
    write_training_status,
)
from rltrain.outputs.replay_file import REPLAY, write_replay
from rltrain.outputs.verifying import Count
from rltrain.specs import Array

logger = logging.getLogger(__name__)


class CommitEntry(NamedTuple):
    """What a commit saves for one behaviour. Unless it is `lasting`, the next one replaces it."""

    checkpoint: Checkpoint
    reward: float | None
    lasting: bool
    replay: Mapping[str, Array] | None = None


class RunState(NamedTuple):
    """What a run's behaviours share. Each commit saves it in the manifest."""

    seed: int
    seconds: float
    phases: dict[str, float]
    lessons: dict[str, int]
    learning_team: int | None


class CheckpointStore:
    """Writes the checkpoints, replay files and manifest of a run's folder, and removes old ones."""

    def __init__(self, folder: RunFolder, resume: bool) -> None:
        self.folder = folder
        self.manifest = self._load_manifest() if resume else Manifest()  # as of the last commit
        self.identity = self.manifest.identity = self.manifest.identity or uuid.uuid4().hex
        # Files that the next commit first puts in the backup. Waiting until then means that a run
        # which is refused at its start leaves the folder as it was.
        self._to_move: list[Path] = []
        self._to_copy: list[Path] = []

    @property
    def behaviors(self) -> list[str]:
        """The behaviours that can be resumed."""
        present = behaviors_in(self.folder, self.manifest)
        return list(dict.fromkeys([*self.manifest.checkpoints, *present]))

    def resume_from(self, behavior: str) -> FoundCheckpoint:
        """The behaviour's checkpoint. Later files and unreadable ones will go to the backup."""
        folder, found = self.folder, current_checkpoint(self.folder, behavior, self.manifest)
        steps, records = found.checkpoint.steps, self.manifest.checkpoints.get(behavior, [])
        self._to_move += found.unreadable
        if later := [record.steps for record in records if record.steps > steps]:
            suffixes = ".pt", ".onnx", REPLAY
            self._to_move += [folder.numbered(behavior, n, x) for n in later for x in suffixes]
        if found.path.name == LATEST or later or not records:  # not as the last commit left it
            own = [folder.of(behavior) / name for name in (LATEST, BEST, "best.onnx")]
            same_step = [folder.numbered(behavior, steps, suffix) for suffix in (".pt", ".onnx")]
            self._to_copy += [*own, *same_step, folder.path / f"{behavior}.onnx"]
        return found

    def newest_replay(self, behavior: str, steps: int) -> Path:
        """The replay of the checkpoint at this step or, if that one was not saved, the last."""
        saved = self.folder.numbered_files(behavior, REPLAY)
        step = max((each for each in saved if each <= steps), default=steps)
        return self.folder.numbered(behavior, step, REPLAY)

    def keep_unread(self, path: Path) -> None:
        """Have the next commit move a file that could not be read to the backup."""
        self._to_move.append(path)

    def commit(self, entries: Sequence[CommitEntry], run: RunState) -> None:
        """Save these behaviours and the state of the run, all or nothing."""
        self.manifest = attrs.evolve(self.manifest, **run._asdict())
        folder, manifest = self.folder, self.manifest
        self._back_up()
        written, outdated = {}, []
        for entry in entries:
            name, steps = entry.checkpoint.behavior, entry.checkpoint.steps
            written[name] = entry.checkpoint.to_bytes()
            write_bytes(folder.numbered(name, steps, ".pt"), written[name])
        for entry in entries:  # after all checkpoints, since replay may use up the disk
            outdated += self._write_replay(entry)
        for entry in entries:
            outdated += self._add_record(entry)
        write_manifest(folder, manifest)

        for path in outdated:  # first, since the disk may be short of room
            discard(path)
        for name, data in written.items():
            with best_effort():
                write_bytes(folder.of(name) / LATEST, data)
                manifest.note_copy_renewed(name)
        with best_effort():
            write_manifest(folder, manifest)
        with best_effort():
            write_training_status(folder, manifest)

    def add_model(self, behavior: str, steps: int, model: bytes) -> Path:
        """Put the export beside its checkpoint, and where users look for the latest."""
        latest = self.folder.path / f"{behavior}.onnx"
        for path in (self.folder.numbered(behavior, steps, ".onnx"), latest):
            write_bytes(path, model)
        return self.folder.shown(latest)

    def _load_manifest(self) -> Manifest:
        folder, manifest = self.folder, read_manifest(self.folder)
        behaviors = behaviors_in(folder, manifest)
        if not behaviors:
            cause = "has no checkpoint"
            if folder.matching("*/*.ckpt*", "*.nn"):
                cause = "was trained with TensorFlow, whose checkpoints rltrain cannot read"
            raise UsageError(
                f"There is no run to resume in {folder}: it {cause}. To start a new run, leave out "
                "--resume"
                + ", and choose another --run-id or add --force" * folder.has_results()
                + "."
            )
        if manifest is None:
            folder.copy_to_backup(folder.matching(*REPLACEABLE, "run_logs/*.log"))
            logger.info("The run's files as they were are kept in %s.", folder.shown(folder.backup))
            manifest = attrs.evolve(read_training_status(folder), inherited=behaviors)
        return manifest

    def _back_up(self) -> None:
        while self._to_move:
            if (path := self._to_move.pop(0)).exists():
                self.folder.move_to_backup(path)
        self.folder.copy_to_backup(path for path in self._to_copy if path.exists())
        self._to_copy.clear()

    def _write_replay(self, entry: CommitEntry) -> list[Path]:
        """Save the entry's replay buffer, if it has one. Return the older files that can now go."""
        if entry.replay is not None:
            name, steps = entry.checkpoint.behavior, entry.checkpoint.steps
            with best_effort():
                write_replay(self.folder.numbered(name, steps, REPLAY), entry.replay)
                saved = self.folder.numbered_files(name, REPLAY)
                return [path for step, path in saved.items() if step != steps]
        return []

    def _add_record(self, entry: CommitEntry) -> list[Path]:
        """List a checkpoint in the manifest. Return the files that are then no longer needed."""
        checkpoint, reward, lasting, _ = entry
        name, steps = checkpoint.behavior, checkpoint.steps
        elo = (checkpoint.progress.get("self_play") or {}).get("rating")
        record = CheckpointRecord(Count(steps), reward, time.time(), lasting, elo)
        gone = self.manifest.add_checkpoint(name, record, checkpoint.settings.keep_checkpoints)
        pruned = [
            self.folder.numbered(name, n, suffix) for n in gone for suffix in (".pt", ".onnx")
        ]
        ours = f"{glob.escape(name)}-[0-9]*", "best.*"
        half_written = (self.folder.of(name).glob(each + PARTIAL_SUFFIX) for each in ours)
        return [*pruned, *chain(*half_written)]
