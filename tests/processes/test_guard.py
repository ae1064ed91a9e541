import subprocess
import sys

import pytest

from rltrain.processes.guard import OUT_OF_REACH_OF_CTRL_C

# Starts a process, and prints whether that shares its console. Ctrl-Break reaches all that do.
STARTER = """
import ctypes, subprocess, sys
from rltrain.processes import guard

command = [sys.executable, "-Sc", "print(flush=True); input()"]
for keywords in guard.IN_OWN_PROCESS_GROUP, guard.OUT_OF_REACH_OF_CTRL_C:
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **keywords)
    process.stdout.readline()
    ids = (ctypes.c_ulong * 64)()
    ctypes.windll.kernel32.GetConsoleProcessList(ids, len(ids))
    print(process.pid in ids)
    process.communicate(b"\\n")
"""


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows has consoles and Ctrl-Break")
def test_builds_the_guard_and_ffmpeg_leave_the_console():
    shared = subprocess.check_output([sys.executable, "-c", STARTER], **OUT_OF_REACH_OF_CTRL_C)
    assert shared.split() == [b"True", b"False"]
