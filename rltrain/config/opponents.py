"""The texts that name a fixed opponent: `random`, `python:module:name`, or a model's path.

Reading one imports nothing and opens no file.
"""

import re
from collections.abc import Iterable

from rltrain.config.references import Reference

RANDOM = "random"
FORMS = f"a model's path, {RANDOM} or python:module:name"
_FUNCTION = re.compile(r"python:(\w+(?:\.\w+)*):(\w+)")
_MEANT_AS_FUNCTION = re.compile(r"python:.*")


def is_model(opponent: str) -> bool:
    return opponent != RANDOM and not _MEANT_AS_FUNCTION.match(opponent)


def functions_among(opponents: Iterable[str]) -> list[Reference]:
    """The user's functions that these opponents name."""
    matches = map(_FUNCTION.fullmatch, opponents)
    return [Reference(f"{found[1]}.{found[2]}") for found in matches if found]


def check_opponents(opponents: Iterable[str]) -> str | None:
    """Say why one of the texts can name no opponent."""
    for each in opponents:
        if not each:
            return f"an opponent is {FORMS}"
        if _MEANT_AS_FUNCTION.match(each) and not _FUNCTION.fullmatch(each):
            return f"{each} must name a module and a function, as in python:my_bots:chase"
    return None
