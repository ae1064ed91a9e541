"""Writing down how a run goes: summaries and checkpoints, each when it is due."""

import logging
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import attrs

from rltrain import formats
from rltrain.config.loading import dump_yaml, to_plain
from rltrain.config.parameters import ParameterSettings
from rltrain.config.settings import RunSettings
from rltrain.config.yaml_text import format_yaml
from rltrain.errors import RunError
from rltrain.outputs.archive import Archive, Entry
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.console import Console
from rltrain.outputs.curves import Curves
from rltrain.outputs.files import dispensable, write_bytes, write_watched_json
from rltrain.outputs.folder import BEST, LOOP_PHASES
from rltrain.training.exporting import checked_model
from rltrain.training.finite import Diverged
from rltrain.training.progress import progress_of
from rltrain.training.restoring import check_fresh_starts
from rltrain.training.storing import StoringTrainer
from rltrain.training.trainer import Trainer

logger = logging.getLogger(__name__)


class Interval:
    """Tells when a count has passed another multiple of a period."""

    def __init__(self, period: int, start: int) -> None:
        self.period, self.reached = period, start // period * period

    def passed(self, count: int) -> bool:
        if count < self.reached + self.period:
            return False
        self.reached = count // self.period * self.period
        return True


class Recorder:
    def __init__(
        self, settings: RunSettings, archive: Archive, console: Console, lessons: dict[str, int]
    ) -> None:
        self.settings, self.archive, self.console = settings, archive, console
        archive.manifest.lessons = lessons  # the curriculum's own, so always current
        # Inference saves no weights, so it must leave a trained run as it finds it.
        self._visiting = settings.checkpoint_settings.inference and archive.folder.has_results()
        self._origin = time.monotonic() - archive.manifest.seconds
        # The loop adds its seconds to these, and each commit keeps them for the next launch.
        self.phases = {name: archive.manifest.phases.get(name, 0.0) for name in LOOP_PHASES}
        archive.manifest.phases = self.phases
        self.curves: dict[Trainer, Curves] = {}
        self._summaries: dict[Trainer, Interval] = {}
        self._checkpoints: dict[Trainer, Interval] = {}
        self._first_steps: dict[Trainer, int] = {}  # of this launch
        self._models: dict[Trainer, Path | None] = {}  # None while the export fails

    @property
    def seconds(self) -> float:
        """Over all launches of the run."""
        return time.monotonic() - self._origin

    def add(self, trainers: Collection[Trainer]) -> None:
        """Begin recording. Nothing is written until a run has got this far."""
        folder, mode = self.archive.folder, self.settings.checkpoint_settings
        check_fresh_starts(trainers, self.curves, self.settings, self.archive)
        if not (self.curves or self._visiting or mode.resume):
            folder.forget_results()
        for trainer in trainers:
            self._first_steps[trainer] = trainer.steps
            self._summaries[trainer] = Interval(trainer.settings.summary_freq, trainer.steps)
            if not mode.inference:
                interval = trainer.settings.checkpoint_interval
                self._checkpoints[trainer] = Interval(interval, trainer.steps)
        self.save(trainers)  # first, so that a kill leaves either nothing or something to resume
        if not (self.curves or self._visiting):
            # Without these two switches, the file repeats the run under any other id.
            mode = attrs.evolve(mode, resume=False, force=False)
            text = dump_yaml(attrs.evolve(self.settings, checkpoint_settings=mode))
            write_bytes(folder.configuration, text.encode())
        for trainer in trainers:
            place = folder.of(trainer.name) / ("inference" if self._visiting else "")
            text = format_yaml(to_plain(trainer.settings))
            self.curves[trainer] = Curves(place, trainer.steps, text)

    def record(self) -> None:
        """Write whatever is due."""
        for trainer, summaries in self._summaries.items():
            if summaries.passed(trainer.steps):
                self._summarize(trainer, summaries.reached)
        if due := [each for each, saves in self._checkpoints.items() if saves.passed(each.steps)]:
            # Opponents and MADDPG's agents depend on each other, so they are saved together.
            linked = [each for each in self._checkpoints if each.settings.learns_with_others]
            together = linked if any(each in linked for each in due) else []
            self.save(list(dict.fromkeys(due + together)), lasting=due)
        if self.console.refresh_due():
            for trainer in self._summaries:
                total = trainer.settings.max_steps if trainer.learning else None
                self.console.show(trainer.name, trainer.steps, total, trainer.score.mean_reward)

    def _summarize(self, trainer: Trainer, step: int) -> None:
        for name, number in self.archive.manifest.lessons.items():
            trainer.statistics.add(f"Environment/Lesson Number/{name}", [number], "latest")
        if trainer.elo is not None:
            trainer.statistics.add("Self-play/ELO", [trainer.elo], "latest")
        self.curves[trainer].write(
            step, trainer.statistics.scalars(), trainer.statistics.histograms
        )
        training = trainer in self._checkpoints and step <= trainer.settings.max_steps
        self.console.summarize(trainer.name, step, trainer.statistics, training)
        trainer.statistics.clear()

    def save(self, trainers: Collection[Trainer], lasting: Collection[Trainer] = ()) -> None:
        """Commit these behaviours. Only the checkpoints of `lasting` outlive their next commit.

        One whose weights are no longer finite is left out, and raises once the others are safe.
        """
        entries, diverged = {}, None
        for each in (each for each in trainers if each in self._checkpoints):
            replay = each.replay() if isinstance(each, StoringTrainer) else None
            try:
                checkpoint = self.checkpoint(each)
                entries[each] = Entry(checkpoint, each.score.mean_reward, each in lasting, replay)
            except Diverged as error:
                diverged = error
        if entries:
            self.archive.manifest.seconds = self.seconds
            self.archive.commit(list(entries.values()))
        for trainer, entry in entries.items():
            self._export(trainer, entry.checkpoint)
        if self._summaries and not self._visiting:
            parts = {name: {"total": total, "self": total} for name, total in self.phases.items()}
            timers = {"name": "root", "total": sum(self.phases.values()), "children": parts}
            with dispensable():
                write_watched_json(self.archive.folder.timers, formats.SUMMARY.stamped(timers))
        if diverged:
            raise diverged

    def save_best(self, trainer: Trainer) -> bool:
        """Say whether best.pt was written. A failure is no reason to end the run."""
        checkpoint, folder = self.checkpoint(trainer), self.archive.folder.of(trainer.name)
        try:
            write_bytes(folder / BEST, checkpoint.to_bytes())
        except RunError as error:
            logger.warning("%s The best model so far is not saved.", error)
            return False
        try:
            write_bytes(
                folder / "best.onnx", checked_model(checkpoint, trainer.policy, trainer.latest)
            )
        except RunError as error:
            logger.warning(
                "%s\nbest.onnx is missing or out of date; `rltrain export` makes it from best.pt.",
                error,
            )
        return True

    def _export(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        try:
            model = checked_model(checkpoint, trainer.policy, trainer.latest)
            self._models[trainer] = self.archive.add_model(trainer.name, trainer.steps, model)
        except RunError as error:
            if self._models.get(trainer, True):
                logger.warning(
                    "%s\nThe checkpoints are safe, and each save tries again. Until then, "
                    "%s.onnx is missing or out of date; `rltrain export` makes it afterwards.",
                    *(error, trainer.name),
                )
            self._models[trainer] = None

    def checkpoint(self, trainer: Trainer) -> Checkpoint:
        state = trainer.algorithm.state_dict()
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise Diverged("A weight", trainer.name, trainer.steps)
        return Checkpoint(
            behavior=trainer.name,
            spec=trainer.spec,
            settings=trainer.settings,
            env_settings=self.settings.env_settings,
            parameters={
                name: ParameterSettings(
                    curriculum=(
                        attrs.evolve(
                            each.curriculum[self.archive.manifest.lessons[name]],
                            completion_criteria=None,
                        ),
                    )
                )
                for name, each in self.settings.environment_parameters.items()
            },
            state=state,
            progress=progress_of(trainer),
        )

    def conclude(self, reason: str) -> dict[str, Any]:
        """Write the run's summary, and return it."""
        for trainer, path in self._models.items():
            if path:
                logger.info("The model of %s is %s.", trainer.name, path)
            if reason == "max_steps" and not trainer.algorithm.gradient_steps:
                fix = "Raise max_steps, or lower buffer_size (with replay, buffer_init_steps)."
                if self._first_steps[trainer]:
                    fix = (
                        "That is because the run was interrupted: the steps that it had gathered "
                        "were not kept. Raise max_steps and resume, or start again with --force."
                    )
                logger.warning(
                    "%s was never updated, so it has learned nothing. %s", trainer.name, fix
                )
        behaviors = {
            trainer.name: {
                "steps": trainer.steps,
                "episodes": trainer.score.episodes,
                "gradient_steps": trainer.algorithm.gradient_steps,
                "mean_reward": trainer.score.mean_reward,
            }
            for trainer in self._summaries
        }
        summary = {"stopped_because": reason, "seconds": self.seconds, "behaviors": behaviors}
        if behaviors and not self._visiting:
            with dispensable():
                write_watched_json(self.archive.folder.summary, formats.SUMMARY.stamped(summary))
        return summary
