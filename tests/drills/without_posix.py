"""Import all of rltrain and train with workers, while it is denied what Windows lacks.

Other packages keep POSIX, which they need on this system. The workers are not restricted.
"""

import builtins
import importlib
import os
import pkgutil
import signal
import subprocess
import sys
from pathlib import Path
from types import ModuleType

POSIX_MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios"}
POSIX_NAMES = {
    os: ("fork", "getuid", "killpg", "nice", "sched_", "setsid"),
    signal: ("alarm", "SIGALRM", "SIGHUP", "SIGKILL", "SIGUSR"),
}
real_import, real_start = builtins.__import__, subprocess.Popen.__init__


def import_as_on_windows(name, globals=None, locals=None, fromlist=(), level=0):
    if (globals or {}).get("__name__", "").partition(".")[0] != "rltrain":
        return real_import(name, globals, locals, fromlist, level)
    if name in POSIX_MODULES:
        raise ModuleNotFoundError(f"Windows has no module {name}")
    module = real_import(name, globals, locals, fromlist, level)
    if module not in POSIX_NAMES:
        return module
    reduced, hidden = ModuleType(module.__name__), POSIX_NAMES[module]
    vars(reduced).update({key: x for key, x in vars(module).items() if not key.startswith(hidden)})
    return reduced


def start_as_on_windows(process, *arguments, preexec_fn=None, **options):
    assert preexec_fn is None, "Windows has no preexec_fn"
    real_start(process, *arguments, **options)


def refuse_fork(event, arguments):
    assert event != "os.fork", "Windows cannot fork"


if __name__ == "__main__":
    builtins.__import__, subprocess.Popen.__init__ = import_as_on_windows, start_as_on_windows
    sys.addaudithook(refuse_fork)

    import rltrain
    from tests.workflows.runs import Run

    for found in pkgutil.walk_packages(rltrain.__path__, "rltrain."):
        if found.name != "rltrain.__main__":
            importlib.import_module(found.name)
    assert not hasattr(sys.modules["rltrain.logs"].os, "fork")
    Run(Path(sys.argv[1]), "run").train({"env_settings.num_envs": 2, "env_settings.num_workers": 2})
