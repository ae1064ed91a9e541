"""The one loop."""

import logging
import threading
import time
from collections.abc import Callable

from rltrain.environments.interface import Environment, News
from rltrain.training.advice import Adviser
from rltrain.training.curriculum import Curriculum
from rltrain.training.judge import Judge
from rltrain.training.league import League
from rltrain.training.recorder import Recorder
from rltrain.training.trainer import Trainer

logger = logging.getLogger(__name__)


class Controller:
    def __init__(
        self,
        environment: Environment,
        make_trainer: Callable[[str], Trainer],
        curriculum: Curriculum,
        league: League,
        judge: Judge,
        recorder: Recorder,
        adviser: Adviser,
    ) -> None:
        self.environment, self.make_trainer = environment, make_trainer
        self.curriculum, self.judge, self.recorder = curriculum, judge, recorder
        self.league, self.adviser = league, adviser
        self.trainers: dict[str, Trainer] = {}  # by the environment's names
        self.finished: dict[Trainer, str] = {}  # and why

    def run(self, stop: threading.Event) -> str:
        """Train until every behaviour is finished or a stop is requested, and say which."""
        environment, seconds, clock = self.environment, self.recorder.phases, time.perf_counter
        self._admit_behaviors()
        environment.set_parameters(self.curriculum.samplers(self.curriculum.lessons))
        environment.reset()
        while not (self.trainers and len(self.finished) == len(self.trainers)):
            if stop.is_set():
                return "interrupted"
            began = clock()
            news = environment.poll()
            polled = clock()
            self._take_in(news)
            actions = [self.trainers[steps.behavior].act(steps) for steps in news.steps]
            acted = clock()
            environment.send(actions)
            sent = clock()
            for trainer in self.trainers.values():
                if trainer.learning:
                    trainer.learn()
            learned = clock()
            for trainer in self.trainers.values():
                if trainer.learning and (reason := self.judge.verdict(trainer)):
                    trainer.stop_learning()
                    self.finished[trainer] = reason
                self._follow_lessons(trainer)
            if self.league.advance():
                environment.reset()
            judged = clock()
            self.recorder.record()
            self.adviser.advise(self.trainers.values(), seconds)

            seconds["environment"] += polled - began + sent - acted
            seconds["acting"] += acted - polled
            seconds["learning"] += learned - sent
            seconds["evaluating"] += judged - learned
            seconds["recording"] += clock() - judged
        return list(self.finished.values())[-1]

    def _take_in(self, news: News) -> None:
        if len(self.environment.specs) > len(self.trainers):
            self._admit_behaviors()
        for trainer in self.trainers.values():
            if news.abandoned:
                trainer.abandon(news.abandoned)
            for tag, value, aggregation in news.statistics:
                trainer.statistics.add(tag, (value,), aggregation)

    def _admit_behaviors(self) -> None:
        names = [name for name in self.environment.specs if name not in self.trainers]
        if newcomers := {name: self.make_trainer(name) for name in names}:
            self.trainers |= newcomers
            for trainer in newcomers.values():
                if trainer.learning:
                    self.judge.add(trainer, self.trainers)
            self.recorder.add(list(newcomers.values()))
            present = [trainer.name for trainer in self.trainers.values()]
            for name in (each for each in self.curriculum.watched if each not in present):
                logger.warning(
                    "A lesson waits for the behavior %r, but so far there is only %s.",
                    *(name, ", ".join(map(repr, present))),
                )
            for trainer in newcomers.values():
                if trainer.learning and trainer.steps >= trainer.settings.max_steps:
                    logger.info("%s has reached max_steps. Raise that to train on.", trainer.name)
                    trainer.stop_learning()
                    self.finished[trainer] = "max_steps"

    def _follow_lessons(self, trainer: Trainer) -> None:
        progress = trainer.steps / max(1, trainer.settings.max_steps)
        returns, trainer.new_returns = trainer.new_returns, []
        if met := self.curriculum.advance(trainer.name, progress, returns, trainer.elo):
            self.environment.set_parameters(self.curriculum.samplers(met))
            for each in self.trainers.values():
                each.returns.clear()  # or the last lesson's would be judged as this one's
            if any(criteria.require_reset for criteria in met.values()):
                self.environment.reset()
