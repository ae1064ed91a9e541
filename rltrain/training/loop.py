"""The training loop: collect experience, learn, evaluate, and write down what is due."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence

from attrs import define, field

from rltrain.training.advice import Advisor
from rltrain.training.checkpointing.checkpointer import Checkpointer
from rltrain.training.curriculum import Curriculum
from rltrain.training.evaluation.evaluator import Evaluator
from rltrain.training.evaluation.stop_conditions import StopConditions
from rltrain.training.evaluation.verdict import how_to_train_on, verdict
from rltrain.training.memory_check import MemoryCheck
from rltrain.training.reporter import Reporter
from rltrain.training.self_play.league import League
from rltrain.training.sources import ExperienceSource
from rltrain.training.timer import RunTimer
from rltrain.training.trainers.base import Trainer
from rltrain.training.trainers.scores import RECENT

logger = logging.getLogger(__name__)


@define(kw_only=True, eq=False)
class TrainingLoop:
    """Trains every behaviour of a run, whichever algorithms they use and wherever they play."""

    source: ExperienceSource
    make_trainer: Callable[[str], Trainer]  # given the environment's name for a behaviour
    curriculum: Curriculum
    league: League
    evaluator: Evaluator
    stop_conditions: StopConditions
    checkpointer: Checkpointer
    reporter: Reporter
    advisor: Advisor
    memory_check: MemoryCheck
    timer: RunTimer
    _finished: dict[Trainer, str] = field(factory=dict, init=False)  # with the reason of each
    _finished_before: set[Trainer] = field(factory=set, init=False)  # in an earlier launch

    def run(self, stop: threading.Event) -> str:
        """Train until `stop` is set or every behaviour is finished, and return the reason."""
        source, trainers, timer = self.source, self.source.trainers.values(), self.timer
        self._add_trainers()
        source.set_parameters(self.curriculum.samplers(self.curriculum.lessons))
        source.reset()
        timer.start_lap()
        while not trainers or len(self._finished) < len(trainers):
            if stop.is_set():
                return "interrupted"
            source.collect(self._add_trainers)
            timer.lap("environment")

            self.memory_check.check(trainers)
            for trainer in trainers:
                if trainer.learning:
                    trainer.learn()
            timer.lap("learning")

            for trainer in trainers:
                results = trainer.score.take_results(trainer.elo)
                if results and trainer.score.game.episodes >= RECENT:
                    self.stop_conditions.require_statistics(trainer)
                if trainer.learning:
                    self._evaluate(trainer, has_results=bool(results))
                self._advance_lessons(trainer, results)
            if self.league.advance():
                source.reset()
            timer.lap("evaluating")

            self.reporter.report()
            self.checkpointer.save_if_due()
            self.advisor.advise(trainers, timer.phases)
            timer.lap("recording")
        return list(self._finished.values())[-1]

    def log_verdicts(self, reason: str) -> None:
        """Say how each behaviour with `max_steps: auto` has done, once the run has stopped."""
        for trainer in self.source.trainers.values():
            if trainer in self._finished_before:  # whose last evaluation is no longer known
                continue
            for line in verdict(trainer, self.curriculum, self._finished.get(trainer, reason)):
                logger.info("%s", line)

    def _evaluate(self, trainer: Trainer, has_results: bool) -> None:
        """Evaluate the behaviour if that is due, and finish it if it meets a condition to stop."""
        self.stop_conditions.require_rating(trainer)
        limit = self.stop_conditions.limit_reached(trainer)
        played = self.evaluator.evaluate_if_due(trainer, is_last=limit is not None)
        if reason := self.stop_conditions.goal_reached(trainer, played, has_results) or limit:
            if trainer.score.game.episodes:
                self.stop_conditions.require_statistics(trainer)
            self.evaluator.conclude(trainer, has_time=reason not in ("minutes", "interrupted"))
            self._finish(trainer, reason)

    def _finish(self, trainer: Trainer, reason: str) -> None:
        trainer.stop_learning()
        self._finished[trainer] = reason

    def _advance_lessons(self, trainer: Trainer, results: Mapping[str, Sequence[float]]) -> None:
        progress = trainer.steps / max(1, trainer.settings.planned_steps)
        if met := self.curriculum.advance(trainer.name, progress, results, trainer.elo):
            self.source.set_parameters(self.curriculum.samplers(met))
            for each in self.source.trainers.values():
                each.score.enter_lessons(self.curriculum.lessons)
                each.actor.outdate_open_episodes()
            if any(criteria.require_reset for criteria in met.values()):
                self.source.reset()

    def _add_trainers(self) -> None:
        """Give a trainer to each behaviour that has none. Unity may add behaviours at any time."""
        trainers, added = self.source.trainers, []
        for behavior in [each for each in self.source.specs if each not in trainers]:
            added.append(self.make_trainer(behavior))
            self.source.add_trainer(behavior, added[-1])
            self.memory_check.expect(added[-1], self.source.known_agents(behavior))
        if not added:
            return
        self.memory_check.check(trainers.values())
        for trainer in added:
            trainer.score.enter_lessons(self.curriculum.lessons)
            if trainer.learning:
                self.evaluator.add(trainer, trainers)
            self.stop_conditions.add(trainer)
        # The checkpoint comes first, so that a kill leaves either nothing or a run to resume.
        self.checkpointer.add(added)
        self.reporter.add(added)
        self.curriculum.warn_of_absent([trainer.name for trainer in trainers.values()])
        for trainer in added:
            if trainer.learning and (reason := self.stop_conditions.steps_reached(trainer)):
                if reason == "plateau":
                    logger.info(
                        "%s has finished training. %s", trainer.name, how_to_train_on(trainer)
                    )
                else:
                    logger.info("%s has reached max_steps. Raise that to train on.", trainer.name)
                self._finished_before.add(trainer)
                self._finish(trainer, reason)
