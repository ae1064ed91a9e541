"""The package's log on standard error, and standard streams whose failure cannot end a run."""

import io
import logging
import os
import re
import sys
from contextlib import suppress
from functools import cache
from typing import Any, TextIO

# The `\\?\` or `\\?\UNC\` of a long Windows path. An OSError's text doubles each backslash.
_LONG_PATH_PREFIX = re.compile(r"(\\\\?)\1\?\1(?:(?=[A-Za-z]:)|(UNC)\1)")


def readable(text: str) -> str:
    """The text with its Windows paths as users write them, without the prefix of a long path."""
    return _LONG_PATH_PREFIX.sub(lambda found: 2 * found[1] if found[2] else "", text)


class _StandardError(logging.Handler):
    """Logs to standard error, looked up each time since a progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError, ValueError):  # the stream is closed or full
            try:
                line = readable(self.format(record))
            except Exception:
                self.handleError(record)
            else:
                if sys.stderr is not None:
                    print(line, file=sys.stderr, flush=True)


_handler = _StandardError()
_handler.setFormatter(logging.Formatter("[%(levelname)s] %(message)s"))


def show_logs(debug: bool) -> None:
    """Print records as `[INFO] ...`. Calling it again only changes the level."""
    logger = logging.getLogger("rltrain")
    logger.addHandler(_handler)
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    # An environment's library may give the root logger a handler, which would repeat each line.
    logger.propagate = False


class LossyOutput(io.RawIOBase):
    """Passes bytes on to a standard stream, and drops those that the stream refuses.

    Each write is tried anew, so a log goes on once a full disk has room again.
    """

    mode = "wb"

    def __init__(self, stream: TextIO | None) -> None:
        self.error: OSError | None = None  # the latest refusal
        self._stream = stream  # None if the process was started without it, as by pythonw
        self._target: Any = (
            getattr(stream.buffer, "raw", stream.buffer) if stream else io.FileIO(os.devnull, "w")
        )
        self.name = self._target.name

    def write(self, data: Any) -> int:
        try:
            if self._stream is None:
                raise OSError("it is closed")
            written = self._target.write(data)
            if written is None:  # another program has made the stream non-blocking
                raise OSError("it is full")
        except OSError as error:
            self.error = error
            return len(data)
        return written

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._target.fileno()

    def isatty(self) -> bool:
        return self._stream is not None and self._target.isatty()


def protect_streams() -> LossyOutput | None:
    """Make `sys.stdout` and `sys.stderr` UTF-8 streams on which a write never raises.

    This covers what an environment prints, and the flush at exit, whose failure would make the exit
    status 120. A stream that the caller has redirected within Python is left alone. Returns what
    lies under the new `sys.stdout`, whose `error` tells whether anything was lost.
    """
    # A closed standard descriptor would be given to the next file that is opened, such as a
    # checkpoint, and native libraries would then print into that file.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)

    if sys.stderr is sys.__stderr__:
        sys.stderr = _text_stream(LossyOutput(sys.stderr), sys.stderr, line_buffering=True)
    if sys.stdout is not sys.__stdout__:
        return None
    output = LossyOutput(sys.stdout)
    is_unbuffered = getattr(sys.stdout, "write_through", False)  # as under `python -u`
    sys.stdout = _text_stream(output, sys.stdout, line_buffering=output.isatty() or is_unbuffered)
    return output


def _text_stream(output: LossyOutput, original: TextIO | None, line_buffering: bool) -> TextIO:
    # A terminal has its own encoding. A file or a pipe gets UTF-8, whatever Windows' code page is.
    encoding = original.encoding if original and output.isatty() else "utf-8"
    stream = io.TextIOWrapper(
        io.BufferedWriter(output), encoding, "backslashreplace", line_buffering=line_buffering
    )
    vars(stream)["mode"] = "w"  # as `open` sets it
    return stream


once_logger = logging.getLogger(f"{__name__}.once")


@cache
def warn_once(message: str) -> None:
    """Log a warning once in this process, however many copies of the environment cause it."""
    once_logger.warning(message)
