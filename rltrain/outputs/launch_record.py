"""What one launch does to its run's folder: taking it over, and leaving its log and its failure."""

import json
from collections.abc import Collection
from contextlib import ExitStack, suppress
from types import TracebackType
from typing import Literal, Self

from rltrain import formats
from rltrain.config.settings import CheckpointSettings
from rltrain.errors import RltrainError, RunError, UsageError, redacted
from rltrain.logs import readable
from rltrain.outputs.files import discard, write_watched_json
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.replaced_runs import Replacement
from rltrain.outputs.run_log import keeping_log


class LaunchRecord:
    """Keeps the log, and the cause of a failure, without touching a run that is not this one.

    Until `take_folder`, a launch may yet be refused, and an earlier run stays as it was.
    """

    def __init__(self, folder: RunFolder, mode: CheckpointSettings) -> None:
        self._folder, self._resumes, self._held_a_run = folder, mode.resume, folder.has_results()
        # Inference saves no weights, so it must leave a trained run as it finds it.
        self.read_only = mode.inference and self._held_a_run
        self.logs = folder.logs / "inference" if self.read_only else folder.logs
        replaces = self._held_a_run and not (mode.resume or self.read_only)
        self._replacement = Replacement(folder) if replaces else None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._log = stack.enter_context(keeping_log(self.logs / "run.log"))
            if self._replacement:
                stack.enter_context(self._replacement)
            self._stack = stack.pop_all()
        if not self._held_a_run:
            self._log.begin()
        return self

    def take_folder(self, behaviors: Collection[str]) -> None:
        """Make the folder this launch's, whose first behaviours these are."""
        if self._replacement:
            self._replacement.complete(behaviors)
        if not self.read_only:
            discard(self._folder.summary)  # it tells how an earlier launch ended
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
        is_failed_resume = self._resumes and not isinstance(error, UsageError)
        return self._log.has_begun or is_failed_resume

    def _add_to_summary(self, error: BaseException) -> None:
        summary = {"seconds": 0.0, "behaviors": {}}  # of a run that fails before its first step
        with suppress(OSError, ValueError, TypeError):
            summary |= json.loads(self._folder.summary.read_bytes())
        cause = str(error) if isinstance(error, RltrainError) else repr(error)
        summary |= {"stopped_because": "error", "error": redacted(readable(cause))}
        with suppress(RunError):  # the first failure is the one to report
            write_watched_json(self._folder.summary, formats.SUMMARY.stamped(summary))
