"""Explains why a user's environment could not be created, and closes one safely."""

import inspect
import logging
import re
from collections.abc import Callable, Mapping
from typing import Any

from rltrain.config.findings import suggest
from rltrain.config.named_code import FAILURES, failure
from rltrain.errors import RltrainError, UsageError

logger = logging.getLogger(__name__)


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
        when = f"to start. Check env_settings.env_kwargs, which give {', '.join(keywords)}"
        return UsageError(str(failure(owner, when, error)))
    return failure(owner, "to start", error)


def close_all(envs: list[Any], owner: str) -> None:
    """Close each environment, and remove it from the list."""
    while envs:
        try:
            envs.pop().close()
        except FAILURES as error:  # which must not hide the reason for closing
            logger.warning(failure(owner, "in `close`", error))
