"""The check for exceptions in the logs of Unity builds."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rltrain.diagnosis.problem import Problem

MOST_BYTES = 4 * 2**20  # of each log at one reading, since a build may throw at every frame
MOST_SHOWN = 3
# An exception and its stack, whose lines are "  at Class.Method (...)" or "Class:Method (...)".
_EXCEPTION = re.compile(
    r"^(?P<error>[\w.]*Exception\b(?::[^\r\n]*)?)\r?\n"
    r"(?P<stack>(?:(?:[ \t]+at |[\w.+<>`]+[.:][\w<>`]+ ?\()[^\n]*\n)*)",
    re.MULTILINE,
)
_METHOD = re.compile(r"^(?:\s+at )?([\w.:+<>`]+) ?\((?!wrapper)", re.MULTILINE)
_ENGINE = "Unity.", "UnityEngine.", "System.", "Google."
_OF_CLOSING = "RpcException", "ThreadAbortException"  # which a sound build may log as it quits


class BuildLogs:
    """Reads the logs that builds write into a folder, each time from where it left off."""

    def __init__(self, folder: Path, since: float = 0) -> None:
        """A log that has not been written to `since` that time is of an earlier launch."""
        self._folder, self._since = folder, since
        self._read: dict[Path, int] = {}

    def problems(self) -> Iterator[Problem]:
        """The exceptions that have been logged since the last call, as one problem."""
        counts: Counter[str] = Counter()
        for path in self._paths():
            for match in _EXCEPTION.finditer(self._new_text(path)):
                if not any(name in match["error"] for name in _OF_CLOSING):
                    counts[_describe(match["error"], match["stack"])] += 1
        if counts:
            shown = [f"{text}, {_times(count)}" for text, count in counts.most_common(MOST_SHOWN)]
            fix = "fix it, since the rest of that method is skipped, rewards and endings included"
            yield Problem("game_errors", f"the build threw {', and '.join(shown)}", fix, fix)

    def _paths(self) -> list[Path]:
        return [*self._folder.glob("Player-*.log"), *self._folder.glob("worker-*/Player-*.log")]

    def _new_text(self, path: Path) -> str:
        with suppress(OSError), path.open("rb") as file:
            if (status := path.stat()).st_mtime >= self._since:
                start = self._read.get(path, 0)
                file.seek(start if start <= status.st_size else 0)  # a restart begins the log anew
                data = file.read(MOST_BYTES)
                self._read[path] = max(file.tell(), status.st_size)
                return data.decode(errors="replace")
        return ""


def _describe(error: str, stack: str) -> str:
    """The exception, and the first method of the game's own in its stack."""
    methods = [each for each in _METHOD.findall(stack) if not each.startswith(_ENGINE)]
    return repr(error[:160]) + (f" in {methods[0]}" if methods else "")


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
