"""Ends builds and workers. Run as a script, it ends those that a killed trainer leaves behind.

The script reads process ids until its input closes, which happens however the trainer ends.
"""

import sys
from contextlib import suppress

import psutil


def family_of(process: psutil.Process) -> list[psutil.Process]:
    """The process and all that it started, since a build may be a script around the player."""
    try:
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):  # psutil also refuses an id that has been reused
            process.kill()


def main() -> None:
    builds = []
    for line in sys.stdin:
        with suppress(psutil.Error):
            builds.append(psutil.Process(int(line)))
    processes = [member for build in builds for member in family_of(build)]
    # A connected player quits by itself when its trainer is gone.
    kill(psutil.wait_procs(processes, timeout=2)[1])


if __name__ == "__main__":
    main()
