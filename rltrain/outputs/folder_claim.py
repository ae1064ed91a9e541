"""A launch's hold on its run's folder: the lock, the log, and the run that --force replaces."""

import json
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Literal, Self

import filelock

from rltrain import formats
from rltrain.config.settings import CheckpointSettings
from rltrain.errors import RltrainError, RunError, UsageError, redacted
from rltrain.logs import readable
from rltrain.outputs.files import discard, write_watched_json
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.replaced_runs import Replacement
from rltrain.outputs.run_log import keeping_log


class FolderClaim:
    """Locks a run's folder for one launch, and keeps that launch's log and cause of failure there.

    Until `take_folder`, the launch may yet be refused, and an earlier run stays as it was.
    """

    def __init__(self, mode: CheckpointSettings) -> None:
        self.folder, self._mode = RunFolder(Path(mode.results_dir, mode.run_id)), mode

    def __enter__(self) -> Self:
        folder, mode = self.folder, self._mode
        with ExitStack() as stack:
            stack.callback(_lock(folder, mode).release)
            holds_a_run = folder.has_results()
            refuse_earlier_run(mode)
            # Inference saves no weights, so it must leave a trained run as it finds it.
            self.read_only = mode.inference and holds_a_run
            self.logs = folder.logs / "inference" if self.read_only else folder.logs
            self._log = stack.enter_context(keeping_log(self.logs / "run.log"))
            replaces = holds_a_run and not (mode.resume or self.read_only)
            self._replacement = stack.enter_context(Replacement(folder)) if replaces else None
            self._stack = stack.pop_all()
        if not holds_a_run:
            self._log.begin()
        return self

    def take_folder(self, behaviors: Collection[str]) -> None:
        """Move any earlier run aside, and begin the log. The launch starts these behaviours."""
        if self._replacement:
            self._replacement.complete(behaviors)
        if not self.read_only:
            discard(self.folder.summary)  # it tells how an earlier launch ended
        self._log.begin()

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> Literal[False]:
        with self._stack:
            if isinstance(error, Exception | SystemExit) and self._is_this_runs(error):
                self._log.begin()
                self._log.add_failure(error)
                if not self.read_only:
                    self._add_to_summary(error)
        return False

    def _is_this_runs(self, error: BaseException) -> bool:
        """Whether the failure is one of the run in the folder. A refused resume is not."""
        is_failed_resume = self._mode.resume and not isinstance(error, UsageError)
        return self._log.has_begun or is_failed_resume

    def _add_to_summary(self, error: BaseException) -> None:
        summary = {"seconds": 0.0, "behaviors": {}}  # of a run that fails before its first step
        with suppress(OSError, ValueError, TypeError):
            summary |= json.loads(self.folder.summary.read_bytes())
        cause = str(error) if isinstance(error, RltrainError) else repr(error)
        summary |= {"stopped_because": "error", "error": redacted(readable(cause))}
        with suppress(RunError):  # the first failure is the one to report
            write_watched_json(self.folder.summary, formats.SUMMARY.stamped(summary))


def refuse_earlier_run(mode: CheckpointSettings) -> None:
    """Refuse to start in a folder that holds a run, unless the launch says what to do with it."""
    folder = RunFolder(Path(mode.results_dir, mode.run_id))
    # Inference replaces nothing, so it may repeat in a folder that holds no weights.
    repeats = mode.inference and not folder.has_weights()
    if folder.has_results() and not (mode.resume or mode.force or repeats):
        raise UsageError(
            f"{folder} already holds a run. Use --resume to continue it, --force to "
            "replace it, or another --run-id."
        )


def _lock(folder: RunFolder, mode: CheckpointSettings) -> filelock.BaseFileLock:
    """Create and lock the folder. The system releases the lock if the run is killed."""
    lock = filelock.FileLock(folder.lock, timeout=0)
    try:
        if mode.resume and not folder.path.is_dir():
            raise UsageError(
                f"There is no run to resume in {folder}. Check --run-id and --results-dir, "
                "or leave out --resume to start one."
            )
        folder.logs.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(
            f"Another run is writing to {folder}. Wait for it, or choose another --run-id."
        ) from None
    except OSError as error:
        raise RunError(
            f"Cannot write to {folder}: {error.strerror}. Choose another --results-dir."
        ) from error
    return lock
