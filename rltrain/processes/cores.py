"""How many cores there are for this process and its children."""

import psutil


def usable_cores(*, logical: bool = False) -> int:
    """A job on a shared machine is often pinned to fewer than the machine has."""
    cores, process = psutil.cpu_count(logical) or 1, psutil.Process()
    return min(cores, len(process.cpu_affinity())) if hasattr(process, "cpu_affinity") else cores
