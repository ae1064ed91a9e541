"""Checking the checksums and types of stored files, before anything relies on them."""

import math
import os
import zipfile
from typing import Any, BinaryIO, NewType, TypeVar

import cattrs
import numpy as np
from torch import Tensor

Count = NewType("Count", int)
RandomState = NewType("RandomState", dict[str, Any])
Kind = TypeVar("Kind")


def verify_zip(file: BinaryIO) -> None:
    """Raise unless every member matches its checksum, which torch never checks. Then rewind."""
    with zipfile.ZipFile(file) as archive:
        inflated = sum(member.file_size for member in archive.infolist())
        if inflated > file.seek(0, os.SEEK_END) or archive.testzip():  # none is compressed
            raise zipfile.BadZipFile
    file.seek(0)


def verified(content: Any, kind: type[Kind]) -> Kind:
    """Convert plain data to a `kind`. If it does not fit, raise a ValueError that says where."""
    try:
        return _converter.structure(content, kind)
    except cattrs.BaseValidationError as error:
        raise ValueError(cattrs.transform_error(error)[0].replace("@ $.", "in ")) from error


def _is_random_state(value: Any) -> bool:
    np.random.default_rng(0).bit_generator.state = value  # or numpy raises
    return True


_VALIDATORS: dict[Any, Any] = {
    bool: lambda value: isinstance(value, bool),
    str: lambda value: value.encode().decode() == value,
    int: lambda value: isinstance(value, int),
    int | str: lambda value: isinstance(value, int | str),
    float: math.isfinite,
    Count: lambda value: isinstance(value, int) and 0 <= value < 2**53,
    Tensor: lambda value: isinstance(value, Tensor) and value.isfinite().all(),
    RandomState: _is_random_state,
}


def _validate(value: Any, kind: Any) -> Any:
    if not _VALIDATORS[kind](value):
        raise ValueError
    return value


_converter = cattrs.Converter()
for _kind in _VALIDATORS:
    _converter.register_structure_hook(_kind, _validate)
