"""Imports a user's environment, and builds the errors that show where it failed."""

import importlib
import inspect
import logging
import pkgutil
import re
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from rltrain.config.findings import suggest
from rltrain.errors import RltrainError, RunError, UsageError

logger = logging.getLogger(__name__)

FAILURES = Exception, SystemExit  # a game often calls `sys.exit` when its window is closed
_OUR_FOLDER = Path(__file__).parents[1]
_RESULTS_HINT = (
    "\n`step` must return five values (observation, reward, terminated, truncated, info), and "
    "`reset` two (observation, info). The old Gym interface returned four values from `step`, with "
    "one `done`, and only the observation from `reset`."
)


@cache
def announce_import(name: str) -> None:
    """Log, once in a process, that a config or a saved run makes rltrain run a module's code."""
    logger.info("Importing the module %r, which the environment's name asks for.", name)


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


def start_failure(
    owner: str, error: BaseException, keywords: Mapping[str, Any], find_maker: Callable[[], Any]
) -> RltrainError:
    """The error for an environment that could not be created, often because of a keyword."""
    unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
    if isinstance(error, TypeError) and unknown and unknown[1] in keywords:
        known = [
            name
            for name, each in inspect.signature(find_maker()).parameters.items()
            if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        ]
        hint = suggest(unknown[1], known, "" if known else "see its documentation")
        return UsageError(f"env_settings.env_kwargs: {owner} takes no {unknown[1]!r}; {hint}")
    if keywords and isinstance(error, AssertionError | LookupError | TypeError | ValueError):
        when = f"to start. Check env_settings.env_kwargs, which are {dict(keywords)}"
        return UsageError(str(failure(owner, when, error)))
    return failure(owner, "to start", error)


def close_all(envs: list[Any], owner: str) -> None:
    """Close each environment, and remove it from the list."""
    while envs:
        try:
            envs.pop().close()
        except FAILURES as error:  # which must not hide the reason for closing
            logger.warning(failure(owner, "in `close`", error))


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
    hint = _RESULTS_HINT if _failed_to_unpack_results(error, report.stack) else ""
    report.stack = users_frames(report.stack)
    return RunError(f"{owner} failed {when}.\n{''.join(report.format()).rstrip()}{hint}")


def _failed_to_unpack_results(error: BaseException, stack: traceback.StackSummary) -> bool:
    """Whether rltrain or a library's wrapper got too few or too many values from the user."""
    if not (stack and isinstance(error, TypeError | ValueError) and "unpack" in str(error)):
        return False
    file = Path(stack[-1].filename)
    in_library = not {"gymnasium", "pettingzoo"}.isdisjoint(file.parts[-4:-1])
    return in_library or file.is_relative_to(_OUR_FOLDER)
