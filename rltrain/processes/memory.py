"""Refusing what this machine could not hold, before it is allocated."""

import psutil

from rltrain.errors import UsageError


def check_room(size: int, what: str, fix: str) -> None:
    if size > (installed := psutil.virtual_memory().total):
        raise UsageError(
            f"{what} would take {size / 1e9:,.1f} GB, and this machine has "
            f"{installed / 1e9:,.1f} GB. {fix}"
        )
