"""What a run shows: a line for each summary, and in a terminal a live bar for each behaviour."""

import logging
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self, TextIO

import numpy as np
from rich import progress
from rich.console import Console as RichConsole

from rltrain.outputs.statistics import Statistics

logger = logging.getLogger(__name__)

REFRESH_SECONDS = 0.25
MOST_STATISTICS = 6  # of the game's own, in one line


class _Terminal(RichConsole):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would end the process


def _is_terminal(stream: TextIO | None) -> bool:
    with suppress(AttributeError, OSError, ValueError):  # a stand-in for a stream, or a closed one
        return stream is not None and stream.isatty()
    return False


class Console:
    """Logs the summary lines, and draws a progress bar for each behaviour in a terminal.

    If drawing fails, the bars are turned off and the run goes on without them.
    """

    def __init__(self) -> None:
        self._start = self._refreshed = time.monotonic()
        self._tasks: dict[str, progress.TaskID] = {}
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.completed:,.0f} steps"),
            progress.TextColumn("reward {task.fields[reward]}"),
            progress.TextColumn("{task.fields[speed]} steps/s"),
            progress.TimeRemainingColumn(),
            console=_Terminal(stderr=True),
            auto_refresh=False,  # a thread would take turns with the training loop
            transient=True,
            redirect_stdout=_is_terminal(sys.stdout),
            disable=not _is_terminal(sys.stderr),
        )

    def __enter__(self) -> Self:
        with self._drawing():
            self._bars.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._remove_bars()

    @contextmanager
    def _drawing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._remove_bars()
            logger.warning("The progress bar is off, since it cannot be drawn: %r", error)

    def _remove_bars(self) -> None:
        if not self._bars.disable:
            with suppress(Exception):  # it gives the standard streams back even if it cannot draw
                self._bars.stop()
            self._bars.disable = True

    def refresh_due(self) -> bool:
        if self._bars.disable or time.monotonic() < self._refreshed + REFRESH_SECONDS:
            return False
        self._refreshed = time.monotonic()
        return True

    def show(self, name: str, steps: int, total: int | None, reward: float | None) -> None:
        with self._drawing():
            self._update(name, steps, total, reward)

    def _update(self, name: str, steps: int, total: int | None, reward: float | None) -> None:
        if name not in self._tasks:
            self._tasks[name] = self._bars.add_task(name, True, total, steps, reward="-", speed="-")
        speed = self._bars.tasks[task := self._tasks[name]].speed  # None until it has moved twice
        self._bars.update(
            task,
            total=total,
            completed=steps,
            reward="-" if reward is None else f"{reward:.2f}",
            speed="-" if speed is None else f"{speed:,.0f}",
            refresh=True,
        )

    def summarize(self, name: str, step: int, statistics: Statistics, learning: bool) -> None:
        """Log a summary in the words of ML-Agents, since users' scripts parse that line."""
        parts = [name, f"Step: {step}", f"Time Elapsed: {time.monotonic() - self._start:.3f} s"]
        if returns := statistics.histograms.get("Environment/Cumulative Reward"):
            parts.append(f"Mean Reward: {np.mean(returns):.3f}")
            if shared := statistics.histograms.get("Environment/Group Cumulative Reward"):
                parts.append(f"Mean Group Reward: {np.mean(shared):.3f}")
            else:
                parts.append(f"Std of Reward: {np.std(returns):.3f}")
        else:
            parts.append("No episode was completed since last summary")
        parts.append("Training" if learning else "Not Training")
        if (rating := statistics.scalars().get("Self-play/ELO")) is not None:
            parts.append(f"ELO: {rating:.3f}")
        logger.info("%s.", ". ".join(parts))

    def list_statistics(self, name: str, values: Mapping[str, float], first: str | None) -> None:
        """Log the game's own statistics, if it sent any, beginning with the one named `first`."""
        tags = sorted(values, key=lambda tag: tag != first)
        parts = [f"{tag} {values[tag]:.4g}" for tag in tags[:MOST_STATISTICS]]
        if len(tags) > MOST_STATISTICS:
            parts.append(f"and {len(tags) - MOST_STATISTICS} more in TensorBoard")
        if parts:
            logger.info("%s. The game's statistics: %s.", name, ", ".join(parts))
