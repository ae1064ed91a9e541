"""The memory and the cores that this process may use, and a check that an allocation will fit."""

import math
import sys
from typing import NamedTuple

import psutil

from rltrain.errors import UsageError
from rltrain.processes.cgroups import core_quota, memory_quota


class Limit(NamedTuple):
    """A limit on memory, with the words that explain it in a message."""

    size: int  # bytes
    wording: str  # with {} where the size goes

    def __str__(self) -> str:
        return self.wording.format(in_words(self.size))


def installed_memory() -> Limit:
    return Limit(psutil.virtual_memory().total, "this machine has {}")


def memory_limit() -> Limit:
    """What this process and its children may fill between them."""
    installed, quota = installed_memory(), memory_quota()
    return min(installed, Limit(quota, "this container or job may use {}")) if quota else installed


def address_space_left() -> Limit:
    """What this process may still allocate under RLIMIT_AS, whether or not it fills it."""
    left = sys.maxsize
    if hasattr(psutil, "RLIMIT_AS"):  # on the systems that enforce it
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            left = max(0, limit - process.memory_info().vms)
    return Limit(left, "the limit on this process's address space (ulimit -v) leaves {}")


def memory_in_use() -> int:
    """The bytes that this process has filled, less mapped files where the system tells those."""
    usage = psutil.Process().memory_info()
    return int(usage.rss - getattr(usage, "shared", 0))


def check_room(size: int, what: str, fix: str, limit: Limit | None = None) -> None:
    """Raise UsageError if `size` bytes exceed the limit, which by default is the tightest one."""
    limit = limit or min(memory_limit(), address_space_left())
    if size > limit.size:
        raise UsageError(f"{what} would take {in_words(size)}, and {limit}. {fix}")


def in_words(size: int) -> str:
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{size / scale:,.1f} {unit}"


def usable_cores(*, logical: bool = False) -> int:
    """The machine's cores, or fewer if the job is pinned to some or its container has a quota."""
    cores, process = psutil.cpu_count(logical) or 1, psutil.Process()
    if hasattr(process, "cpu_affinity"):
        cores = min(cores, len(process.cpu_affinity()))
    return min(cores, math.ceil(core_quota() or cores))
