"""Finding the checkpoint that a path stands for: a `.pt`, a behaviour's folder or a run's.

Resuming and every command that takes a run's folder go through here, so that they all agree.
"""

import filecmp
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rltrain.errors import UsageError
from rltrain.formats import NewerFormat
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.files import long_path
from rltrain.outputs.folder import BEST, LATEST, RunFolder
from rltrain.outputs.manifest import Manifest, read_manifest
from rltrain.outputs.mlagents import MLAgentsCheckpoint, read_any_checkpoint

logger = logging.getLogger(__name__)


class FoundCheckpoint(NamedTuple):
    """A checkpoint that was read, and the file that it came from."""

    checkpoint: Checkpoint | MLAgentsCheckpoint
    path: Path
    unreadable: tuple[Path, ...] = ()  # files that were tried first, and could not be read


def find_checkpoint(
    path: Path, behavior: str | None = None, *, shipped: bool = False
) -> FoundCheckpoint:
    """Read the checkpoint that `path` stands for.

    `behavior` chooses within a run's folder. It may be left out if the run has only one. A folder
    stands for its latest checkpoint or, with `shipped`, for that of its model to ship.
    """
    path, choose = long_path(path), shipped_checkpoint if shipped else current_checkpoint
    if not path.is_dir():
        return FoundCheckpoint(read_any_checkpoint(path), path)
    folder = RunFolder(path)
    names = behaviors_in(folder, manifest := read_manifest(folder))
    if (path / LATEST).exists() or not names:  # the folder of a behaviour
        own = Path(os.path.normpath(path.absolute()))  # `resolve` fails on some of Windows' drives
        folder, behavior = RunFolder(own.parent), own.name
        manifest = read_manifest(folder)
        if not _has_checkpoints(folder, behavior):
            raise UsageError(f"{path} holds no checkpoint. Name a run's folder, or a .pt file.")
        return choose(folder, behavior, manifest)
    listed = ", ".join(map(repr, names))
    if behavior is None and len(names) > 1:
        raise UsageError(f"{path} holds the behaviors {listed}. Choose one with --behavior.")
    if behavior is not None and behavior not in names:
        raise UsageError(f"{path} has no checkpoint of {behavior!r}, only of {listed}.")
    return choose(folder, behavior or names[0], manifest)


def behaviors_in(folder: RunFolder, manifest: Manifest | None) -> list[str]:
    """The behaviours of which a run's folder holds a checkpoint."""
    names = {path.parent.name for path in folder.matching("*/*.pt")}
    if manifest:  # an earlier release's --force left the checkpoints of behaviours that are gone
        listed = {*manifest.checkpoints, *manifest.inherited}
        names = {name for name in names if name in listed or (folder.path / name / LATEST).exists()}
    names = {name for name in names if _has_checkpoints(folder, name)}
    return sorted(name for name in names if not _is_copy(folder, name, names))


def current_checkpoint(
    folder: RunFolder, behavior: str, manifest: Manifest | None
) -> FoundCheckpoint:
    """Read the behaviour's latest checkpoint. If that is damaged, warn and use the one before."""
    candidates, failures = _candidates(folder, behavior, manifest), {}
    records = manifest.checkpoints.get(behavior) if manifest else None
    outdated = manifest.outdated_copies.get(behavior) if manifest else None
    for path in candidates:
        try:
            checkpoint = read_any_checkpoint(folder.shown(path))
        except NewerFormat:
            raise
        except UsageError as error:
            failures[path] = error
            continue
        is_other = records and path.name == LATEST and checkpoint.steps != records[-1].steps
        if is_other and checkpoint.steps == outdated:
            continue
        for failure in failures.values():
            logger.warning("%s Using %s in its place.", failure, path.name)
        if records and is_other:
            logger.warning(
                "%s was replaced by a checkpoint of step %d, so that counts as the latest. The "
                "run had reached step %d.",
                *(folder.shown(path), checkpoint.steps, records[-1].steps),
            )
        return FoundCheckpoint(checkpoint, folder.shown(path), tuple(failures))
    reasons = " ".join(map(str, failures.values()))
    raise UsageError(f"{folder} has no whole checkpoint of {behavior!r}. {reasons}".strip())


def shipped_checkpoint(
    folder: RunFolder, behavior: str, manifest: Manifest | None
) -> FoundCheckpoint:
    """Read the checkpoint of BEHAVIOR.onnx, and say which it is, since the run may train on."""
    found = _latest_or_best(folder, behavior, manifest)
    steps = found.checkpoint.steps
    remark = "" if steps else ", which its run saved before it began to train"
    logger.info("The model of %s is %s, of step %d%s.", behavior, found.path, steps, remark)
    return found


def _latest_or_best(folder: RunFolder, behavior: str, manifest: Manifest | None) -> FoundCheckpoint:
    """The latest checkpoint, unless the run chose best.pt over it."""
    current = current_checkpoint(folder, behavior, manifest)
    if not (manifest and behavior in manifest.ships_best and behavior in manifest.checkpoints):
        return current
    if current.checkpoint.steps != manifest.checkpoints[behavior][-1].steps:
        return current  # the user went back to it, and the choice was about another
    path = folder.shown(folder.of(behavior) / BEST)
    try:
        return FoundCheckpoint(read_any_checkpoint(path), path)
    except NewerFormat:
        raise
    except UsageError as error:
        raise UsageError(
            f"{error} It is the checkpoint of the run's model. To use the last one in its place, "
            f"name {current.path}."
        ) from error


def _candidates(folder: RunFolder, behavior: str, manifest: Manifest | None) -> list[Path]:
    """The behaviour's checkpoints, in the order in which they are tried.

    checkpoint.pt is a copy of the newest. Where it differs it comes first, since users go back by
    copying an earlier checkpoint over it.
    """
    numbered = list(folder.numbered_files(behavior, ".pt").values())
    if manifest and (records := manifest.checkpoints.get(behavior)):
        listed = [folder.numbered(behavior, record.steps, ".pt") for record in records]
        numbered = [path for path in listed if path in numbered]
    copy, best = (folder.of(behavior) / name for name in (LATEST, BEST))
    order = [copy, *reversed(numbered), best]
    with suppress(OSError):
        if numbered and filecmp.cmp(copy, numbered[-1], shallow=False):
            order[:2] = numbered[-1], copy  # the numbered name is more useful in a log
    return [path for path in order if path.exists()]


def _has_checkpoints(folder: RunFolder, name: str) -> bool:
    return folder.allows(name) and bool(_candidates(folder, name, None))


def _is_copy(folder: RunFolder, name: str, behaviors: set[str]) -> bool:
    """Whether this is a user's copy of another behaviour's folder, as "Walker - Copy" would be."""
    stems = {path.stem.rpartition("-")[0] for path in folder.of(name).glob("*-*.pt")}
    return name not in stems and bool(stems & behaviors)
