"""The length of a run with `max_steps: auto`.

A behaviour trains with its schedules held until its learning curve stalls. It then lets them fall
over some further steps, and ends. Every decision follows from steps and scores, never from the
clock, so a resumed run makes the same ones. The exception is `stop.minutes`.
"""

import logging
import math
from collections.abc import Iterable

from rltrain.config.behavior import BehaviorSettings
from rltrain.maths.plateau import TOLERANCE, Trend, stalls_at, trend_of
from rltrain.maths.significance import Score
from rltrain.specs import SUCCESS
from rltrain.training.curriculum import Curriculum
from rltrain.training.trainers.base import Trainer
from rltrain.training.trainers.curve import FIRST_EPISODES, LearningCurve
from rltrain.training.trainers.scores import RECENT

logger = logging.getLogger(__name__)

POINT_SPACING = 0.03  # as a share of the steps so far
FINISHING = 0.2  # the further steps for finishing, as a share of those before
LEAP = 1.5  # a rise that grows by this factor while finishing was not at its end
RATING_GAIN = 35.0  # that a new record needs, since ratings wander; it wins 55% against the old
COLLAPSED, RECOVERED = 0.5, 0.2  # the share of its rise that a score has lost
SURE_ERRORS = 2.0  # the standard errors by which an evaluation must pass the target
SETTLED_SUCCESS = 0.98  # the share of recent episodes, at which a task that costs has settled too
# A unit of patience holds at least this many updates and episodes. Small updates need to be many.
UNIT_UPDATES, UNIT_EPISODES = 10, 3
UNIT_SMALL_UPDATES, UNIT_STEPS = 1000, 10_000


def unit_of(trainer: Trainer, curve: LearningCurve) -> float:
    """The steps in which this behaviour can be expected to learn a little."""
    sample = 10**9
    update = sample / max(1, trainer.settings.hyperparameters.updates_in(sample).updates)
    small_updates = min(UNIT_SMALL_UPDATES * update, UNIT_STEPS)
    return max(UNIT_UPDATES * update, small_updates, UNIT_EPISODES * curve.episode_steps)


def target_of(trainer: Trainer) -> float | None:
    """The score that the user asks for, or else the one at which the task counts as solved."""
    settings = trainer.settings
    if (own := _own_target(settings)) is not None:
        return own
    return trainer.spec.reward_threshold if settings.measure == "reward" else None


def _own_target(settings: BehaviorSettings) -> float | None:
    if not (stop := settings.stop):
        return None
    marks = {"reward": stop.reward, "success": stop.success, "elo": stop.elo}
    return marks.get(settings.measure) if stop.score is None else stop.score


