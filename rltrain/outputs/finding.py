"""Finding the checkpoint that a path stands for: a `.pt`, a behaviour's folder or a run's."""

from pathlib import Path

from rltrain.errors import UsageError

LATEST = "checkpoint.pt"


def checkpoints_in(run: Path) -> dict[str, Path]:
    """Each behaviour's latest, if `run` is a run's folder."""
    return {path.parent.name: path for path in sorted(run.glob(f"*/{LATEST}"))}


def find_checkpoint(path: Path, behavior: str | None = None) -> Path:
    """`behavior` chooses within a run's folder. It may be left out if the run has only one."""
    if not path.is_dir():
        return path
    if (path / LATEST).exists():
        return path / LATEST
    found = checkpoints_in(path)
    if not found:
        raise UsageError(f"{path} holds no checkpoint. Name a run's folder, or a .pt file.")
    if behavior is None and len(found) == 1:
        [behavior] = found
    names = ", ".join(map(repr, found))
    if behavior is None:
        raise UsageError(f"{path} holds the behaviors {names}. Choose one with --behavior.")
    if behavior not in found:
        raise UsageError(f"{path} has no checkpoint of {behavior!r}, only of {names}.")
    return found[behavior]
