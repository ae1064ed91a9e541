"""The manifest: which checkpoints make up a run, and the state that its behaviours share."""

import json
import logging
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypedDict

import cattrs
import torch
from attrs import Factory, define, evolve, frozen

from rltrain import formats
from rltrain.errors import UsageError
from rltrain.outputs.files import retry, write_json, write_watched_json
from rltrain.outputs.folder import BEST, BEST_MODEL, LATEST, RunFolder
from rltrain.outputs.validation import Count, verified

logger = logging.getLogger(__name__)

STATUS_METADATA = {
    "stats_format_version": "0.3.0",
    "rltrain_version": version("rltrain"),
    "torch_version": str(torch.__version__),
}


@frozen
class CheckpointRecord:
    """The manifest's entry for one numbered checkpoint."""

    steps: Count
    reward: float | None
    creation_time: float
    lasting: bool  # if false, the next checkpoint replaces it
    elo: float | None = None


class _LessonProgress(TypedDict, total=False):
    returns: dict[str, list[float]]  # by behaviour
    statistics: dict[str, dict[str, list[float]]]  # by behaviour, and then by measure
    measures: dict[str, float]  # by parameter


@define
class Manifest:
    """The content of run_logs/manifest.json."""

    # Random, and the same in every launch of one run. None until a run without one is resumed.
    identity: str | None = None
    seed: int | None = None
    seconds: float = 0.0
    phases: dict[str, float] = Factory(dict)  # seconds in each phase of the training loop
    lessons: dict[str, int] = Factory(dict)
    lesson_progress: _LessonProgress = Factory(lambda: _LessonProgress())
    learning_team: int | None = None  # in self-play
    checkpoints: dict[str, list[CheckpointRecord]] = Factory(dict)  # by behaviour, oldest first
    inherited: list[str] = Factory(list)  # behaviours that had checkpoints before the manifest
    inherited_ratings: dict[str, float] = Factory(dict)  # which ML-Agents' checkpoints lack
    # By behaviour, the step that checkpoint.pt still holds until a commit has renewed it. This
    # tells a copy that a kill left behind from one that the user put there to go back.
    outdated_copies: dict[str, Count] = Factory(dict)
    ships_best: list[str] = Factory(list)  # behaviours whose model is best.pt's, not the latest's
    # These tell which of the runs that --force has replaced may go.
    has_updated: bool = True  # a network, in any checkpoint
    is_established: bool = True  # it has saved an update, other than on failing

    def add_checkpoint(self, behavior: str, record: CheckpointRecord, keep: int) -> set[Count]:
        """List a new checkpoint, and return the steps of the earlier ones that it displaces.

        At most `keep` lasting checkpoints stay listed, or all of them if `keep` is not positive.
        """
        steps = record.steps
        before = [each for each in self.checkpoints.get(behavior, []) if each.steps <= steps]
        if before and before[-1].steps != steps:
            self.outdated_copies.setdefault(behavior, before[-1].steps)
        lasting = record.lasting or any(each.lasting and each.steps == steps for each in before)
        records = [each for each in before if each.lasting and each.steps != steps]
        records.append(evolve(record, lasting=lasting))
        if keep > 0:
            room = keep if lasting else keep + 1
            records = records[-room:]
        self.checkpoints[behavior] = records
        return {each.steps for each in before} - {each.steps for each in records}

    def note_copy_renewed(self, behavior: str) -> None:
        """Note that the behaviour's checkpoint.pt is a copy of its newest checkpoint again."""
        self.outdated_copies.pop(behavior, None)


def read_manifest(folder: RunFolder) -> Manifest | None:
    """Read the run's manifest. Return None if it is damaged or absent, as in an ML-Agents run."""
    path = folder.manifest
    try:
        content = formats.MANIFEST.upgraded(json.loads(retry(path.read_bytes)), path)
        manifest = verified(content, Manifest)
        verified([manifest.seed or 0, *manifest.lessons.values()], list[Count])
        if not all(manifest.checkpoints.values()):
            raise ValueError("a behavior has no checkpoint")
        return manifest
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, RecursionError):
        logger.warning("%s is damaged, so the checkpoints are found by their names.", path)
        return None


