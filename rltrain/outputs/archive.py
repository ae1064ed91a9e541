"""A run's checkpoints, and the manifest that commits them.

Numbered files are written first and the manifest last, so a kill at any moment leaves a
manifest whose files are whole. Everything else in the folder is derived from those.
"""

import glob
import json
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import cattrs
import torch
from attrs import Factory, define, frozen

from rltrain import formats
from rltrain.errors import UsageError
from rltrain.outputs.checkpoint import Checkpoint, read_checkpoint
from rltrain.outputs.files import (
    PARTIAL_SUFFIX,
    discard,
    dispensable,
    patiently,
    write_bytes,
    write_json,
)
from rltrain.outputs.finding import LATEST, checkpoints_in
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.inheriting import back_up, read_status
from rltrain.outputs.mlagents import MLAgentsCheckpoint, read_any_checkpoint
from rltrain.outputs.replay_file import REPLAY, write_replay
from rltrain.outputs.verifying import Count, verified
from rltrain.specs import Array

logger = logging.getLogger(__name__)


@frozen
class Record:
    steps: Count
    reward: float | None
    creation_time: float
    lasting: bool  # otherwise it serves only until the next one
    elo: float | None = None


@define
class Manifest:
    seed: int | None = None
    seconds: float = 0.0
    phases: dict[str, float] = Factory(dict)  # the loop's seconds in each
    lessons: dict[str, int] = Factory(dict)
    learning_team: int | None = None  # in self-play
    checkpoints: dict[str, list[Record]] = Factory(dict)  # by behaviour, oldest first
    inherited: list[str] = Factory(list)  # behaviours that had a checkpoint.pt before the manifest
    inherited_ratings: dict[str, float] = Factory(dict)  # which ML-Agents' checkpoints lack


class Entry(NamedTuple):
    """One behaviour's part in a commit."""

    checkpoint: Checkpoint
    reward: float | None
    lasting: bool
    replay: Mapping[str, Array] | None = None


class Archive:
    def __init__(self, folder: RunFolder, resume: bool) -> None:
        self.folder = folder
        self.manifest = Manifest()
        if resume and folder.manifest.exists():
            self.manifest = _read_manifest(folder.manifest)
        elif resume and (found := checkpoints_in(folder.path)):
            back_up(folder)
            lessons, elo = read_status(folder)
            self.manifest = Manifest(lessons=lessons, inherited=list(found), inherited_ratings=elo)

    @property
    def behaviors(self) -> list[str]:
        """Those that can be resumed."""
        return list(dict.fromkeys([*self.manifest.checkpoints, *self.manifest.inherited]))

    def path(self, behavior: str, steps: int, suffix: str) -> Path:
        return self.folder.of(behavior) / f"{behavior}-{steps}{suffix}"

    def newest(self, behavior: str) -> tuple[Checkpoint | MLAgentsCheckpoint, Path] | None:
        """The behaviour's newest checkpoint that can still be read."""
        records = self.manifest.checkpoints.get(behavior, [])
        copy = self.folder.of(behavior) / LATEST
        if not records and behavior in self.manifest.inherited:
            return read_any_checkpoint(copy), copy
        while records:
            path = self.path(behavior, records[-1].steps, ".pt")
            try:
                return read_checkpoint(path), path
            except UsageError as error:
                with suppress(UsageError):
                    if (twin := read_checkpoint(copy)).progress["steps"] == records[-1].steps:
                        logger.warning("%s Its copy %s stands in.", error, LATEST)
                        return twin, copy
                if len(records) == 1:
                    raise
                logger.warning("%s Falling back on the one before.", error)
                records.pop()
        return None

    def commit(self, entries: Sequence[Entry]) -> None:
        """Save these behaviours, together with the run-wide state in `manifest`."""
        written, outdated = {}, []
        for checkpoint, reward, lasting, replay in entries:
            name, steps = checkpoint.behavior, checkpoint.progress["steps"]
            written[name] = checkpoint.to_bytes()
            write_bytes(self.path(name, steps, ".pt"), written[name])
            if replay is not None:
                write_replay(self.path(name, steps, REPLAY), replay)
            outdated += self._leftovers(name, steps)
            before = self.manifest.checkpoints.get(name, [])
            lasting |= any(each.lasting and each.steps == steps for each in before)
            records = [each for each in before if each.lasting and each.steps != steps]
            elo = (checkpoint.progress.get("self_play") or {}).get("rating")
            records.append(Record(steps, reward, time.time(), lasting, elo))
            if (keep := checkpoint.settings.keep_checkpoints) > 0:
                records = records[-(keep + (not lasting)) :]
            self.manifest.checkpoints[name] = records
            gone = {each.steps for each in before} - {each.steps for each in records}
            outdated += [self.path(name, x, suffix) for x in gone for suffix in (".pt", ".onnx")]
        write_json(
            self.folder.manifest, formats.MANIFEST.stamped(cattrs.unstructure(self.manifest))
        )

        for path in outdated:  # first, since the disk may be short of room
            discard(path)
        for name, data in written.items():
            with dispensable():
                write_bytes(self.folder.of(name) / LATEST, data)
        with dispensable():
            write_json(self.folder.status, self._training_status())

    def _leftovers(self, behavior: str, steps: int) -> list[Path]:
        """What a kill left half-written, and all older replay, which may take gigabytes."""
        patterns = (f"{glob.escape(behavior)}-[0-9]*", "best.pt.*", "best.onnx.*")
        ours = (path for each in patterns for path in self.folder.of(behavior).glob(each))
        found = (path for path in ours if path.name.endswith((REPLAY, PARTIAL_SUFFIX)))
        return [path for path in found if path != self.path(behavior, steps, REPLAY)]

    def add_model(self, behavior: str, steps: int, model: bytes) -> Path:
        """Put the export beside its checkpoint, and where users look for the latest."""
        latest = self.folder.path / f"{behavior}.onnx"
        for path in (self.path(behavior, steps, ".onnx"), latest):
            write_bytes(path, model)
        return latest

    def _training_status(self) -> Mapping[str, Any]:
        """The manifest in ML-Agents' terms, for tools that read its file."""
        status: dict[str, dict[str, Any]] = {
            name: {"lesson_num": number} for name, number in self.manifest.lessons.items()
        }
        for name, records in self.manifest.checkpoints.items():
            listed = [
                {
                    "steps": record.steps,
                    "file_path": str(self.path(name, record.steps, ".onnx")),
                    "reward": record.reward,
                    "creation_time": record.creation_time,
                    "auxillary_file_paths": [str(self.path(name, record.steps, ".pt"))],  # sic
                }
                for record in records
            ]
            final = listed[-1] | {"file_path": str(self.folder.path / f"{name}.onnx")}
            status.setdefault(name, {}).update(checkpoints=listed, final_checkpoint=final)
            if records[-1].elo is not None:
                status[name]["elo"] = records[-1].elo
        status["metadata"] = {
            "stats_format_version": "0.3.0",
            "rltrain_version": version("rltrain"),
            "torch_version": str(torch.__version__),
        }
        return status


def _read_manifest(path: Path) -> Manifest:
    try:
        content = formats.MANIFEST.upgraded(json.loads(patiently(path.read_bytes)), path)
        manifest = verified(content, Manifest)
        verified([manifest.seed or 0, *manifest.lessons.values()], list[Count])
        if not all(manifest.checkpoints.values()):
            raise ValueError("a behavior has no checkpoint")
        return manifest
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UsageError(
            f"{path} is damaged. Delete it to resume from each behavior's checkpoint.pt."
        ) from error
