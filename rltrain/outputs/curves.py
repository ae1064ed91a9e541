"""A behaviour's TensorBoard file.

It is written directly: torch's writer takes a second to import, and its thread hides a full disk.
"""

import os
import textwrap
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from rltrain.outputs.files import patiently, writing

EVENT_FILES = "events.out.tfevents.*"
BINS = 30


class Curves:
    def __init__(self, folder: Path, step: int, settings_yaml: str) -> None:
        # TensorBoard reads a folder's files in the order of their names.
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._append(file_version="brain.Event:2")
        # Hides what a killed launch plotted beyond the checkpoint that this one starts from.
        self._append(step=step + 1, session_log={"status": SessionLog.START})
        as_code = textwrap.indent(settings_yaml, "    ")  # so that Markdown leaves it alone
        text = Summary.Value(
            tag="Hyperparameters/text_summary",
            metadata={"plugin_data": {"plugin_name": "text"}},
            tensor={"dtype": "DT_STRING", "string_val": [as_code.encode()]},
        )
        self._append(step=step, summary={"value": [text]})

    def write(
        self, step: int, scalars: Mapping[str, float], histograms: Mapping[str, Sequence[float]]
    ) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        for tag, samples in histograms.items():
            values.append(Summary.Value(tag=f"{tag}_hist", histo=_histogram(samples)))
        self._append(step=step, summary={"value": values})

    def _append(self, **fields: Any) -> None:
        with writing(self._path):
            self._path.parent.mkdir(exist_ok=True)
            with patiently(lambda: self._path.open("ab")) as file:
                RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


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
