"""Writing run_logs/progress.csv: every point of every curve, for a spreadsheet or a script."""

import codecs
import csv
import io
import logging
import math
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from rltrain.outputs.curves import MOST_WAITING_BYTES
from rltrain.outputs.files import best_effort, replacing

logger = logging.getLogger(__name__)

HEADER = ("behavior", "step", "seconds", "tag", "value")


class ProgressFile:
    """Rows that cannot be written, as while Excel has the file open, wait for the next write."""

    def __init__(self, path: Path) -> None:
        self._path, self._waiting, self._has_warned = path, bytearray(), False

    def forget_after(self, steps: Mapping[str, int]) -> None:
        """Drop what a killed launch wrote beyond the step at which each behaviour resumes."""
        last = {_as_text(behavior): step for behavior, step in steps.items()}

        def stays(row: Sequence[str]) -> bool:
            is_whole = len(row) == len(HEADER) and row[1].isdecimal()
            return is_whole and int(row[1]) <= last.get(row[0], math.inf)

        with suppress(OSError, csv.Error), best_effort():
            with closing(self._rows()) as rows:
                if all(map(stays, rows)):
                    return
            with replacing(self._path) as file:
                writer = csv.writer(codecs.getwriter("utf-8")(file))
                writer.writerow(HEADER)
                writer.writerows(row for row in self._rows() if stays(row))

    def _rows(self) -> Generator[list[str], None, None]:
        """The rows below the header, one at a time, since a long run has millions."""
        with self._path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            yield from islice(csv.reader(file), 1, None)

    def write(self, behavior: str, step: int, seconds: float, values: Mapping[str, float]) -> None:
        place = _as_text(behavior), step, f"{seconds:.3f}"
        if len(self._waiting) < MOST_WAITING_BYTES:
            self._waiting += _encoded([*place, _as_text(x), f"{y:.7g}"] for x, y in values.items())
        try:
            with self._path.open("ab") as file:
                file.write((b"" if file.tell() else _encoded([HEADER])) + self._waiting)
        except OSError as error:
            if not self._has_warned:
                cause = error.strerror or error
                logger.warning("Cannot write %s: %s. Each summary tries again.", self._path, cause)
            self._has_warned = True
        else:
            self._waiting.clear()


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _encoded(rows: Iterable[Sequence[object]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode(errors="replace")
