"""Writing files so that a kill or a full disk never leaves half of one."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from rltrain.errors import RunError

logger = logging.getLogger(__name__)

PARTIAL_SUFFIX = ".partial"
PAUSES = (0.02, 0.1, 0.4, 1.0, 1.5)  # seconds

Result = TypeVar("Result")


def patiently(action: Callable[..., Result], *arguments: Any, **named: Any) -> Result:
    """Wait out a scanner, backup or viewer: Windows refuses to change a file that one has open."""
    for pause in PAUSES:
        with suppress(PermissionError):
            return action(*arguments, **named)
        time.sleep(pause)
    return action(*arguments, **named)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explain the system's refusals to write there."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror or error}. Check that the disk has room, that "
            "the folder may be written to, and that no other program holds the file open."
        ) from error


@contextmanager
def dispensable() -> Iterator[None]:
    """For files that only repeat what is stored elsewhere, and so are not worth a run."""
    try:
        yield
    except RunError as error:
        logger.warning("%s The run can do without it, but it is out of date.", error)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with patiently(lambda: partial.open("wb")) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            patiently(partial.replace, path)
        except BaseException:
            with suppress(OSError):  # which would hide the cause
                partial.unlink()
            raise


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def write_json(path: Path, data: Any) -> None:
    write_bytes(path, (json.dumps(data, indent=2) + "\n").encode())


def discard(path: Path) -> None:
    """Remove a file that may as well stay, as it must on Windows while a program has it open."""
    try:
        patiently(path.unlink, missing_ok=True)
    except OSError as error:
        logger.warning("Cannot remove %s: %s.", path, error.strerror)
