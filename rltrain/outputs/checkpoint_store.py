"""Saving a run's checkpoints, and finding those to resume from.

Numbered files are written first and the manifest last, so a kill at any moment leaves a manifest
whose files are whole. Everything else in the folder is derived from those.
"""

import errno
import glob
import logging
import time
import uuid
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from shutil import disk_usage
from typing import Any, NamedTuple

import attrs

from rltrain.errors import UsageError
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.checkpoint_lookup import FoundCheckpoint, behaviors_in, current_checkpoint
from rltrain.outputs.files import PARTIAL_SUFFIX, best_effort, discard, write_bytes, writing
from rltrain.outputs.folder import BEST, BEST_MODEL, LATEST, REPLACEABLE, RunFolder
from rltrain.outputs.manifest import (
    CheckpointRecord,
    Manifest,
    read_manifest,
    read_training_status,
    write_manifest,
    write_training_status,
)
from rltrain.outputs.replaced_runs import prune_replaced_runs
from rltrain.outputs.replay_file import REPLAY, write_replay
from rltrain.outputs.validation import Count
from rltrain.specs import Array

logger = logging.getLogger(__name__)

LEAST_SPARE_BYTES = 256_000_000  # that saved replay leaves free, or half its size if that is more


class CommitEntry(NamedTuple):
    """What a commit saves for one behaviour. Unless it is `lasting`, the next one replaces it."""

    checkpoint: Checkpoint
    reward: float | None
    lasting: bool
    ships_best: bool = False  # whether the behaviour's model is that of best.pt


class RunState(NamedTuple):
    """What a run's behaviours share. Each commit saves it in the manifest."""

    seed: int
    seconds: float
    phases: dict[str, float]
    lessons: dict[str, int]
    lesson_progress: dict[str, Any]
    learning_team: int | None
    has_updated: bool
    is_established: bool


class CheckpointStore:
    """Writes the checkpoints, replay files and manifest of a run's folder, and removes old ones."""

    def __init__(self, folder: RunFolder, resume: bool) -> None:
        self.folder = folder
        fresh = Manifest(has_updated=False, is_established=False)
        self.manifest = self._load_manifest() if resume else fresh  # as of the last commit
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
            suffixes = ".pt", ".onnx"
            self._to_move += [folder.numbered(behavior, n, x) for n in later for x in suffixes]
        replays = folder.numbered_files(behavior, REPLAY)
        self._to_move += [path for step, path in replays.items() if step > steps]
        if found.path.name == LATEST or later or not records:  # not as the last commit left it
            own = [folder.of(behavior) / name for name in (LATEST, BEST, BEST_MODEL)]
            same_step = [folder.numbered(behavior, steps, suffix) for suffix in (".pt", ".onnx")]
            self._to_copy += [*own, *same_step, folder.model(behavior)]
        return found

    def newest_replay(self, behavior: str, steps: int) -> Path:
        """The replay of the checkpoint at this step or, if that one was not saved, the last."""
        saved = self.folder.numbered_files(behavior, REPLAY)
        step = max((each for each in saved if each <= steps), default=steps)
        return self.folder.numbered(behavior, step, REPLAY)

    def keep_unread(self, path: Path) -> None:
        """Have the next commit move a file that could not be read to the backup."""
        self._to_move.append(path)

    def retire_best(self, behavior: str) -> None:
        """Have the next commit put best.* in the backup, with the settings that it was best in."""
        self._to_move += [self.folder.of(behavior) / name for name in (BEST, BEST_MODEL)]
        self._to_copy.append(self.folder.configuration)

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
        prune_replaced_runs(folder, is_established=manifest.is_established)

    def save_replay(self, behavior: str, steps: int, replay: Mapping[str, Array]) -> None:
        """Put the replay buffer in place of the one before, if that leaves the disk some room."""
        path = self.folder.numbered(behavior, steps, REPLAY)
        older = list(self.folder.numbered_files(behavior, REPLAY).values())
        size = sum(each.nbytes for each in replay.values())
        with writing(path):
            lacking = size + max(size // 2, LEAST_SPARE_BYTES) - disk_usage(path.parent).free
            if lacking > sum(each.stat().st_size for each in older):
                raise OSError(errno.ENOSPC, f"its {size / 1e6:,.0f} MB would leave too little room")
        if lacking > 0:  # there is room for one, but not for both
            for each in older:
                discard(each)
        write_replay(path, replay)
        for each in set(older) - {path}:
            discard(each)

    def discard_rollouts(self, behavior: str, before: int) -> None:
        """Remove the rollout that an earlier stop saved. It is of no use to later weights."""
        for step, path in self.folder.numbered_files(behavior, REPLAY).items():
            if step < before:
                discard(path)

    def _load_manifest(self) -> Manifest:
        folder, manifest = self.folder, read_manifest(self.folder)
        behaviors = behaviors_in(folder, manifest)
        if not behaviors:
            cause = "has no checkpoint"
            if folder.matching("*/*.ckpt*", "*.nn"):
                cause = "was trained with TensorFlow, whose checkpoints rltrain cannot read"
            fix = "leave out --resume"
            if folder.has_results():
                fix += ", and choose another --run-id or add --force"
            raise UsageError(
                f"There is no run to resume in {folder}: it {cause}. To start a new run, {fix}."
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

    def _add_record(self, entry: CommitEntry) -> list[Path]:
        """List a checkpoint in the manifest. Return the files that are then no longer needed."""
        checkpoint, reward, lasting, ships_best = entry
        name, steps = checkpoint.behavior, checkpoint.steps
        elo = (checkpoint.progress.get("self_play") or {}).get("rating")
        record = CheckpointRecord(Count(steps), reward, time.time(), lasting, elo)
        others = [each for each in self.manifest.ships_best if each != name]
        self.manifest.ships_best = [*others, name] if ships_best else others
        gone = self.manifest.add_checkpoint(name, record, checkpoint.settings.keep_checkpoints)
        pruned = [
            self.folder.numbered(name, n, suffix) for n in gone for suffix in (".pt", ".onnx")
        ]
        ours = f"{glob.escape(name)}-[0-9]*", "best.*"
        half_written = (self.folder.of(name).glob(each + PARTIAL_SUFFIX) for each in ours)
        return [*pruned, *chain(*half_written)]
