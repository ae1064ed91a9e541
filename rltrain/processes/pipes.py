"""Handing one end of a `multiprocessing.Pipe` to a program, in each system's way.

The program keeps it from its own children, who would otherwise hide its end from its parent.
"""

import os
import subprocess
import sys
from multiprocessing import connection
from typing import Any

if sys.platform == "win32":

    def handing_on(handle: int) -> dict[str, Any]:
        """Keywords for `Popen`."""
        os.set_handle_inheritable(handle, True)
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})}

    def taken_over(handle: int) -> connection.PipeConnection:
        os.set_handle_inheritable(handle, False)
        return connection.PipeConnection(handle)

else:

    def handing_on(handle: int) -> dict[str, Any]:
        return {"pass_fds": [handle]}

    def taken_over(handle: int) -> connection.Connection:
        os.set_inheritable(handle, False)
        pipe = connection.Connection(handle)
        os.register_at_fork(after_in_child=pipe.close)
        return pipe
