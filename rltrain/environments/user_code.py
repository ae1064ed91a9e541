"""Importing a user's environment, and telling them where it failed."""

import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType

from rltrain.errors import RunError, UsageError

_OUR_FOLDER = Path(__file__).parents[1]


def import_user_module(name: str, owner: str) -> ModuleType:
    """Import an installed module or, failing that, one in the working directory."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    absent = UsageError(
        f"{owner}: there is no module {name!r}. Install it, or run from the folder that holds it. "
        "Write it as in `import`, without `.py`."
    )
    if name.startswith("."):
        raise absent
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise absent from error
        raise failure(owner, f"while importing {name}", error) from error


def failure(owner: str, when: str, error: Exception) -> RunError:
    """The error as the environment's author needs it: with their frames and without ours."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame
        for frame in report.stack
        if not Path(frame.filename).is_relative_to(_OUR_FOLDER)
        and "importlib" not in frame.filename
    ]
    return RunError(f"{owner} failed {when}.\n{''.join(report.format()).rstrip()}")