class PlateauRule:
    """Decides when each behaviour with `max_steps: auto` finishes its schedules, and ends.

    They begin to finish together, since one that stopped early might have more to learn once the
    others have got better.
    """

    def __init__(self, curriculum: Curriculum) -> None:
        self._curriculum = curriculum
        self._trainers: list[Trainer] = []
        self._hurried_from: dict[Trainer, int] = {}  # the step, once its time is running out

    def add(self, trainer: Trainer) -> None:
        curve = trainer.score.curve
        if not trainer.settings.is_auto or (curve and curve.measure != trainer.settings.measure):
            trainer.score.curve = None
        if trainer.settings.is_auto:
            self._trainers.append(trainer)
            self._set_finish(trainer, self._curve(trainer).finish)

    def has_ended(self, trainer: Trainer) -> bool:
        curve = trainer.score.curve
        return bool(curve and curve.finish and trainer.steps >= curve.finish[1])

    def follow(self, trainer: Trainer) -> None:
        """Add a point to the behaviour's curve if one is due, and act on what the curve shows."""
        curve, steps = self._curve(trainer), trainer.steps
        if trainer.actor.begun and not trainer.algorithm.gradient_steps:
            curve.random_episodes = min(trainer.actor.begun, FIRST_EPISODES)
        if steps < curve.next_point and not self.has_ended(trainer):
            return
        curve.close_point(steps)
        is_rating, play = curve.measure == "elo", trainer.simultaneous_play
        if is_rating and play:
            curve.replace_ratings(play.curve)
        unit = unit_of(trainer, curve)
        trend = trend_of(curve.points, RATING_GAIN if is_rating else 0)
        curve.next_point = steps + math.ceil(max(unit / 4, POINT_SPACING * steps))
        self._note_score(trainer, trend.level + TOLERANCE * trend.rise)
        has_collapsed = trend.fall > (RECOVERED if curve.has_collapsed else COLLAPSED)
        if has_collapsed != curve.has_collapsed:  # evaluate, so that a stop ships the right model
            curve.has_collapsed, curve.next_evaluation = has_collapsed, steps
        curve.is_stalled = steps >= self._stalls_at(trainer, trend, unit)
        if not curve.finish:
            self._finish_if_all_stalled()
        elif self.has_ended(trainer) and not curve.is_stalled and _has_leapt(curve, trend):
            logger.info("The score of %s rises again, so it trains on.", trainer.name)
            self._set_finish(trainer, None)

    def note_evaluation(self, trainer: Trainer, score: Score) -> None:
        """The best actions may meet the target long before those of training do."""
        if score.episodes > 1:
            error = math.sqrt(score.variance / (score.episodes - 1))
            self._note_score(trainer, score.mean - SURE_ERRORS * error)

    def hurry(self, trainer: Trainer, steps_left: float) -> None:
        """Let the schedules fall by the time that is left. A resumed run does not keep this."""
        start = self._hurried_from.setdefault(trainer, trainer.steps)
        end = trainer.steps + steps_left
        if finish := self._curve(trainer).finish:
            start, end = min(start, finish[0]), min(end, finish[1])
        trainer.algorithm.annealing.move(start, end)

    def _curve(self, trainer: Trainer) -> LearningCurve:
        """A new one is needed at the start, and whenever the lessons have changed."""
        if not trainer.score.curve:
            curve = LearningCurve(measure=trainer.settings.measure, start=trainer.steps)
            curve.next_evaluation = trainer.steps + math.ceil(unit_of(trainer, curve))
            trainer.score.curve = curve
            self._set_finish(trainer, None)
        return trainer.score.curve

    def _note_score(self, trainer: Trainer, score: float) -> None:
        curve, target = self._curve(trainer), target_of(trainer)
        is_met = target is not None and score >= target
        if is_met and self._curriculum.has_passed_all_lessons(trainer.name):
            curve.target_step = curve.target_step or trainer.steps

    def _stalls_at(self, trainer: Trainer, trend: Trend, unit: float) -> float:
        curve, curriculum, name = self._curve(trainer), self._curriculum, trainer.name
        if curriculum.waits_for(name, "progress"):
            return math.inf
        has_target = not curriculum.has_passed_all_lessons(name) or target_of(trainer) is not None
        # Unity's statistic may be another behaviour's, or be sent only on a win.
        is_own = SUCCESS in trainer.score.game.own_tags
        if is_own and sum(trainer.score.recent("success")) >= SETTLED_SUCCESS * RECENT:
            trend = trend._replace(is_settled=True)
        return stalls_at(
            trend,
            unit,
            start=curve.start,
            is_trained=bool(trainer.actor.earlier_steps) or any(curriculum.lessons.values()),
            # A rating rises in fits, long after skill has begun to.
            expects_more=has_target or curve.measure == "elo",
            target_step=curve.target_step,
        )

    def _finish_if_all_stalled(self) -> None:
        curves = {each: self._curve(each) for each in self._trainers if each.learning}
        rising = {each: curve for each, curve in curves.items() if not curve.finish}
        if all(curve.is_stalled for curve in rising.values()):
            self._begin_finishing(rising)

    def _begin_finishing(self, trainers: Iterable[Trainer]) -> None:
        for trainer in trainers:
            curve, steps = self._curve(trainer), trainer.steps
            end = steps + math.ceil(max(FINISHING * steps, unit_of(trainer, curve) / 2))
            self._set_finish(trainer, (steps, end))
            logger.info(
                "%s begins its last steps, and its learning rate falls. It ends at step %d.",
                trainer.name,
                end,
            )

    def _set_finish(self, trainer: Trainer, finish: tuple[int, int] | None) -> None:
        self._curve(trainer).finish = finish
        trainer.algorithm.annealing.move(*finish or (0, math.inf))


def _has_leapt(curve: LearningCurve, trend: Trend) -> bool:
    """Whether the score rose by more while finishing than calmer updates can explain."""
    assert curve.finish
    before = trend_of([each for each in curve.points if each.step <= curve.finish[0]])
    return trend.has_begun and trend.rise > LEAP * before.rise
