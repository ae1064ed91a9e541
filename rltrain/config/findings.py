"""What reading a config turns up, gathered so that it can all be told in one go."""

import difflib
import logging
from collections.abc import Collection

from rltrain.config.nodes import Node
from rltrain.errors import UsageError

logger = logging.getLogger(__name__)

MAX_ERRORS_SHOWN = 100


class Findings:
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
        """Whether any of these was refused already, so that its setting is only a stand-in."""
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
    """The end of a message: the nearest of `names`. If none is near, `otherwise` or all of them."""
    by_lower_case = {name.lower(): name for name in names}
    if near := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"did you mean {by_lower_case[near[0]]}?"
    listing = f"choose from {', '.join(names)}" if names else "there is none to choose from"
    return otherwise or listing
