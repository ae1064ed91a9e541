"""Saving each behaviour's checkpoint and model, when that is due and when the run ends."""

import logging
from collections.abc import Collection
from pathlib import Path

from rltrain import formats
from rltrain.config.settings import RunSettings
from rltrain.errors import RunError
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.checkpoint_store import CheckpointStore, CommitEntry, RunState
from rltrain.outputs.files import best_effort, write_bytes, write_watched_json
from rltrain.outputs.folder import BEST
from rltrain.training.callbacks import Callbacks
from rltrain.training.checkpointing.exporting import checked_model
from rltrain.training.checkpointing.restoring import check_fresh_starts
from rltrain.training.curriculum import Curriculum
from rltrain.training.finite import Diverged
from rltrain.training.league import League
from rltrain.training.timer import Interval, RunTimer
from rltrain.training.trainers.base import Trainer

logger = logging.getLogger(__name__)


class Checkpointer:
    """Saves trainers as checkpoints, and exports their models.

    Every save also keeps the run's times, its lessons and its learning team.
    """

    def __init__(
        self,
        settings: RunSettings,
        store: CheckpointStore,
        timer: RunTimer,
        curriculum: Curriculum,
        league: League,
        callbacks: Callbacks,
        *,
        read_only: bool,  # the folder holds an earlier run, which must stay as it is
    ) -> None:
        self.settings, self.store, self._read_only = settings, store, read_only
        self._timer, self._curriculum, self._league = timer, curriculum, league
        self._callbacks = callbacks
        self._trainers: list[Trainer] = []
        self._intervals: dict[Trainer, Interval] = {}  # empty in inference, which saves no weights
        self.models: dict[Trainer, Path | None] = {}  # None while the export fails

    def add(self, trainers: Collection[Trainer]) -> None:
        """Save these trainers, now and in future. The first call clears a folder for --force."""
        mode = self.settings.checkpoint_settings
        check_fresh_starts(trainers, self._trainers, self.settings, self.store)
        if not (self._trainers or self._read_only or mode.resume):
            self.store.folder.forget_results()
        self._trainers += trainers
        for trainer in () if mode.inference else trainers:
            self._intervals[trainer] = Interval(trainer.settings.checkpoint_interval, trainer.steps)
        self.save(trainers)

    def save_if_due(self) -> None:
        if due := [each for each, saves in self._intervals.items() if saves.passed(each.steps)]:
            # Behaviours that depend on each other's networks must resume from the same moment.
            linked = [each for each in self._intervals if each.settings.learns_with_others]
            together = linked if any(each in linked for each in due) else []
            self.save(list(dict.fromkeys(due + together)), lasting=due)

    def save(self, trainers: Collection[Trainer], lasting: Collection[Trainer] = ()) -> None:
        """Save these behaviours. A checkpoint that is not `lasting` is deleted at the next save.

        One whose weights are no longer finite is left out, and raises once the others are safe.
        """
        entries, diverged, timer = {}, None, self._timer
        for each in (each for each in trainers if each in self._intervals):
            try:
                checkpoint, reward = self.checkpoint(each), each.score.mean_reward
                entries[each] = CommitEntry(checkpoint, reward, each in lasting, each.replay())
            except Diverged as error:
                diverged = error
        if entries:
            run = RunState(
                seed=self.settings.env_settings.seed,
                seconds=timer.seconds,
                phases=dict(timer.phases),
                lessons=dict(self._curriculum.lessons),
                learning_team=self._league.learning_team,
            )
            self.store.commit(list(entries.values()), run)
        for trainer, entry in entries.items():
            self._export(trainer, entry.checkpoint)
        if self._trainers and not self._read_only:
            parts = {name: {"total": total, "self": total} for name, total in timer.phases.items()}
            timers = {"name": "root", "total": sum(timer.phases.values()), "children": parts}
            with best_effort():
                write_watched_json(self.store.folder.timers, formats.SUMMARY.stamped(timers))
        for trainer in (each for each in entries if each in lasting):
            path = self.store.folder.numbered(trainer.name, trainer.steps, ".pt")
            self._callbacks.tell("on_checkpoint", trainer.name, trainer.steps, path)
        if diverged:
            raise diverged

    def save_best(self, trainer: Trainer) -> bool:
        """Write best.pt and best.onnx. Return whether best.pt was written; failures only warn."""
        checkpoint, folder = self.checkpoint(trainer), self.store.folder.of(trainer.name)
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
            self.models[trainer] = self.store.add_model(trainer.name, trainer.steps, model)
        except RunError as error:
            if self.models.get(trainer, True):
                logger.warning(
                    "%s\nThe checkpoints are safe, and each save tries again. Until then, "
                    "%s.onnx is missing or out of date; `rltrain export` tries it too.",
                    *(error, trainer.name),
                )
            self.models[trainer] = None

    def checkpoint(self, trainer: Trainer) -> Checkpoint:
        state = trainer.algorithm.state_dict()
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise Diverged("A weight", trainer.name, trainer.steps)
        return Checkpoint(
            behavior=trainer.name,
            spec=trainer.spec,
            settings=trainer.settings,
            env_settings=self.settings.env_settings,
            parameters=self._curriculum.present_parameters(),
            state=state,
            progress=trainer.state_dict(),
        )
