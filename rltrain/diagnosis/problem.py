"""What a check reports."""

from typing import NamedTuple


class Problem(NamedTuple):
    """A mistake in a game. Its texts are clauses, with no capital and no full stop."""

    kind: str
    symptom: str
    unity_fix: str
    python_fix: str

    def describe(self, *, in_unity: bool) -> str:
        return f"{self.symptom}; {self.unity_fix if in_unity else self.python_fix}"


def listed(noun: str, numbers: list[int], most: int = 8) -> str:
    """As in `value 3` or `values 0, 2 and 5`."""
    words = list(map(str, numbers))
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} more"]
    if len(words) == 1:
        return f"{noun} {words[0]}"
    return f"{noun}s {', '.join(words[:-1])} and {words[-1]}"
