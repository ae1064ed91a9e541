"""Keeping the package's log in a run's folder, whatever the console shows of it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rltrain.errors import redacted
from rltrain.logs import readable

MOST_WAITING_LINES = 10_000


class RunLog(logging.Handler):
    """Appends to a file. Lines wait in memory until `begin`, and while it cannot be written."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s [%(levelname)s] %(message)s"))
        self.has_begun = False
        self._path = path
        self._waiting: list[str] = []

    def begin(self) -> None:
        """Write from now on. Until now, the folder may have belonged to another run."""
        self.has_begun = True
        self._write()

    def add_failure(self, error: BaseException) -> None:
        """Keep the error with its traceback. Showing it is left to whoever catches it."""
        details = type(error), error, error.__traceback__
        self.handle(logging.LogRecord("rltrain", logging.ERROR, "", 0, "%s", (error,), details))

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = redacted(readable(self.format(record)))
        except Exception:
            self.handleError(record)
            return
        if len(self._waiting) < MOST_WAITING_LINES:
            self._waiting.append(f"{line}\n")
        if self.has_begun:
            self._write()

    def _write(self) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(self._waiting)
            self._waiting.clear()


class _AsBefore(logging.Handler):
    """Hands on the records that a logger would have handled, to where it would have sent them."""

    def __init__(self, logger: logging.Logger) -> None:
        super().__init__()
        self._least = logger.getEffectiveLevel()
        self._former = former = logging.Logger(logger.name)
        former.handlers, former.parent = logger.handlers, logger.parent
        former.propagate = logger.propagate

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.INFO <= record.levelno < self._least:
            self._former.handle(record)


@contextmanager
def keeping_log(path: Path) -> Iterator[RunLog]:
    """Give a `RunLog` all records from INFO up, also in a program that shows only warnings."""
    logger, log = logging.getLogger("rltrain"), RunLog(path)
    level, handlers, parent = logger.level, logger.handlers, logger.parent
    as_before = _AsBefore(logger)
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    logger.handlers, logger.parent = [log, as_before], None
    try:
        yield log
    finally:
        log.has_begun = False
        logger.handlers, logger.parent = handlers, parent
        logger.setLevel(level)
