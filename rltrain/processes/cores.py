"""How many cores there are for this process and its children."""

import math

import psutil

from rltrain.processes.cgroups import core_quota


def usable_cores(*, logical: bool = False) -> int:
    """The machine's cores, or fewer if the job is pinned to some or its container has a quota."""
    cores, process = psutil.cpu_count(logical) or 1, psutil.Process()
    if hasattr(process, "cpu_affinity"):
        cores = min(cores, len(process.cpu_affinity()))
    return min(cores, math.ceil(core_quota() or cores))
