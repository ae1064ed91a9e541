"""A saved replay buffer: named arrays in numpy's `.npz` format, with nothing pickled."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rltrain import formats
from rltrain.errors import UsageError
from rltrain.outputs.files import patiently, replacing
from rltrain.outputs.verifying import verify_zip
from rltrain.specs import Array

REPLAY = ".replay.npz"  # the suffix


def write_replay(path: Path, arrays: Mapping[str, Array]) -> None:
    with replacing(path) as file:
        np.savez(file, **formats.REPLAY.stamped(arrays))


def read_replay(path: Path) -> dict[str, Array]:
    try:
        with patiently(lambda: path.open("rb")) as file:
            verify_zip(file)
            arrays = dict(np.load(file, allow_pickle=False))
        return formats.REPLAY.upgraded(
            arrays | {"format_version": int(arrays["format_version"])}, path
        )
    except formats.NewerFormat:
        raise
    except FileNotFoundError as error:
        raise UsageError(f"{path} is missing.") from error
    except Exception as error:  # zipfile and numpy share no narrower class
        raise UsageError(f"{path} is damaged, or cannot be read.") from error
