"""Evaluating behaviours as they train, keeping the best, and saying when each has done enough."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from statistics import fmean, pstdev

import attrs

from rltrain.config.behavior import EvaluationSettings, StopSettings
from rltrain.config.settings import RunSettings
from rltrain.environments.manager import is_unity, open_environment
from rltrain.training.curriculum import Curriculum
from rltrain.training.playing import Stage
from rltrain.training.recorder import Interval, Recorder
from rltrain.training.trainer import RECENT, Standing, Trainer

logger = logging.getLogger(__name__)

NO_STOP = StopSettings()
SEED_OFFSET = 1_000_003  # of evaluation's environments, from those of training


class Judge(ExitStack):
    """Leaving it closes the environments that it opened."""

    def __init__(
        self,
        settings: RunSettings,
        curriculum: Curriculum,
        recorder: Recorder,
        stop: threading.Event,
    ) -> None:
        super().__init__()
        self.settings, self.curriculum, self.recorder = settings, curriculum, recorder
        self._stopped = stop.is_set
        self._started = time.monotonic()
        self._intervals: dict[Trainer, Interval] = {}
        self._stages: dict[Trainer, Stage | None] = {}

    def add(self, trainer: Trainer, trainers: Mapping[str, Trainer]) -> None:
        """Open a behaviour's own copies at once, so that a mistake shows before it trains."""
        if evaluation := trainer.settings.evaluation:
            self._intervals[trainer] = Interval(evaluation.interval, trainer.steps)
            self._stages[trainer] = self._open(trainer.name, evaluation, trainers)

    def verdict(self, trainer: Trainer) -> str | None:
        """Evaluate if that is due. Give the reason to stop this behaviour, if there is one."""
        settings = trainer.settings
        stop, over = settings.stop or NO_STOP, trainer.steps >= settings.max_steps
        late = stop.minutes is not None and time.monotonic() - self._started > 60 * stop.minutes
        score = None
        if settings.evaluation:
            if self._intervals[trainer].passed(trainer.steps) or over or late:
                score = self._evaluate(trainer, settings.evaluation)
        elif stop.reward is not None and trainer.new_returns and len(trainer.returns) == RECENT:
            score = trainer.mean_reward
        # An early lesson's score says nothing about the real task.
        if score is not None and self.curriculum.is_through(trainer.name):
            if stop.reward is not None and score >= stop.reward:
                logger.info("%s has reached a reward of %.3f.", trainer.name, score)
                return "reward"
            if stop.patience and trainer.standing.since_best >= stop.patience:
                logger.info("%s has not improved in %d evaluations.", trainer.name, stop.patience)
                return "patience"
        return "max_steps" if over else "minutes" if late else None

    def _evaluate(self, trainer: Trainer, evaluation: EvaluationSettings) -> float | None:
        returns = self._returns(trainer, evaluation.episodes)
        if not returns:
            return None
        score, deviation = fmean(returns), pstdev(returns)
        if trainer.standing.lessons != self.curriculum.lessons:
            trainer.standing = Standing(dict(self.curriculum.lessons))
        standing = trainer.standing
        standing.since_best += 1
        if standing.best is None or score > standing.best:
            standing.best, standing.since_best = score, 0
            self.recorder.save_best(trainer)
        scalars = {"Evaluation/Mean Reward": score, "Evaluation/Std of Reward": deviation}
        self.recorder.curves[trainer].write(trainer.steps, scalars, {})
        logger.info(
            "%s. Evaluation at step %d: mean reward %.3f, deviation %.3f. The best is %.3f.",
            *(trainer.name, trainer.steps, score, deviation, standing.best),
        )
        return score

    def _returns(self, trainer: Trainer, episodes: int) -> Sequence[float]:
        if (stage := self._stages[trainer]) is None:
            enough = len(trainer.returns) >= min(episodes, RECENT)
            return list(trainer.returns)[-episodes:] if enough else ()
        stage.set_parameters(self.curriculum.samplers(self.curriculum.lessons))
        played = stage.play(episodes, trainer.policy, self._stopped)
        return next(iter(played.values())) if played else ()

    def _open(
        self, name: str, evaluation: EvaluationSettings, trainers: Mapping[str, Trainer]
    ) -> Stage | None:
        training = self.settings.env_settings
        if training.env is None:
            logger.info(
                "%s: the Editor has no second copy, so recent training episodes stand in for "
                "evaluation. Train from a build to evaluate properly.",
                name,
            )
            return None
        own = attrs.evolve(
            training,
            env_kwargs=training.env_kwargs
            if evaluation.env_kwargs is None
            else evaluation.env_kwargs,
            num_envs=1 if is_unity(training.env) else min(training.num_envs, evaluation.episodes),
            seed=(training.seed + SEED_OFFSET) % 2**31,
        )
        logs = self.recorder.archive.folder.logs / f"{name}-evaluation"
        environment = open_environment(
            attrs.evolve(self.settings, env_settings=own), log_folder=logs
        )
        self.enter_context(closing(environment))
        return Stage(
            environment,
            lambda behavior: trainers[behavior].policy if behavior in trainers else None,
            own.max_episode_steps,
        )
