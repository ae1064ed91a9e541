"""A saved replay buffer: named arrays in numpy's `.npz` format, with nothing pickled."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rltrain.errors import UsageError
from rltrain.outputs.files import patiently, replacing
from rltrain.outputs.verifying import verify_zip
from rltrain.specs import Array

REPLAY = ".replay.npz"  # the suffix
FORMAT_VERSION = 1


def write_replay(path: Path, arrays: Mapping[str, Array]) -> None:
    with replacing(path) as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)  # type: ignore[arg-type]


def read_replay(path: Path) -> dict[str, Array]:
    try:
        with patiently(lambda: path.open("rb")) as file:
            verify_zip(file)
            arrays = dict(np.load(file, allow_pickle=False))
        version = int(arrays["format_version"])
    except FileNotFoundError as error:
        raise UsageError(f"{path} is missing.") from error
    except Exception as error:  # zipfile and numpy share no narrower class
        raise UsageError(f"{path} is damaged, or cannot be read.") from error
    if version != FORMAT_VERSION:
        raise UsageError(f"{path} was written by a newer rltrain.")
    return arrays
