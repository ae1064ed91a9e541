"""Saving each behaviour's checkpoint, model and replay, when that is due and when the run ends."""

import logging
from collections.abc import Collection
from typing import Literal

from rltrain import formats
from rltrain.config.settings import RunSettings
from rltrain.errors import RunError
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.checkpoint_store import CheckpointStore, CommitEntry, RunState
from rltrain.outputs.files import best_effort, write_bytes, write_watched_json
from rltrain.outputs.folder import BEST
from rltrain.outputs.folder_claim import FolderClaim
from rltrain.training.callbacks import Callbacks
from rltrain.training.checkpointing.model_files import EarlierModel, ModelFiles, read_best
from rltrain.training.checkpointing.restore import check_fresh_starts
from rltrain.training.curriculum import Curriculum
from rltrain.training.nan_checks import Diverged
from rltrain.training.self_play.league import League
from rltrain.training.snapshots import SnapshotWriter
from rltrain.training.timer import Interval, RunTimer, TimeBudget
from rltrain.training.trainers.base import Trainer

logger = logging.getLogger(__name__)

# Whatever checkpoint_interval is, a run saves whenever its age has doubled, within these bounds.
LEAST_SECONDS_BETWEEN_SAVES, MOST_SECONDS_BETWEEN_SAVES = 30, 180


def next_save_time(saved_at: float) -> float:
    """In seconds of the run. A young run learns fastest, so its files would soon be outdated."""
    return saved_at + min(max(saved_at, LEAST_SECONDS_BETWEEN_SAVES), MOST_SECONDS_BETWEEN_SAVES)