def own_files(folder: RunFolder, manifest: Manifest | None) -> set[Path]:
    """The checkpoints and models that the run lists as its own, whether or not they exist.

    Without a manifest, ML-Agents' list counts or, failing that, the names of the numbered files.
    """
    if manifest:
        steps = {
            name: {each.steps for each in records} for name, records in manifest.checkpoints.items()
        }
        unlisted = manifest.inherited
    else:
        steps = _steps_in_status(folder)
        present = {path.parent.name for path in folder.matching("*/*.pt") if folder.is_run()}
        unlisted = list(present - steps.keys())
    for name in filter(folder.allows, unlisted):
        steps[name] = {*steps.get(name, ()), *map(Count, folder.numbered_files(name, ".pt"))}
    files = set()
    for name in filter(folder.allows, steps):
        files |= {folder.numbered(name, n, kind) for n in steps[name] for kind in (".pt", ".onnx")}
        files |= {folder.of(name) / each for each in (LATEST, BEST, BEST_MODEL)}
        files.add(folder.model(name))
    return files


def _steps_in_status(folder: RunFolder) -> dict[str, set[Count]]:
    try:
        entries = json.loads(folder.status.read_bytes()).items()
        listed = {name: each["checkpoints"] for name, each in entries if each.get("checkpoints")}
        return {name: {Count(int(x["steps"])) for x in each} for name, each in listed.items()}
    except (OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError):
        return {}


def run_of(path: Path) -> RunFolder | None:
    """The run that `path` is the folder of, or that lists it as a file or a behaviour's folder."""
    path = RunFolder(Path(os.path.normpath(path.absolute()))).path
    if RunFolder(path).is_run():
        return RunFolder(path)
    for folder in map(RunFolder, path.parents[:2]):
        files = own_files(folder, read_manifest(folder)) if folder.is_run() else ()
        if any(path in (each, each.parent) for each in files):
            return folder
    return None


def write_manifest(folder: RunFolder, manifest: Manifest) -> None:
    write_json(folder.manifest, formats.MANIFEST.stamped(cattrs.unstructure(manifest)))


def read_training_status(folder: RunFolder) -> Manifest:
    """Make a manifest from ML-Agents' training_status.json, which has lessons and ratings."""
    path = folder.status
    try:
        entries = json.loads(path.read_bytes()).items()
        lessons = {name: int(each["lesson_num"]) for name, each in entries if "lesson_num" in each}
        ratings = {name: float(each["elo"]) for name, each in entries if "elo" in each}
        verified([*lessons.values()], list[Count])
        return Manifest(lessons=lessons, inherited_ratings=ratings)
    except (OSError, ValueError, TypeError, AttributeError, OverflowError):
        logger.warning("%s is missing or damaged, so any lessons and ratings start again.", path)
        return Manifest()


def write_training_status(folder: RunFolder, manifest: Manifest) -> None:
    """Write the manifest in ML-Agents' terms, for tools that read its file."""
    status: dict[str, dict[str, Any]] = {
        name: {"lesson_num": number} for name, number in manifest.lessons.items()
    }
    for name, records in manifest.checkpoints.items():
        stem = Path(str(folder), name, name)
        listed = [
            {
                "steps": record.steps,
                "file_path": f"{stem}-{record.steps}.onnx",
                "reward": record.reward,
                "creation_time": record.creation_time,
                "auxillary_file_paths": [f"{stem}-{record.steps}.pt"],  # sic
            }
            for record in records
        ]
        final = listed[-1] | {"file_path": f"{stem.parent}.onnx"}
        status.setdefault(name, {}).update(checkpoints=listed, final_checkpoint=final)
        if records[-1].elo is not None:
            status[name]["elo"] = records[-1].elo
    write_watched_json(folder.status, status | {"metadata": STATUS_METADATA})
