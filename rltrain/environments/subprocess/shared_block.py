"""A block of memory that the trainer and one worker both map.

`multiprocessing.shared_memory` is not used. Before Python 3.13, attaching to a block there starts a
process that later removes the block. On Windows and macOS it also rounds the size up to whole
pages, so the two sides can disagree on how much fits.
"""

import mmap
import os
import sys
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":

    def create_block(size: int) -> tuple[mmap.mmap, str]:
        """A new block of exactly `size` bytes, and the name by which a worker attaches to it."""
        name = f"rltrain-{uuid.uuid4().hex}"
        return attach_block(name, size), name

    def attach_block(name: str, size: int) -> mmap.mmap:
        return mmap.mmap(-1, size, tagname=name)

    def remove_name(name: str) -> None:
        """Windows removes the name by itself, with the last process that has the block open."""

else:

    def create_block(size: int) -> tuple[mmap.mmap, str]:
        # Linux keeps the files of /dev/shm in memory.
        folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir()
        path = Path(folder, f"rltrain-{uuid.uuid4().hex}")
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with os.fdopen(descriptor, "r+b") as file:
                # Written, so that a lack of room is an error here, and not a crash at first use.
                file.write(bytes(size))
                file.flush()
                return mmap.mmap(descriptor, size), str(path)
        except BaseException:
            path.unlink()
            raise

    def attach_block(name: str, size: int) -> mmap.mmap:
        """Also removes the name, so that the block ends with its two users, however they end."""
        with Path(name).open("r+b") as file:
            remove_name(name)
            return mmap.mmap(file.fileno(), size)

    def remove_name(name: str) -> None:
        with suppress(FileNotFoundError):
            Path(name).unlink()
