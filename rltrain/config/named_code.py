"""Imports the code that a config names, and builds the errors that show where that code failed.

Only commands that play or train come here.
"""

import importlib
import logging
import pkgutil
import re
import sys
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from rltrain.config.findings import suggest
from rltrain.config.keywords import keywords_for
from rltrain.config.references import PRESETS, Reference
from rltrain.config.variables import revealed
from rltrain.errors import RltrainError, RunError, UsageError

logger = logging.getLogger(__name__)

FAILURES = Exception, SystemExit  # a game often calls `sys.exit` when its window is closed
_OUR_FOLDER = Path(__file__).parents[1]
OLD_GYM_FIX = "Port it to Gymnasium, or wrap it with Shimmy's GymV21CompatibilityV0."
_RESULTS_HINT = (
    "\n`step` must return five values (observation, reward, terminated, truncated, info), and "
    "`reset` two (observation, info). The old Gym interface returned four values from `step`, with "
    "one `done`, and only the observation from `reset`, which took no `seed` or `options`."
)


@cache
def announce_import(name: str) -> None:
    """Log, once in a process, that a config or a saved run makes rltrain run a module's code."""
    logger.info("Importing the module %r, which the settings name.", name)


def import_user_module(name: str, owner: str) -> ModuleType:
    """Import an installed module or, failing that, one in the working directory.

    That directory stays on `sys.path`, which workers inherit. So its modules are still found after
    an environment has called `os.chdir`.
    """
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if not name or name.startswith("."):
        raise _absent(name, owner)
    announce_import(name)
    try:
        return importlib.import_module(name)
    except FAILURES as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise _absent(name, owner) from error
        raise failure(owner, f"while importing {name}", error) from error


def _absent(name: str, owner: str) -> UsageError:
    package, _, last = name.rpartition(".")
    folders = getattr(sys.modules.get(package), "__path__", [])
    siblings = [module.name for module in pkgutil.iter_modules(folders)]
    advice = (
        "install it, or run from the folder that holds it. Write it as in `import`, without `.py`."
    )
    return UsageError(f"{owner}: there is no module {name!r}; {suggest(last, siblings, advice)}")


def find_callable(module_name: str, name: str, owner: str) -> Any:
    module = import_user_module(module_name, owner)
    if not callable(found := getattr(module, name, None)):
        names = [x for x, value in vars(module).items() if callable(value) and x[0] != "_"]
        hint = suggest(name, names, "check its spelling.")
        raise UsageError(f"{owner}: {module_name} has no class or function {name!r}; {hint}")
    return found


def resolve(reference: Reference) -> Any:
    if reference.module:
        return find_callable(reference.module, reference.name.rpartition(".")[2], reference.label)
    return pkgutil.resolve_name(PRESETS[reference.name])


def create(reference: Reference, *arguments: Any) -> Any:
    """Call the class or function with these arguments, and then its keywords."""
    make = resolve(reference)
    try:
        return make(*arguments, **keywords_for(make, revealed(dict(reference.keywords))))
    except RltrainError as error:
        raise type(error)(f"{reference.label}: {error}") from error
    except FAILURES as error:
        raise UsageError(brief_failure(reference.label, error)) from error


def brief_failure(owner: str, error: BaseException) -> str:
    """One sentence on an error, with the innermost line that is not rltrain's or torch's."""
    frames = users_frames(traceback.extract_tb(error.__traceback__))
    own = [frame for frame in frames if "torch" not in Path(frame.filename).parts]
    where = "".join(f" ({frame.filename}, line {frame.lineno})" for frame in own[-1:])
    return f"{owner} failed with {type(error).__name__}: {error}{where}"


def users_frames(stack: traceback.StackSummary) -> traceback.StackSummary:
    return traceback.StackSummary.from_list(
        frame
        for frame in stack
        if not Path(frame.filename).is_relative_to(_OUR_FOLDER)
        and "importlib" not in frame.filename
    )


def failure(owner: str, when: str, error: BaseException) -> RunError:
    """An error whose traceback shows the environment's frames, and none of rltrain's."""
    report = traceback.TracebackException.from_exception(error)
    hint = _RESULTS_HINT if _suggests_old_gym(error, report.stack) else ""
    report.stack = users_frames(report.stack)
    return RunError(f"{owner} failed {when}.\n{''.join(report.format()).rstrip()}{hint}")


def _suggests_old_gym(error: BaseException, stack: traceback.StackSummary) -> bool:
    """Whether a call by rltrain or a library's wrapper had the wrong arguments or results."""
    is_of_call = re.search(r"unpack|reset\(\) got an unexpected keyword", str(error))
    if not (stack and isinstance(error, TypeError | ValueError) and is_of_call):
        return False
    file = Path(stack[-1].filename)
    in_library = not {"gymnasium", "pettingzoo"}.isdisjoint(file.parts[-4:-1])
    return in_library or file.is_relative_to(_OUR_FOLDER)
