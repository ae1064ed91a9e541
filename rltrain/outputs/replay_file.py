"""A saved replay buffer: named arrays in numpy's `.npz` format, with nothing pickled."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rltrain.errors import UsageError
from rltrain.outputs.files import replacing
from rltrain.specs import Array

REPLAY = ".replay.npz"  # the suffix
FORMAT_VERSION = 1


def write_replay(path: Path, arrays: Mapping[str, Array]) -> None:
    with replacing(path) as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)  # type: ignore[arg-type]


def read_replay(path: Path) -> dict[str, Array]:
    try:
        with np.load(path, allow_pickle=False) as file:
            if file["format_version"] != FORMAT_VERSION:
                raise UsageError(f"{path} was written by a newer rltrain.")
            return dict(file)
    except FileNotFoundError as error:
        raise UsageError(f"{path} is missing.") from error
    except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path} is damaged.") from error