class Checkpointer:
    """Saves trainers as checkpoints, by their steps and by the clock, and writes their models.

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
        claim: FolderClaim,
    ) -> None:
        self.settings, self.store, self._claim = settings, store, claim
        self._timer, self._curriculum, self._league = timer, curriculum, league
        self._callbacks = callbacks
        is_required = settings.checkpoint_settings.require_onnx
        self.models = ModelFiles(store.folder, is_required=is_required)
        self._trainers: list[Trainer] = []
        self._intervals: dict[Trainer, Interval] = {}  # empty in inference, which saves no weights
        self._all_saved_at = timer.seconds
        self._replay_budget = TimeBudget(timer)
        self._without_replay: set[Trainer] = set()  # whose replay could not be saved last time
        self._snapshots = SnapshotWriter(store.folder, self.checkpoint)

    def add(self, trainers: Collection[Trainer]) -> None:
        """Save these trainers, now and in future. Nothing is written if one is refused."""
        check_fresh_starts(trainers, self._trainers, self.settings, self.store)
        if not self.settings.checkpoint_settings.inference:
            for each in trainers:
                self.models.try_export(each, self.checkpoint(each))
        if not self._trainers:
            self._claim.take_folder([each.name for each in trainers])
        self._trainers += trainers
        if not self.settings.checkpoint_settings.inference:
            for each in trainers:
                self._intervals[each] = Interval(each.settings.checkpoint_interval, each.steps)
        self.save(trainers)

    def save_if_due(self) -> None:
        due = [each for each, saves in self._intervals.items() if saves.passed(each.steps)]
        is_time = self._timer.seconds >= next_save_time(self._all_saved_at)
        if due or is_time:
            trainers = list(self._intervals) if is_time else self._with_linked(due)
            self.save(trainers, lasting=due, occasion="due")
        self._snapshots.write_if_requested(self._intervals)

    def _with_linked(self, trainers: list[Trainer]) -> list[Trainer]:
        """Behaviours that depend on each other's networks must resume from the same moment."""
        linked = [each for each in self._intervals if each.settings.learns_with_others]
        together = linked if any(each in linked for each in trainers) else []
        return list(dict.fromkeys(trainers + together))

    def save(
        self,
        trainers: Collection[Trainer],
        lasting: Collection[Trainer] = (),
        *,
        occasion: Literal["due", "stop", "failure"] | None = None,  # None saves no replay
    ) -> None:
        """Save these behaviours. A checkpoint that is not `lasting` is deleted at the next save.

        One whose weights are no longer finite is left out, and raises once the others are safe.
        """
        checkpoints, diverged = {}, None
        for each in (each for each in trainers if each in self._intervals):
            try:
                checkpoints[each] = self.checkpoint(each)
            except Diverged as error:
                diverged = error
        best = {each: self._best_to_ship(each) for each in checkpoints}
        entries = [
            CommitEntry(checkpoint, each.score.mean_reward, each in lasting, bool(best[each]))
            for each, checkpoint in checkpoints.items()
        ]
        if entries:
            self.store.commit(entries, self._run_state(has_failed=occasion == "failure"))
        for trainer, checkpoint in checkpoints.items():
            self.models.write(trainer, checkpoint, best[trainer])
        self._write_timers()
        # Replay comes last. It takes longest, and a closing console allows five seconds.
        is_stop = occasion in ("stop", "failure")
        is_demanded = any(each.settings.hyperparameters.saves_replay for each in lasting)
        if is_stop or is_demanded or (occasion == "due" and self._replay_budget.has_time_left()):
            with self._replay_budget.spending():
                for trainer in checkpoints:
                    self._save_replay(trainer, is_stop)
        if len(checkpoints) == len(self._intervals):
            self._all_saved_at = self._timer.seconds
        for trainer in (each for each in checkpoints if each in lasting):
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
        self.models.write_best(trainer, checkpoint)
        if trainer.name in self.store.manifest.ships_best:  # the model that was just replaced
            self.save(self._with_linked([trainer]))
        return True

    def discard_best(self, trainer: Trainer) -> None:
        """Move best.pt and best.onnx to the backup."""
        self.store.retire_best(trainer.name)
        self.save(self._with_linked([trainer]))

    def _best_to_ship(self, trainer: Trainer) -> EarlierModel | None:
        record = trainer.score.evaluations
        if record.best_is_better and record.lessons == self._curriculum.lessons:
            return read_best(self.store.folder, trainer)
        return None

    def _run_state(self, has_failed: bool) -> RunState:
        saved = self.store.manifest
        has_updated = any(each.algorithm.gradient_steps for each in self._trainers)
        return RunState(
            seed=self.settings.env_settings.seed,
            seconds=self._timer.seconds,
            phases=dict(self._timer.phases),
            lessons=dict(self._curriculum.lessons),
            lesson_progress=self._curriculum.state_dict(),
            learning_team=self._league.learning_team,
            has_updated=saved.has_updated or has_updated,
            is_established=saved.is_established or (has_updated and not has_failed),
        )

    def _write_timers(self) -> None:
        if self._trainers and not self._claim.read_only:
            phases = self._timer.phases
            parts = {name: {"total": total, "self": total} for name, total in phases.items()}
            timers = {"name": "root", "total": sum(phases.values()), "children": parts}
            with best_effort():
                write_watched_json(self.store.folder.timers, formats.SUMMARY.stamped(timers))

    def _save_replay(self, trainer: Trainer, is_stop: bool) -> None:
        if (replay := trainer.replay(is_stop=is_stop)) is None:
            if not trainer.settings.hyperparameters.replays:
                self.store.discard_rollouts(trainer.name, before=trainer.steps)
            return
        try:
            self.store.save_replay(trainer.name, trainer.steps, replay)
        except RunError as error:
            if trainer not in self._without_replay:
                logger.warning("%s A resume would gather the missing experience again.", error)
            self._without_replay.add(trainer)
        else:
            self._without_replay.discard(trainer)

    def checkpoint(self, trainer: Trainer) -> Checkpoint:
        state = trainer.algorithm.state_dict()
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise Diverged("A weight", trainer.name, trainer.steps)
        return Checkpoint(
            behavior=trainer.name,
            spec=trainer.spec.with_masks(trainer.actor.has_masks),
            settings=trainer.settings,
            env_settings=self.settings.env_settings,
            parameters=self._curriculum.present_parameters(),
            state=state,
            progress=trainer.state_dict(),
        )
