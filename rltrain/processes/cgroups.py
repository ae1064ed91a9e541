"""The limits that Linux's control groups set for this process, as in a container or a Slurm job.

Both versions of cgroups are read. A system without them, such as Windows or macOS, has no limits.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")


def memory_quota() -> int | None:
    """The memory limit in bytes. Version 1 shows the lack of a limit as a huge number."""
    quotas = [
        quota
        for folder in _groups("memory")
        for quota in _numbers(folder / "memory.max", folder / "memory.limit_in_bytes")
    ]
    return min(quotas, default=None)


def core_quota() -> float | None:
    """The CPU time that the process may use, as a number of cores."""
    quotas = []
    for folder in _groups("cpu"):
        files = (folder / name for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
        if len(times := _numbers(*files)) == 2:  # without a quota, only the period is a number
            quotas.append(times[0] / times[1])
    return min(quotas, default=None)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of the groups above it, whose limits also apply."""
    paths = {}  # by type of file system
    for line in _read(PROCESS / "cgroup").splitlines():
        with suppress(ValueError):
            _, controllers, path = line.split(":", 2)
            if not controllers:
                paths["cgroup2"] = PurePosixPath(path)
            elif controller in controllers.split(","):
                paths["cgroup"] = PurePosixPath(path)

    for line in _read(PROCESS / "mountinfo").splitlines():
        with suppress(ValueError):  # also if the mount does not show this process's group
            mount, _, system = line.partition(" - ")
            root, mount_point = map(_unescaped, mount.split(" ")[3:5])
            kind, _, options = system.split(" ")
            if kind in paths and (kind == "cgroup2" or controller in options.split(",")):
                group = paths[kind].relative_to(root)
                if ".." not in group.parts:
                    yield from (Path(mount_point, each) for each in (group, *group.parents))


def _numbers(*files: Path) -> list[int]:
    """The positive numbers in those of the files that exist. That leaves out `max` and -1."""
    words = [word for file in files for word in _read(file).split()]
    return [int(word) for word in words if word.isdecimal() and int(word)]


def _unescaped(path: str) -> str:
    """The kernel writes a space in a mount's path as an octal code."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
