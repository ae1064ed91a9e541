"""The errors, warnings and notes that come up while a config is read."""

import difflib
import logging
from collections.abc import Collection

from rltrain.config.nodes import Node
from rltrain.errors import UsageError

logger = logging.getLogger(__name__)

MAX_ERRORS_SHOWN = 100


class Findings:
    """Collects errors, warnings and notes, so that the user sees them all at once."""

    def __init__(self) -> None:
        # Keyed by message, since a legacy `default` section is read once for every brain.
        self._remarks: dict[str, tuple[int, Node]] = {}
        self._errors: dict[str, Node] = {}

    def note(self, node: Node, message: str) -> None:
        self._remarks[f"{node.place}: {message}"] = logging.INFO, node

    def warn(self, node: Node, message: str) -> None:
        self._remarks[f"{node.place}: {message}"] = logging.WARNING, node

    def error(self, node: Node, cause: str) -> None:
        self._errors[f"{node.place}: {cause}"] = node

    def blames(self, *nodes: Node) -> bool:
        """Whether any of these nodes has an error, so that its setting holds only a placeholder."""
        return any(node in nodes for node in self._errors.values())

    def log_remarks(self) -> None:
        for message in sorted(self._remarks, key=lambda said: _order(self._remarks[said][1])):
            logger.log(self._remarks[message][0], "%s", message)

    def raise_errors(self) -> None:
        errors = sorted(self._errors, key=lambda said: _order(self._errors[said]))
        if len(errors) == 1:
            raise UsageError(errors[0])
        if errors:
            more = ["..."] if len(errors) > MAX_ERRORS_SHOWN else []
            heading = f"The settings have {len(errors)} errors:"
            raise UsageError("\n  ".join([heading, *errors[:MAX_ERRORS_SHOWN], *more]))


def _order(node: Node) -> tuple[str, int]:
    return node.source, node.line


def suggest(word: str, names: Collection[str], otherwise: str = "") -> str:
    """A hint for a misspelt word: the closest of `names`, else `otherwise`, else all names."""
    by_lower_case = {name.lower(): name for name in names}
    if near := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"did you mean {by_lower_case[near[0]]}?"
    listing = f"choose from {', '.join(names)}" if names else "there is none to choose from"
    return otherwise or listing
