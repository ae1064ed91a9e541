"""Writing files so that a kill or a full disk never leaves half of one."""

import json
import logging
import ntpath
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from rltrain.errors import RunError
from rltrain.logs import readable

logger = logging.getLogger(__name__)

PARTIAL_SUFFIX = ".partial"
PAUSES = (0.02, 0.1, 0.4, 1.0, 1.5)  # seconds
WINDOWS_PATH_LIMIT = 260  # characters, unless the machine has long paths enabled

Result = TypeVar("Result")


def long_path(path: Path, room: int = WINDOWS_PATH_LIMIT // 2) -> Path:
    """The path in a form that Windows opens even when `room` more characters are appended to it.

    A short path, and any path on another system, comes back as it is. The log shows the long form
    as users write it, and `rltrain.logs.readable` does the same for any other text.
    """
    if sys.platform == "win32" and len(ntpath.abspath(path)) + room >= WINDOWS_PATH_LIMIT:
        return Path(with_long_path_prefix(ntpath.abspath(path)))
    return path


def with_long_path_prefix(absolute: str) -> str:
    """Windows takes such a path literally, so it must be free of `..` and of forward slashes."""
    if absolute.startswith(("\\\\?\\", "\\\\.\\")):  # prefixed already, or a device
        return absolute
    if absolute.startswith("\\\\"):  # a network share
        return "\\\\?\\UNC" + absolute[1:]
    return "\\\\?\\" + absolute


def retry(action: Callable[..., Result], *arguments: Any, **named: Any) -> Result:
    """Call `action`, and try again for a few seconds if permission is refused.

    Windows refuses to change a file while a virus scanner, a backup or a viewer has it open.
    """
    for pause in PAUSES:
        with suppress(PermissionError):
            return action(*arguments, **named)
        time.sleep(pause)
    return action(*arguments, **named)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an `OSError` in the block into a `RunError` that names the path and likely causes."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {readable(str(path))}: {error.strerror or error}. Check that the disk "
            "has room, that the folder may be written to, and that no other program holds the file "
            "open."
        ) from error


@contextmanager
def best_effort() -> Iterator[None]:
    """Turn a `RunError` into a warning. Use it to write files that the run can do without."""
    try:
        yield
    except RunError as error:
        logger.warning("%s The run can do without it, but it is out of date.", error)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file, which replaces `path` only if the block ends without an error."""
    # Windows' limit for a folder is 12 characters lower, which also leaves room for the suffix.
    target = long_path(path, room=12)
    partial = target.with_name(target.name + PARTIAL_SUFFIX)
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with retry(lambda: partial.open("wb")) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            retry(partial.replace, target)
        except BaseException:
            with suppress(OSError):  # which would hide the cause
                partial.unlink()
            raise


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def write_json(path: Path, data: Any) -> None:
    write_bytes(path, _as_json(data))


def write_watched_json(path: Path, data: Any) -> None:
    """Write a file that other programs keep open to watch a run, and that no resume needs.

    Windows refuses to replace an open file, but most readers allow it to be overwritten. That is
    the last resort, since a kill could then leave half of the file.
    """
    try:
        write_json(path, data)
    except RunError as error:
        target = long_path(path, room=0)
        if not (isinstance(error.__cause__, PermissionError) and os.access(target, os.F_OK)):
            raise
        with writing(path), target.open("r+b") as file:
            file.write(_as_json(data))
            file.truncate()


def _as_json(data: Any) -> bytes:
    return (json.dumps(data, indent=2) + "\n").encode()


def discard(path: Path) -> None:
    """Remove a file, and only warn if that fails, as on Windows while a program has it open."""
    try:
        retry(long_path(path, room=0).unlink, missing_ok=True)
    except OSError as error:
        logger.warning("Cannot remove %s: %s.", path, error.strerror)
