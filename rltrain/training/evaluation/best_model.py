"""Keeping each behaviour's best model, and deciding whether it is better than the latest."""

import logging
import math
import os
from collections.abc import Callable
from pathlib import Path
from statistics import pvariance
from typing import Any

import attrs

from rltrain.config.environment_kinds import kind_of
from rltrain.config.loading import to_plain
from rltrain.config.settings import TASK_SETTINGS
from rltrain.errors import UsageError
from rltrain.maths.significance import Score, beats
from rltrain.networks.policy import Policy
from rltrain.outputs.checkpoint import Checkpoint, read_checkpoint
from rltrain.outputs.folder import BEST
from rltrain.training.checkpointing.checkpointer import Checkpointer
from rltrain.training.checkpointing.model_files import read_best
from rltrain.training.curriculum import Curriculum
from rltrain.training.trainers.base import Trainer
from rltrain.training.trainers.scores import EvaluationRecord

logger = logging.getLogger(__name__)

LARGEST_VARIANCE_OF_SUCCESS = 0.25


class BestModels:
    """Holds each behaviour's evaluation record and its best.pt in step with each other."""

    def __init__(self, checkpointer: Checkpointer, curriculum: Curriculum) -> None:
        self._checkpointer, self._curriculum = checkpointer, curriculum
        self._folder = checkpointer.store.folder

    def resume(self, trainer: Trainer) -> None:
        """Go on with the record of best.pt, unless that was scored by another measure or task."""
        score = trainer.score
        if not trainer.settings.effective_evaluation:
            score.evaluations = attrs.evolve(score.evaluations, best_is_better=False)
            return
        path = self._folder.of(trainer.name) / BEST
        try:
            best = read_checkpoint(path)
            record = EvaluationRecord(**best.progress["standing"])
        except (UsageError, KeyError):
            if path.exists():
                self._checkpointer.store.retire_best(trainer.name)
            score.evaluations = EvaluationRecord()
            return
        in_same_lessons = record.lessons == self._curriculum.lessons
        before = _scoring_conditions(best, in_same_lessons)
        now = _scoring_conditions(self._checkpointer.checkpoint(trainer), in_same_lessons)
        changed = [key for key in before if before[key] != now[key]]
        if changes := [f"{key} was {before[key]} and is now {now[key]}" for key in changed]:
            logger.warning(
                "%s resumes in a changed task: %s. Evaluations look for the best model anew.",
                *(trainer.name, "; ".join(changes)),
            )
            self._checkpointer.store.retire_best(trainer.name)
            score.evaluations, score.curve = EvaluationRecord(), None
        elif (record.lessons, record.best) != (score.evaluations.lessons, score.evaluations.best):
            score.evaluations = record  # best.pt was written after the checkpoint

    def add_score(
        self,
        trainer: Trainer,
        score: Score,
        score_anew: Callable[[Policy], Score | None],
        *,
        others_learn: bool,
    ) -> float:
        """Take in an evaluation, and return the best score of the present lessons.

        Where other behaviours learn, an earlier score was made among other players. So the best
        model must then beat the latest again, among the present ones.
        """
        record = self._record(trainer)
        count = record.count + 1
        variance = record.mean_variance + (score.variance - record.mean_variance) / count
        record = attrs.evolve(record, count=count, mean_variance=variance)
        if record.best is None or score.mean > record.best:
            return self._replace_best(trainer, record, score)

        typical = variance if score.episodes > 1 else _variance_in_training(trainer)
        best = Score(record.best, record.best_variance, record.best_episodes or score.episodes)
        # Under self-play a model meets itself, so its return says nothing of its strength.
        is_better = not trainer.self_play and beats(
            best, score, tries=max(1, count - 1), typical_variance=typical
        )
        if is_better and (others_learn or not record.best_episodes):
            earlier = read_best(self._folder, trainer)
            again = score_anew(earlier.policy) if earlier else None
            is_better = again is not None and beats(again, score, tries=1, typical_variance=typical)
        since_best = record.since_best + 1
        trainer.score.evaluations = attrs.evolve(
            record, since_best=since_best, best_is_better=is_better
        )
        return record.best

    def may_be_better(self, trainer: Trainer, latest: Score) -> bool:
        """Whether the best score leads the latest by more than a standard error."""
        record = trainer.score.evaluations
        if trainer.self_play or record.best is None or not record.best_episodes:
            return False
        variance = record.mean_variance * (1 / record.best_episodes + 1 / latest.episodes)
        return record.best - latest.mean > math.sqrt(variance)

    def rematch(self, trainer: Trainer, score_anew: Callable[[Policy], Score | None]) -> None:
        """Let fresh episodes of both decide between the best model and the latest."""
        if not (earlier := read_best(self._folder, trainer)):
            return
        best, latest = score_anew(earlier.policy), score_anew(trainer.policy)
        if not (best and latest):
            return
        record = trainer.score.evaluations
        is_better = beats(best, latest, tries=1, typical_variance=record.mean_variance)
        logger.info(
            "%s. In a longer evaluation, the best model scores %.3f and the last %.3f.",
            *(trainer.name, best.mean, latest.mean),
        )
        trainer.score.evaluations = attrs.evolve(record, best_is_better=is_better)
        trainer.score.final_score = best if is_better else latest

    def add_rating(self, trainer: Trainer, rating: float) -> float:
        """Take in a rating, and return the best.

        Where teams take turns it has no known error, so the last model ships. Simultaneous play
        rates all its snapshots anew each time, and says itself which is the best.
        """
        record, play = self._record(trainer), trainer.simultaneous_play
        if play and record.best is None:  # best.pt is about to be this snapshot, so it is to beat
            play.best, play.best_is_better = play.newest, False
        # A rating cannot move without snapshots to play, so on a tie the newer model is kept.
        if record.best is None or (play.best == play.newest if play else rating >= record.best):
            return self._replace_best(trainer, record, Score(rating, 0.0, 0))
        trainer.score.evaluations = attrs.evolve(
            record,
            since_best=record.since_best + 1,
            best_is_better=bool(play and play.best_is_better),
        )
        return play.curve[play.best][1] if play else record.best

    def forget(self, trainer: Trainer) -> None:
        """Move the best model, if there is one, to the backup."""
        if trainer.score.evaluations.best is not None:
            trainer.score.evaluations = EvaluationRecord()
            self._checkpointer.discard_best(trainer)

    def _record(self, trainer: Trainer) -> EvaluationRecord:
        lessons, record = dict(self._curriculum.lessons), trainer.score.evaluations
        return record if record.lessons == lessons else EvaluationRecord(lessons)

    def _replace_best(self, trainer: Trainer, record: EvaluationRecord, score: Score) -> float:
        record = attrs.evolve(record, since_best=0, best_is_better=False)
        trainer.score.evaluations = attrs.evolve(  # first, since best.pt holds it
            record, best=score.mean, best_variance=score.variance, best_episodes=score.episodes
        )
        if not self._checkpointer.save_best(trainer):  # so the older best.pt is still to beat
            trainer.score.evaluations = record
        return score.mean


def _scoring_conditions(checkpoint: Checkpoint, with_parameters: bool) -> dict[str, Any]:
    """The measure of the checkpoint's evaluations, and the settings of what they play."""
    settings, evaluation = checkpoint.settings, checkpoint.settings.evaluation
    env = attrs.evolve(checkpoint.env_settings, **(evaluation.env_changes if evaluation else {}))
    plain = to_plain(env)
    task = {key: plain[key] for key in (*TASK_SETTINGS, "max_episode_steps", "env_args")}
    if env.env and kind_of(env.env).is_program:
        task["env"] = os.path.normcase(os.path.normpath(Path(env.env).absolute()))
    task["evaluation.measure"] = settings.measure
    if with_parameters:
        task["environment_parameters"] = {
            name: attrs.asdict(each.curriculum[0].value, filter=attrs.filters.exclude("seed"))
            for name, each in checkpoint.parameters.items()
        }
    return task


def _variance_in_training(trainer: Trainer) -> float:
    """The variance of one episode's result, for an evaluation too short to have its own."""
    if (measure := trainer.settings.measure) == "success":
        return LARGEST_VARIANCE_OF_SUCCESS
    return pvariance(trainer.score.recent(measure) or [0.0])
