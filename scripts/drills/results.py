"""What a drill has tried, and what went wrong."""

import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class DrillResults:
    """Counts the cases that a drill has tried, and keeps its failures."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.failures: list[str] = []

    @contextmanager
    def case(self, name: str) -> Iterator[None]:
        """Any error inside fails this case, and the drill goes on."""
        try:
            yield
        except Exception:
            self.failures.append(f"{name}: {traceback.format_exc(limit=-3)}")

    def __str__(self) -> str:
        counts = (f"{count:>7,} {what}" for what, count in sorted(self.counts.items()))
        return "\n".join([*self.failures, *counts, f"{len(self.failures):>7,} failures"])
