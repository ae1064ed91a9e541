"""A run's results folder, in ML-Agents' layout."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from rltrain.config.names import check_folder_name
from rltrain.config.settings import CheckpointSettings
from rltrain.errors import RunError, UsageError
from rltrain.outputs.curves import EVENT_FILES
from rltrain.outputs.files import discard, patiently, writing
from rltrain.outputs.finding import LATEST

LOOP_PHASES = ("environment", "acting", "learning", "evaluating", "recording")  # in timers.json


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.logs = path / "run_logs"
        self.configuration = path / "configuration.yaml"
        self.manifest = self.logs / "manifest.json"
        self.summary = self.logs / "summary.json"
        self.timers = self.logs / "timers.json"
        self.status = self.logs / "training_status.json"
        self.lock = self.logs / "lock"

    def of(self, behavior: str) -> Path:
        if reason := check_folder_name(behavior):
            raise UsageError(f"The behavior name {reason}. Rename the behavior.")
        if behavior.lower() in (self.logs.name, self.configuration.name):
            raise UsageError(f"The behavior name {behavior!r} is taken. Rename the behavior.")
        return self.path / behavior

    def has_results(self) -> bool:
        """A launch that failed before it trained leaves none, and so needs no --force."""
        return self.manifest.exists() or any(self.path.glob("*/*.pt"))

    def forget_results(self) -> None:
        """Remove what would be taken for part of a new run. Numbered checkpoints stay."""
        patterns = (LATEST, "best.pt", "best.onnx")
        found = [path for pattern in patterns for path in self.path.glob(f"*/{pattern}")]
        for path in (self.manifest, self.summary, *found):
            with writing(path):
                patiently(path.unlink, missing_ok=True)
        for path in self.path.glob(f"*/{EVENT_FILES}"):
            discard(path)  # TensorBoard may hold it, and then hides its points


@contextmanager
def claim_folder(settings: CheckpointSettings) -> Iterator[RunFolder]:
    """Hold the run's folder against other runs. The system lets go of it if this one is killed."""
    folder = RunFolder(Path(settings.results_dir, settings.run_id))
    lock = filelock.FileLock(folder.lock, timeout=0)
    try:
        if settings.resume and not folder.path.is_dir():
            raise UsageError(
                f"There is no run to resume in {folder.path}. Check --run-id and --results-dir, "
                "or leave out --resume to start one."
            )
        folder.logs.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(
            f"Another run is writing to {folder.path}. Wait for it, or choose another --run-id."
        ) from None
    except OSError as error:
        raise RunError(
            f"Cannot write to {folder.path}: {error.strerror}. Choose another --results-dir."
        ) from error
    try:
        if folder.has_results() and not (settings.resume or settings.force):
            raise UsageError(
                f"{folder.path} already holds a run. Use --resume to continue it, --force to "
                "overwrite it, or another --run-id."
            )
        yield folder
    finally:
        lock.release()
