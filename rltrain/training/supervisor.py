"""All that a run does between two steps besides learning, each thing when it is due."""

import logging
from collections.abc import Callable, Iterable

from rltrain.environments.interface import Environment, News
from rltrain.training.advice import Adviser
from rltrain.training.curriculum import Curriculum
from rltrain.training.episode_starts import EpisodeStarts
from rltrain.training.judge import Judge
from rltrain.training.league import League
from rltrain.training.memory_check import MemoryCheck
from rltrain.training.recorder import Recorder
from rltrain.training.trainer import Trainer

logger = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self,
        environment: Environment,
        make_trainer: Callable[[str], Trainer],
        curriculum: Curriculum,
        league: League,
        judge: Judge,
        recorder: Recorder,
        adviser: Adviser,
        memory: MemoryCheck,
    ) -> None:
        self.environment, self.make_trainer = environment, make_trainer
        self.curriculum, self.judge, self.recorder = curriculum, judge, recorder
        self.league, self.adviser, self.memory = league, adviser, memory
        self.trainers: dict[str, Trainer] = {}  # by the environment's names
        self._finished: dict[Trainer, str] = {}  # and why
        self._starts = EpisodeStarts()

    def begin(self) -> None:
        self._admit_behaviors()
        self._send_parameters(self.curriculum.lessons)
        self._reset()

    def outcome(self) -> str | None:
        """Once every behaviour is finished, the reason of the last."""
        over = self.trainers and len(self._finished) == len(self.trainers)
        return list(self._finished.values())[-1] if over else None

    def take_in(self, news: News) -> None:
        """Attend to all of it but its steps."""
        if len(self.environment.specs) > len(self.trainers):
            self._admit_behaviors()
        outdated = self._starts.outdated(news, self.environment.specs)
        for trainer in self.trainers.values():
            trainer.actor.outdated_starts = outdated
            if news.abandoned:
                trainer.abandon(news.abandoned)
            for tag, value, aggregation in news.statistics:
                trainer.statistics.add(tag, (value,), aggregation)

    def review(self) -> None:
        """Evaluate and stop behaviours, and move on the lessons and the teams' turns."""
        for trainer in self.trainers.values():
            if trainer.learning and (reason := self.judge.verdict(trainer)):
                self._finish(trainer, reason)
            self._follow_lessons(trainer)
        if self.league.advance():
            self._reset()

    def record(self) -> None:
        self.recorder.record()
        self.adviser.advise(self.trainers.values(), self.recorder.phases)

    def _send_parameters(self, names: Iterable[str]) -> None:
        self.environment.set_parameters(self.curriculum.samplers(names))
        if self.curriculum.watched:  # otherwise the parameters never change
            self._starts.note_change()

    def _reset(self) -> None:
        self.environment.reset()
        self._starts.note_reset()

    def _finish(self, trainer: Trainer, reason: str) -> None:
        trainer.stop_learning()
        self._finished[trainer] = reason

    def _admit_behaviors(self) -> None:
        names = [name for name in self.environment.specs if name not in self.trainers]
        if newcomers := {name: self.make_trainer(name) for name in names}:
            self.trainers |= newcomers
            self.memory.check(self.trainers.values())
            for trainer in newcomers.values():
                trainer.score.enter_lessons(self.curriculum.lessons)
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
                    self._finish(trainer, "max_steps")

    def _follow_lessons(self, trainer: Trainer) -> None:
        progress = trainer.steps / max(1, trainer.settings.max_steps)
        returns, trainer.score.new_returns = trainer.score.new_returns, []
        if met := self.curriculum.advance(trainer.name, progress, returns, trainer.elo):
            self._send_parameters(met)
            for each in self.trainers.values():
                each.score.enter_lessons(self.curriculum.lessons)
                each.actor.outdate_open_episodes()
            if any(criteria.require_reset for criteria in met.values()):
                self._reset()
