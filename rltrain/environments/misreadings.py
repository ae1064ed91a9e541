"""Warnings about values that an environment or a dataset gives in an unusual form."""

import logging
from functools import cache

logger = logging.getLogger(__name__)


@cache
def warn_once(message: str) -> None:
    """Log a warning once in this process, however many copies of the environment cause it."""
    logger.warning(message)
