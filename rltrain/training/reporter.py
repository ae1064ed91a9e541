"""Reporting how a run goes: to the console, to TensorBoard, and in its final summary."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from typing import Any

from rltrain import formats
from rltrain.config.loading import to_plain
from rltrain.config.settings import RunSettings
from rltrain.config.yaml_text import format_yaml
from rltrain.outputs.console import Console
from rltrain.outputs.curves import TensorBoardWriter
from rltrain.outputs.files import best_effort, write_watched_json
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.progress import ProgressFile
from rltrain.outputs.stored_settings import LaunchInputs, write_settings
from rltrain.training.callbacks import Callbacks
from rltrain.training.curriculum import Curriculum
from rltrain.training.evaluation.statistics import find_measure
from rltrain.training.timer import Interval, RunTimer
from rltrain.training.trainers.base import Trainer

logger = logging.getLogger(__name__)


class Reporter:
    """Writes each behaviour's summaries, and the run's configuration.yaml and summary.json."""

    def __init__(
        self,
        settings: RunSettings,
        folder: RunFolder,
        console: Console,
        curriculum: Curriculum,
        timer: RunTimer,
        callbacks: Callbacks,
        launch: LaunchInputs | None,
        *,
        read_only: bool,  # the folder holds an earlier run, which must stay as it is
    ) -> None:
        self._settings, self._folder, self._console = settings, folder, console
        self._curriculum, self._read_only = curriculum, read_only
        self._timer, self._callbacks, self._launch = timer, callbacks, launch
        self._progress = None if read_only else ProgressFile(folder.progress)
        self._writers: dict[Trainer, TensorBoardWriter] = {}
        self._intervals: dict[Trainer, Interval] = {}
        self._first_steps: dict[Trainer, int] = {}  # of this launch
        self._summarized: set[Trainer] = set()  # since all the game's statistics were last listed

    def add(self, trainers: Collection[Trainer]) -> None:
        """Report on these trainers from now on. The first call writes configuration.yaml."""
        if not (self._writers or self._read_only):
            write_settings(self._folder, self._settings, self._launch)
        if self._progress:
            self._progress.forget_after({each.name: each.steps for each in trainers})
        for trainer in trainers:
            self._first_steps[trainer] = trainer.steps
            self._intervals[trainer] = Interval(trainer.settings.summary_freq, trainer.steps)
            place = self._folder.of(trainer.name) / ("inference" if self._read_only else "")
            text = format_yaml(to_plain(trainer.settings))
            self._writers[trainer] = TensorBoardWriter(place, trainer.steps, text)

    def report(self) -> None:
        """Write the summaries that are due, and refresh the progress bars."""
        for trainer, interval in self._intervals.items():
            if interval.passed(trainer.steps):
                self._summarize(trainer, interval.reached)
        if self._console.refresh_due():
            for trainer in self._intervals:
                end = trainer.algorithm.annealing.end
                total = int(end) if trainer.learning and math.isfinite(end) else None
                self._console.show(trainer.name, trainer.steps, total, trainer.score.mean_reward)

    def report_evaluation(self, trainer: Trainer, scores: Mapping[str, float], best: float) -> None:
        scalars = {f"Evaluation/{name}": value for name, value in scores.items()}
        self._write(trainer, trainer.steps, scalars, {})
        names = {x: x if x == trainer.settings.measure else x.lower() for x in scores}
        shown = ", ".join(f"{names[name]} {value:.3f}" for name, value in scores.items())
        # Simultaneous play rates each of its many snapshots, and the summaries show the rating.
        is_snapshot = trainer.settings.is_rated and trainer.simultaneous_play
        logger.log(
            logging.DEBUG if is_snapshot else logging.INFO,
            "%s. Evaluation at step %d: %s. The best is %.3f.",
            *(trainer.name, trainer.steps, shown, best),
        )
        self._callbacks.tell("on_evaluation", trainer.name, trainer.steps, dict(scores))

    def _write(
        self,
        trainer: Trainer,
        step: int,
        scalars: Mapping[str, float],
        histograms: Mapping[str, Sequence[float]],
    ) -> None:
        self._writers[trainer].write(step, scalars, histograms)
        if self._progress:
            self._progress.write(trainer.name, step, self._timer.seconds, scalars)

    def _summarize(self, trainer: Trainer, step: int) -> None:
        statistics = trainer.statistics
        for name, number in self._curriculum.lessons.items():
            statistics.add(f"Environment/Lesson Number/{name}", [number], "latest")
        if trainer.elo is not None:
            statistics.add("Self-play/ELO", [trainer.elo], "latest")
        self._write(trainer, step, scalars := statistics.scalars(), statistics.histograms)
        inference = self._settings.checkpoint_settings.inference
        training = not inference and step <= trainer.settings.step_limit
        self._console.summarize(trainer.name, step, statistics, training)
        self._list_game_statistics(trainer, scalars)
        statistics.clear()
        self._callbacks.tell("on_summary", trainer.name, step, scalars)

    def _list_game_statistics(self, trainer: Trainer, scalars: Mapping[str, float]) -> None:
        """Every behaviour gets those that name none, so they are listed once for all."""
        is_first_of_round = not self._summarized or trainer in self._summarized
        self._summarized = {trainer} if is_first_of_round else self._summarized | {trainer}
        game = trainer.score.game
        sent = [tag for tag in game.is_summed if tag in scalars]
        measure = find_measure(trainer.settings.measure, sent)
        shown = sent if is_first_of_round else [x for x in sent if x in {measure, *game.own_tags}]
        self._console.list_statistics(trainer.name, {tag: scalars[tag] for tag in shown}, measure)

    def conclude(self, reason: str) -> dict[str, Any]:
        """Write the run's summary, and return it."""
        if reason == "max_steps":
            for trainer in self._intervals:
                self._warn_if_never_updated(trainer)
        behaviors = {
            trainer.name: {
                "steps": trainer.steps,
                "episodes": trainer.score.episodes,
                "gradient_steps": trainer.algorithm.gradient_steps,
                "mean_reward": trainer.score.mean_reward,
            }
            for trainer in self._intervals
        }
        seconds = self._timer.seconds
        summary = {"stopped_because": reason, "seconds": seconds, "behaviors": behaviors}
        if behaviors and not self._read_only:
            with best_effort():
                write_watched_json(self._folder.summary, formats.SUMMARY.stamped(summary))
        self._callbacks.tell("on_end", deepcopy(summary))
        return summary

    def _warn_if_never_updated(self, trainer: Trainer) -> None:
        is_frozen = trainer.settings.max_steps == 0
        if is_frozen or trainer.algorithm.gradient_steps or trainer.actor.earlier_steps:
            return
        fix = "Raise max_steps, or lower buffer_size (with replay, buffer_init_steps)."
        if self._first_steps[trainer]:
            fix = (
                "Its checkpoint was saved before the first update, and without the steps "
                "gathered by then. Raise max_steps and resume, or start again with --force."
            )
        logger.warning("%s was never updated, so it has learned nothing. %s", trainer.name, fix)
