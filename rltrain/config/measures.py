"""The names of what an agent is scored by: a few words of rltrain's, or a game's own statistic."""

from collections.abc import Callable
from difflib import get_close_matches

WORDS = "reward", "success", "progress", "elo"


def is_statistic(measure: str) -> bool:
    """Whether the game has to send it."""
    return measure not in ("reward", "progress", "elo")


def check_measure(*allowed: str) -> Callable[[str], str | None]:
    """A setting's check, which refuses a slip in one of rltrain's words.

    Any other name may be a statistic's, which only the running game can tell.
    """

    def check(name: str) -> str | None:
        is_slip = name.islower() and get_close_matches(name, WORDS, cutoff=0.8)
        if name in allowed or (name.strip() and not is_slip):
            return None
        return f"must be {', '.join(allowed)} or the name of a statistic, not {name!r}"

    return check
