"""Evaluating behaviours as they train, and keeping the best model of each."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from statistics import fmean, pstdev

import attrs

from rltrain.config.behavior import EvaluationSettings
from rltrain.config.environment_kinds import kind_of
from rltrain.config.settings import RunSettings
from rltrain.environments.interface import Environment, EnvironmentClosed
from rltrain.environments.manager import for_scoring, open_environment
from rltrain.errors import RunError, UsageError
from rltrain.outputs.checkpoint import read_checkpoint
from rltrain.outputs.folder import BEST
from rltrain.seeds import shifted
from rltrain.training.checkpointing.checkpointer import Checkpointer
from rltrain.training.curriculum import Curriculum
from rltrain.training.evaluation.episodes import (
    DEVIATION,
    MEAN,
    RATING,
    SUCCESS_RATE,
    EpisodeRunner,
)
from rltrain.training.reporter import Reporter
from rltrain.training.timer import Interval
from rltrain.training.trainers.base import Trainer
from rltrain.training.trainers.scores import RECENT, EvaluationRecord

logger = logging.getLogger(__name__)

SEED_OFFSET = 1_000_003  # of evaluation's environments, from those of training


class Evaluator(ExitStack):
    """Evaluates each behaviour at its interval, and saves its best model.

    As a context manager, it closes the environments that it opened.
    """

    def __init__(
        self,
        settings: RunSettings,
        curriculum: Curriculum,
        checkpointer: Checkpointer,
        reporter: Reporter,
        stop: threading.Event,
        make_environment: Callable[[], Environment] | None = None,  # in place of the settings'
    ) -> None:
        super().__init__()
        self.settings, self.curriculum = settings, curriculum
        self._make_environment = make_environment
        self._checkpointer, self._reporter, self._stopped = checkpointer, reporter, stop.is_set
        self._folder = checkpointer.store.folder
        self._intervals: dict[Trainer, Interval] = {}
        self._runners: dict[Trainer, EpisodeRunner | None] = {}  # None with the Unity Editor
        self._reopen: dict[Trainer, Callable[[], EpisodeRunner | None]] = {}
        self._failed: set[Trainer] = set()  # whose environment for evaluation is closed

    def add(self, trainer: Trainer, trainers: Mapping[str, Trainer]) -> None:
        """Open the behaviour's environment at once, so that a mistake shows before it trains."""
        if evaluation := trainer.settings.evaluation:
            self._intervals[trainer] = Interval(evaluation.interval, trainer.steps)
            if self.settings.checkpoint_settings.resume:
                self._recall_best(trainer)
            if not trainer.settings.is_rated:
                self._reopen[trainer] = partial(self._open, trainer.name, evaluation, trainers)
                self._runners[trainer] = self._reopen[trainer]()

    def evaluate_if_due(self, trainer: Trainer, *, is_last: bool) -> dict[str, float]:
        """Evaluate if the interval has passed or this step `is_last`. Return the scores, if any."""
        evaluation = trainer.settings.evaluation
        if not (evaluation and (self._intervals[trainer].passed(trainer.steps) or is_last)):
            return {}
        if trainer.settings.is_rated:
            measure, scores = RATING, {RATING: trainer.elo or 0.0}
        else:
            measure = SUCCESS_RATE if evaluation.measure == "success" else MEAN
            scores = self._scores(trainer, evaluation.episodes)
        if scores and measure not in scores:
            raise UsageError(
                f"{trainer.name} has evaluation.measure: success, but no episode said whether it "
                'was one. Return info["is_success"] from `step`, or choose another measure.'
            )
        if scores:
            best = self._keep_if_best(trainer, scores[measure])
            self._reporter.report_evaluation(trainer, scores, best)
        return scores

    def _keep_if_best(self, trainer: Trainer, score: float) -> float:
        """Save the model if it is the best of the present lessons. Return the best score."""
        lessons, record = dict(self.curriculum.lessons), trainer.score.evaluations
        if record.lessons != lessons:
            record = EvaluationRecord(lessons)
        best = score if record.best is None else max(score, record.best)
        # A rating cannot move without snapshots to play, so on a tie the newer model is kept.
        if best != record.best or (trainer.settings.is_rated and score == best):
            trainer.score.set_evaluations(EvaluationRecord(lessons, score))  # best.pt holds it
            if not self._checkpointer.save_best(trainer):  # so the older best.pt is still to beat
                trainer.score.set_evaluations(EvaluationRecord(lessons, record.best))
        else:
            trainer.score.set_evaluations(attrs.evolve(record, since_best=record.since_best + 1))
        return best

    def _recall_best(self, trainer: Trainer) -> None:
        """Take the evaluation record from best.pt, if that is newer than the checkpoint."""
        with suppress(UsageError):
            best = read_checkpoint(self._folder.of(trainer.name) / BEST)
            if best.progress["steps"] > trainer.steps:
                trainer.score.set_evaluations(EvaluationRecord(**best.progress["standing"]))

    def _scores(self, trainer: Trainer, episodes: int) -> dict[str, float]:
        if (runner := self._runners[trainer]) is None:
            recent = list(trainer.score.returns)[-episodes:]
            enough = len(recent) >= min(episodes, RECENT)
            return {MEAN: fmean(recent), DEVIATION: pstdev(recent)} if enough else {}
        try:
            if trainer in self._failed:
                self._failed.remove(trainer)
                self._runners[trainer] = runner = self._reopen[trainer]() or runner
            runner.set_parameters(self.curriculum.samplers(self.curriculum.lessons))
            played = runner.play(episodes, trainer.policy, self._stopped)
        except (RunError, EnvironmentClosed) as error:
            logger.warning(
                "The evaluation of %s failed. %s\nTraining goes on, and the next evaluation opens "
                "its environment anew.",
                *(trainer.name, error),
            )
            self._failed.add(trainer)
            runner.environment.close()
            return {}
        return runner.scores(next(iter(played))) if played else {}

    def _open(
        self, name: str, evaluation: EvaluationSettings, trainers: Mapping[str, Trainer]
    ) -> EpisodeRunner | None:
        training = self.settings.env_settings
        if not (kind_of(training.env).has_copies or self._make_environment):
            logger.info(
                "%s: the Editor has no second copy, so recent training episodes stand in for "
                "evaluation. Train from a build to evaluate properly.",
                name,
            )
            return None
        own = shifted(for_scoring(training, evaluation.episodes), SEED_OFFSET)
        own = attrs.evolve(own, **evaluation.env_changes)
        logs = self._folder.logs / f"{name}-evaluation"
        settings = attrs.evolve(self.settings, env_settings=own)
        opener = self._make_environment or partial(open_environment, settings, log_folder=logs)
        return EpisodeRunner(
            self.enter_context(closing(opener())),
            lambda behavior: trainers[behavior].policy if behavior in trainers else None,
            own.max_episode_steps,
        )
