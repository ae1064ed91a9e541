"""Passes one end of a `multiprocessing.Pipe` to a child process, on Windows and elsewhere.

The child keeps that end from its own children. If they held it open, its death would go unnoticed.
"""

import os
import select
import subprocess
import sys
from collections.abc import Callable
from multiprocessing import connection
from typing import Any

if sys.platform == "win32":

    def popen_keywords(handle: int) -> dict[str, Any]:
        """The keywords with which `Popen` lets the child inherit the handle."""
        os.set_handle_inheritable(handle, True)
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})}

    def open_inherited(handle: int) -> connection.PipeConnection:
        os.set_handle_inheritable(handle, False)
        return connection.PipeConnection(handle)

    def poller(pipe: connection.PipeConnection) -> Callable[[float], bool]:
        """A function that waits a given number of seconds at most for the pipe to be readable."""
        return pipe.poll

else:

    def popen_keywords(handle: int) -> dict[str, Any]:
        return {"pass_fds": [handle]}

    def open_inherited(handle: int) -> connection.Connection:
        os.set_inheritable(handle, False)
        pipe = connection.Connection(handle)
        os.register_at_fork(after_in_child=pipe.close)
        return pipe

    def poller(pipe: connection.Connection) -> Callable[[float], bool]:
        # `pipe.poll` builds one of these at every call, which takes longer than a message does.
        waiting = select.poll()
        waiting.register(pipe, select.POLLIN)
        return lambda seconds: bool(waiting.poll(1000 * seconds))
