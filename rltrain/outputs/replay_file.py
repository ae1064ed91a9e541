"""A saved replay buffer: named arrays in numpy's `.npz` format, with nothing pickled.

The rows may take most of the machine's memory, so they are written and read a chunk at a time.
"""

import errno
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from rltrain import formats
from rltrain.errors import RltrainError, RunError, UsageError
from rltrain.outputs.files import replacing, retry
from rltrain.outputs.validation import verify_zip
from rltrain.specs import Array

REPLAY = ".replay.npz"  # the suffix
LONGEST_HEADER = 2**20  # bytes; it names every sensor, so numpy's own limit is too low


class StoredArray:
    """An array in an open file, which reads only the slices that are asked for."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        readers = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
        read_header: Any = readers[npy.read_magic(file)]
        self.shape, _, self.dtype = read_header(file, max_header_size=LONGEST_HEADER)
        self._file, self._start = file, file.tell()
        # A false shape must count as damage, and not as a lack of memory.
        if len(self.shape) > 1 or self._start + math.prod(self.shape) * self.dtype.itemsize != size:
            raise ValueError("an array's header does not match its size")

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, part: slice) -> Array:
        first, end, _ = part.indices(math.prod(self.shape))
        self._file.seek(self._start + first * self.dtype.itemsize)
        return np.frombuffer(self._file.read((end - first) * self.dtype.itemsize), self.dtype)

    def whole(self) -> Array:
        return self[:].reshape(self.shape)


def write_replay(path: Path, arrays: Mapping[str, Array]) -> None:
    with replacing(path) as file:
        np.savez(file, **formats.REPLAY.stamped(arrays))  # which copies 16 MiB at a time


@contextmanager
def open_replay(path: Path) -> Iterator[dict[str, Any]]:
    """The file's arrays by name. Those that hold whole rows stay in the file, as `StoredArray`s.

    Raises UsageError if the file is missing or damaged, and RunError if it may be intact but cannot
    be read just now. Failures within the `with` block are explained in the same way.
    """
    try:
        with ExitStack() as stack:
            file = stack.enter_context(retry(lambda: path.open("rb")))
            archive = stack.enter_context(zipfile.ZipFile(file))
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise zipfile.BadZipFile  # inflating damaged bytes can ask for any amount of memory
            verify_zip(file)
            arrays: dict[str, Any] = {}
            for member in archive.infolist():
                stored = StoredArray(stack.enter_context(archive.open(member)), member.file_size)
                name = member.filename.removesuffix(".npy")
                arrays[name] = stored if stored.dtype.names else stored.whole()
            arrays["format_version"] = int(arrays["format_version"])
            yield formats.REPLAY.upgraded(arrays, path)
    except RltrainError:
        raise
    except Exception as error:  # zipfile and numpy share no narrower class
        raise _explained(error, path) from error


def _explained(error: Exception, path: Path) -> RltrainError:
    if isinstance(error, FileNotFoundError):
        return UsageError(f"{path} is missing.")
    # zipfile reports a failure to read the end of a file as a bad file.
    cause = (error.__context__ or error) if isinstance(error, zipfile.BadZipFile) else error
    if isinstance(cause, MemoryError) or getattr(cause, "errno", None) == errno.ENOMEM:
        return RunError(
            f"There is not enough memory to load {path}. Free some memory or lower "
            "hyperparameters.buffer_size, and resume again."
        )
    if isinstance(cause, OSError) and cause.errno not in (None, errno.EINVAL):  # a false offset
        return RunError(
            f"Cannot read {path}: {cause.strerror}. Check that its disk is connected, that you may "
            "read it and that no other program holds it open, and resume again. To resume with an "
            "empty replay buffer instead, move the file away."
        )
    return UsageError(f"{path} is damaged.")
