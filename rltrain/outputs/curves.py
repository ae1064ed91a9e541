"""Writing a behaviour's TensorBoard file."""

import logging
import os
import textwrap
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rltrain.outputs.event_files import SESSION_START, STRING_TYPE, Event, framed

logger = logging.getLogger(__name__)

EVENT_FILES = "events.out.tfevents.*"
BINS = 30
MOST_WAITING_BYTES = 16_000_000  # of points that could not be written; later ones are dropped


class TensorBoardWriter:
    """Writes one behaviour's scalars and histograms. A failure to write never ends the run.

    Points that cannot be written wait in memory, and each later write tries them again.
    """

    def __init__(self, folder: Path, step: int, settings_yaml: str) -> None:
        # TensorBoard reads a folder's files in the order of their names.
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        as_code = textwrap.indent(settings_yaml, "    ")  # so that Markdown leaves it alone
        text = {
            "tag": "Hyperparameters/text_summary",
            "metadata": {"plugin_data": {"plugin_name": "text"}},
            "tensor": {"dtype": STRING_TYPE, "string_val": [as_code.encode(errors="replace")]},
        }
        self._opening = (
            _event(file_version="brain.Event:2")
            # Hides what a killed launch plotted beyond the checkpoint that this one starts from.
            + _event(step=step + 1, session_log={"status": SESSION_START})
            + _event(step=step, summary={"value": [text]})
        )
        self._waiting = bytearray()
        self._written = 0  # bytes of the file that are whole events
        self._has_warned = False
        self._flush()

    def write(
        self, step: int, scalars: Mapping[str, float], histograms: Mapping[str, Sequence[float]]
    ) -> None:
        values: list[dict[str, Any]] = [{"tag": t, "simple_value": x} for t, x in scalars.items()]
        for tag, samples in histograms.items():
            values.append({"tag": f"{tag}_hist", "histo": _histogram(samples)})
        if len(self._waiting) < MOST_WAITING_BYTES:
            self._waiting += _event(step=step, summary={"value": values})
        self._flush()

    def _flush(self) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                if file.tell() < self._written:  # the file was deleted, so it begins again
                    self._written = 0
                if file.tell() > self._written:  # half an event would hide all that follow it
                    file.truncate(self._written)
                count = file.write((b"" if self._written else self._opening) + self._waiting)
        except OSError as error:
            if not self._has_warned:
                logger.warning(
                    "Cannot write the TensorBoard curves in %s: %s. Training goes on, and each "
                    "summary tries again. Check that the disk has room, that the folder may be "
                    "written to, and that no other program holds the file open.",
                    *(self._path, error.strerror or error),
                )
            self._has_warned = True
        else:
            self._written += count
            self._waiting.clear()


def _event(**fields: Any) -> bytes:
    return framed(Event(wall_time=time.time(), **fields).SerializeToString())


def _histogram(samples: Sequence[float]) -> dict[str, Any]:
    values = np.nan_to_num(np.array(samples, np.float32)).astype(float)
    limits = np.linspace(values.min(), values.max(), BINS + 1)[1:]
    return {
        "min": values.min(),
        "max": values.max(),
        "num": len(values),
        "sum": values.sum(),
        "sum_squares": values @ values,
        "bucket_limit": limits,
        "bucket": np.bincount(limits.searchsorted(values), minlength=BINS),
    }
