"""Kills builds and workers. As a script, it kills those that a killed trainer leaves behind.

The script reads process ids until its input closes, which happens however the trainer ends.
"""

import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from typing import IO, Any

import psutil

# Keywords for `Popen`, for a process that must go on until the trainer has saved. Each system
# ignores the other's keyword. On Windows, a new process group is out of reach of Ctrl-C, but
# Ctrl-Break goes to every process of the console.
IN_OWN_PROCESS_GROUP: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}
# This one is out of reach of Ctrl-Break too. On Windows it has a hidden console of its own, so what
# it prints is not shown in the user's. A program with windows has no console, and is not affected.
OUT_OF_REACH_OF_CTRL_C: dict[str, Any] = IN_OWN_PROCESS_GROUP | {
    "creationflags": getattr(subprocess, "CREATE_NO_WINDOW", 0),
}
_input_lock = threading.Lock()


def watch(pid: int) -> None:
    """Have the guard process kill `pid` once this process has ended."""
    with _input_lock, suppress(OSError):  # training can do without a guard that someone has ended
        _guard_input().write(b"%d\n" % pid)


@cache
def _guard_input() -> IO[bytes]:
    guard = subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        bufsize=0,
        **OUT_OF_REACH_OF_CTRL_C,
    )
    assert guard.stdin
    return guard.stdin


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
    watched = []
    for line in sys.stdin:
        with suppress(psutil.Error):
            watched.append(psutil.Process(int(line)))
    processes = [member for each in watched for member in family_of(each)]
    # A connected player or an idle worker quits by itself when its trainer is gone.
    kill(psutil.wait_procs(processes, timeout=2)[1])


if __name__ == "__main__":
    main()
