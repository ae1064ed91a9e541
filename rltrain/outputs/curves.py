"""A behaviour's TensorBoard file."""

import textwrap
from pathlib import Path

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from rltrain.outputs.statistics import Statistics

EVENT_FILES = "events.out.tfevents.*"


class Curves:
    def __init__(self, folder: Path, step: int, settings_yaml: str) -> None:
        # A killed launch may have plotted beyond the checkpoint that this one starts from.
        self._writer = SummaryWriter(str(folder), purge_step=step + 1)
        as_code = textwrap.indent(settings_yaml, "    ")  # so that Markdown leaves it alone
        self._writer.add_text("Hyperparameters", as_code, step)

    def write(self, statistics: Statistics, step: int) -> None:
        for tag, value in statistics.scalars().items():
            self._writer.add_scalar(tag, value, step)
        for tag, values in statistics.histograms.items():
            if finite := [value for value in values if abs(value) < 1e20]:  # the bins' range
                self._writer.add_histogram(f"{tag}_hist", np.array(finite), step)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
