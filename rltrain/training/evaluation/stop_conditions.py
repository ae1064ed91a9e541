"""The conditions on which a behaviour stops training."""

import logging
import time
from collections.abc import Callable, Mapping
from statistics import fmean

from rltrain.config.measures import is_statistic
from rltrain.errors import RunError
from rltrain.training.curriculum import Curriculum
from rltrain.training.evaluation.episodes import MEAN, RATING, SUCCESS_RATE
from rltrain.training.evaluation.evaluator import Played
from rltrain.training.evaluation.plateaus import PlateauRule
from rltrain.training.evaluation.statistics import unknown_measure
from rltrain.training.trainers.base import Trainer
from rltrain.training.trainers.scores import RECENT

logger = logging.getLogger(__name__)

# Is called with the behaviour, step and scores of each evaluation. True stops that behaviour.
EvaluationCallback = Callable[[str, int, Mapping[str, float]], bool]
FINISHING_TIME = 0.3  # the last share of `stop.minutes`, in which `auto` finishes its schedules


class StopConditions:
    """Decides when a behaviour stops training.

    `limit_reached` and `goal_reached` return the reason for the run's summary, or None to go on.
    """

    def __init__(self, curriculum: Curriculum, callback: EvaluationCallback | None = None) -> None:
        self._curriculum, self._callback = curriculum, callback
        self._started = time.monotonic()
        self._without_success: set[str] = set()  # the behaviours that were warned of
        self._void_since: dict[Trainer, int] = {}  # the step, in this launch
        self._plateaus = PlateauRule(curriculum)
        self._began: dict[Trainer, tuple[int, float]] = {}  # the step and time, in this launch

    def add(self, trainer: Trainer) -> None:
        """Follow this behaviour, with the game's statistics that it is judged by."""
        measures = {
            "success",
            trainer.settings.measure,
            *self._curriculum.measures_of(trainer.name),
        }
        trainer.score.game.watch(filter(is_statistic, sorted(measures)))
        if trainer.learning:
            self._plateaus.add(trainer)

    def require_statistics(self, trainer: Trainer) -> None:
        """Refuse a measure that is needed by now, and that the game has never sent in training.

        A later lesson, or an evaluation in another task, may send statistics of its own.
        """
        measures = self._curriculum.present_measures(trainer.name)
        if not (trainer.settings.evaluation and trainer.settings.evaluation.env_changes):
            measures.add(trainer.settings.measure)
        for measure in sorted(filter(is_statistic, measures)):
            if not trainer.score.knows(measure):
                raise unknown_measure(measure, trainer.name, trainer.score.game.is_summed)

    def steps_reached(self, trainer: Trainer) -> str | None:
        """Check `max_steps`, or the last step that `auto` has chosen."""
        if trainer.steps >= trainer.settings.step_limit:
            return "max_steps"
        return "plateau" if self._plateaus.has_ended(trainer) else None

    def require_rating(self, trainer: Trainer) -> None:
        """End the run if a lesson waits for a rating that has long been void.

        It gets a tenth of `max_steps` to recover, since a sound game may begin without any win.
        """
        if not (trainer.self_play and trainer.self_play.rating_is_void):
            self._void_since.pop(trainer, None)
            return
        steps = trainer.steps - self._void_since.setdefault(trainer, trainer.steps)
        is_long = steps > trainer.settings.planned_steps / 10
        if is_long and self._curriculum.waits_for(trainer.name, "elo"):
            raise RunError(
                f"A lesson waits for the rating (ELO) of {trainer.name}, which has not measured "
                f"skill for {steps} steps. Make the last reward positive for the winner and "
                "negative for the loser, or give the lesson another measure. Then add --resume."
            )

    def limit_reached(self, trainer: Trainer) -> str | None:
        """Check `max_steps` and `stop.minutes`."""
        if trainer.settings.is_auto:
            self._plateaus.follow(trainer)
        if reason := self.steps_reached(trainer):
            return reason
        if not (minutes := trainer.settings.stop and trainer.settings.stop.minutes):
            return None
        now = time.monotonic()
        if (seconds_left := self._started + 60 * minutes - now) < 0:
            return "minutes"
        step, then = self._began.setdefault(trainer, (trainer.steps, now))
        if trainer.settings.is_auto and seconds_left < FINISHING_TIME * 60 * minutes and now > then:
            self._plateaus.hurry(trainer, seconds_left * (trainer.steps - step) / (now - then))
        return None

    def goal_reached(
        self, trainer: Trainer, played: Played | None, has_results: bool
    ) -> str | None:
        """Check the rest of `stop`, after an evaluation or when training `has_results`."""
        scores = played.scores if played else {}
        if played and trainer.settings.is_auto:
            self._plateaus.note_evaluation(trainer, played.measured)
        score = scores.get(MEAN, scores.get(RATING))
        settings, stop, name = trainer.settings, trainer.settings.stop, trainer.name
        if played and self._callback and self._callback(name, trainer.steps, scores):
            return "interrupted"
        # An early lesson's score says nothing about the real task.
        if not (stop and self._curriculum.has_passed_all_lessons(name)):
            return None
        reward, success = score, scores.get(SUCCESS_RATE)
        successes = trainer.score.recent("success")
        if not settings.evaluation or settings.is_rated:  # so training episodes must stand in
            enough = has_results and len(trainer.score.returns) == RECENT
            reward = trainer.score.mean_reward if enough else None
            success = fmean(successes) if enough and len(successes) == RECENT else None
        by_measure = {"reward": reward, "elo": trainer.elo}
        measured = by_measure.get(settings.measure, played.measured.mean if played else None)
        is_untold = reward is not None and success is None and not successes
        if stop.success is not None and is_untold and name not in self._without_success:
            self._without_success.add(name)
            logger.warning('%s has stop.success, but no episode has had info["is_success"].', name)
        for what, value, mark in (
            ("reward", reward, stop.reward),
            ("success rate", success, stop.success),
            ("rating", trainer.elo, stop.elo),
            ("score", measured, stop.score),
        ):
            if value is not None and mark is not None and value >= mark:
                logger.info("%s has reached a %s of %.3f.", name, what, value)
                return "reward"
        since_best = trainer.score.evaluations.since_best
        if score is not None and stop.patience and since_best >= stop.patience:
            logger.info("%s has not improved in %d evaluations.", name, stop.patience)
            return "patience"
        return None
