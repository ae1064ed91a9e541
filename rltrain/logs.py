"""The package's log, on standard error."""

import logging
import sys


class _StandardError(logging.Handler):
    """Looks the stream up for each record, since a live progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except (OSError, ValueError):  # a closed pipe must not end a run
            self.handleError(record)


_handler = _StandardError()
_handler.setFormatter(logging.Formatter("[%(levelname)s] %(message)s"))


def show_logs(debug: bool) -> None:
    """Print records as `[INFO] ...`. Calling it again only changes the level."""
    logger = logging.getLogger("rltrain")
    logger.addHandler(_handler)
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
