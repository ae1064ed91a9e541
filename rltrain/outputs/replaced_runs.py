"""The runs that --force has replaced. Each lies whole in a numbered folder within run_logs/.

Only the files that a trainer writes are moved or removed. A user's own files stay where they are.
"""

import glob
import logging
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from rltrain.errors import RunError
from rltrain.outputs.curves import EVENT_FILES
from rltrain.outputs.files import PARTIAL_SUFFIX, discard, retry, writing
from rltrain.outputs.folder import BEST, BEST_MODEL, LATEST, RunFolder
from rltrain.outputs.manifest import Manifest, read_manifest

logger = logging.getLogger(__name__)

PREFIX = "replaced-"
# A launch writes these before it is known whether it can train at all.
OPENING_FILES = (
    "run_logs/Player-*.log",
    "run_logs/*/Player-*.log",
    "run_logs/wandb.json",
    "run_logs/mlflow.json",
)
LOG_FILES = (
    *("run.log", "inference/run.log", "progress.csv", "advice.txt", "backup/**/*"),
    *("summary.json", "timers.json", "training_status.json", "launch.json", "manifest.json"),
)
BEHAVIOR_FILES = (
    *(LATEST, BEST, BEST_MODEL, EVENT_FILES, f"inference/{EVENT_FILES}", "graphs/*.dot"),
    # ML-Agents writes the rest.
    *("last_replay_buffer.hdf5", "checkpoint", "*.ckpt*", "raw_graph_def.pb"),
    "frozen_graph_def.pb",
)
NUMBERED_SUFFIXES = (".pt", ".onnx", ".replay.npz", ".nn")


class Replacement:
    """Moves the run in a folder aside. If the block ends before `complete`, the run stays."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._unfinished = RunFolder(folder.logs / f"replaced{PARTIAL_SUFFIX}")
        self._moved: list[Path] = []  # by their former places

    def __enter__(self) -> Self:
        self._move(self._folder.matching(*OPENING_FILES))
        return self

    def __exit__(self, *_: object) -> None:
        self._move_back()

    def complete(self, new_behaviors: Collection[str]) -> None:
        """Move the rest of the run, and whatever lies where these behaviours will write."""
        folder = self._folder
        number = max(_replaced_runs(folder), default=0) + 1
        copy = folder.logs / f"{PREFIX}{number}"
        self._move(_results(folder, new_behaviors))
        if self._moved:
            with writing(copy):
                retry(self._unfinished.path.rename, copy)
            logger.info("The earlier run is kept in %s, until a later --force.", folder.shown(copy))
        _remove_empty_folders(folder, self._moved)
        self._moved.clear()

    def _place(self, path: Path) -> Path:
        return self._unfinished.path / path.relative_to(self._folder.path)

    def _move(self, paths: Iterable[Path]) -> None:
        for path in paths:
            try:
                self._place(path).parent.mkdir(parents=True, exist_ok=True)
                _move_file(path, self._place(path))
            except OSError as error:
                self._move_back()
                raise RunError(
                    f"Cannot move {self._folder.shown(path)} out of the new run's way: "
                    f"{error.strerror}. Close the program that holds it open, or choose another "
                    "--run-id. The earlier run is as it was."
                ) from error
            self._moved.append(path)

    def _move_back(self) -> None:
        for path in self._moved:
            if not (path.suffix == ".log" and path.exists()):  # it tells why this launch failed
                with suppress(OSError):  # the next replacement takes in what is left
                    retry(self._place(path).replace, path)
        _remove_empty_folders(self._folder, map(self._place, self._moved))
        self._moved.clear()


def prune_replaced_runs(folder: RunFolder, *, is_established: bool) -> None:
    """Remove all but the latest replaced run, and the latest that trained without failing early.

    Until the present run `is_established` in that way too, only those that learned nothing go.
    """
    runs = list(_replaced_runs(folder).values())
    if len(runs) < 2:
        return
    manifests = {each: read_manifest(each) or Manifest() for each in runs if each.has_weights()}
    if is_established:
        kept = [run for run, manifest in manifests.items() if manifest.is_established][-1:]
    else:
        kept = [run for run, manifest in manifests.items() if manifest.has_updated]
    for run in (each for each in runs[:-1] if each not in kept):
        files = [*run.matching(*OPENING_FILES), *run.matching("run_logs/lock"), *_results(run, ())]
        for path in files:
            discard(path)
        _remove_empty_folders(folder, files)
        if files:
            logger.info("The run that --force left in %s is removed.", folder.shown(run.path))


def _replaced_runs(folder: RunFolder) -> dict[int, RunFolder]:
    """By number, oldest first."""
    found = {path.name.removeprefix(PREFIX): path for path in folder.logs.glob(f"{PREFIX}*")}
    numbers = sorted(filter(str.isdecimal, found), key=int)
    return {int(number): RunFolder(found[number]) for number in numbers}


def _results(folder: RunFolder, also: Collection[str]) -> list[Path]:
    """The files of the run's behaviours and of those named in `also`, then those of the run."""
    manifest = read_manifest(folder)
    names = {*also, *manifest.checkpoints, *manifest.inherited} if manifest else {*also}
    folders = (path.name for path in folder.path.iterdir() if path.is_dir())
    names |= {name for name in folders if folder.allows(name) and _is_behavior(folder, name)}
    paths = []
    for name in sorted(filter(folder.allows, names)):
        half_written = f"{glob.escape(name)}-[0-9]*{PARTIAL_SUFFIX}"
        paths += folder.matching(
            *(f"{glob.escape(name)}/{each}" for each in (*BEHAVIOR_FILES, half_written))
        )
        paths += _numbered(folder, name)
        paths += [folder.model(name), folder.path / f"{name}.nn"]
    paths += [folder.configuration, *folder.matching(*(f"run_logs/{each}" for each in LOG_FILES))]
    return [path for path in dict.fromkeys(paths) if path.is_file()]


def _numbered(folder: RunFolder, name: str) -> list[Path]:
    return [path for x in NUMBERED_SUFFIXES for path in folder.numbered_files(name, x).values()]


def _is_behavior(folder: RunFolder, name: str) -> bool:
    """Whether a trainer made this folder. A user's copy of one has another's name on its files."""
    place = folder.of(name)
    has_only_curves = any(place.glob(EVENT_FILES)) and not any(place.glob("*-*.pt"))
    return has_only_curves or bool(_numbered(folder, name))


def _move_file(path: Path, place: Path) -> None:
    try:
        retry(path.replace, place)
    except PermissionError:
        if not path.match(EVENT_FILES):
            raise
        shutil.copyfile(path, place)  # TensorBoard holds it. The new run's file hides its points.


def _remove_empty_folders(folder: RunFolder, former_files: Iterable[Path]) -> None:
    parents = {each for path in former_files for each in path.parents}
    for path in sorted((each for each in parents if folder.path in each.parents), reverse=True):
        with suppress(OSError):  # it is not empty
            path.rmdir()
