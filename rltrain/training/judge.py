"""Evaluating behaviours as they train, keeping the best, and saying when each has done enough."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from statistics import fmean, pstdev

import attrs

from rltrain.config.behavior import EvaluationSettings, StopSettings
from rltrain.config.loading import shifted
from rltrain.config.settings import RunSettings
from rltrain.environments.interface import Environment, EnvironmentClosed
from rltrain.environments.manager import for_scoring, open_environment
from rltrain.errors import RunError, UsageError
from rltrain.outputs.checkpoint import read_checkpoint
from rltrain.training.curriculum import Curriculum
from rltrain.training.playing import Stage
from rltrain.training.recorder import Interval, Recorder
from rltrain.training.score import RECENT, Standing
from rltrain.training.trainer import Trainer

logger = logging.getLogger(__name__)

Watch = Callable[[str, int, float], bool]  # hears behaviour, step and score; true stops it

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
        make_environment: Callable[[], Environment] | None = None,  # in place of the settings'
        watch: Watch | None = None,
    ) -> None:
        super().__init__()
        self._make_environment = make_environment
        self._watch: Watch = watch or (lambda *_: False)
        self.settings, self.curriculum, self.recorder = settings, curriculum, recorder
        self._stopped = stop.is_set
        self._started = time.monotonic()
        self._intervals: dict[Trainer, Interval] = {}
        self._stages: dict[Trainer, Stage | None] = {}
        self._reopen: dict[Trainer, Callable[[], Stage | None]] = {}
        self._failed: set[Trainer] = set()  # whose environment for evaluation is closed

    def add(self, trainer: Trainer, trainers: Mapping[str, Trainer]) -> None:
        """Open a behaviour's own copies at once, so that a mistake shows before it trains."""
        if evaluation := trainer.settings.evaluation:
            self._intervals[trainer] = Interval(evaluation.interval, trainer.steps)
            if self.settings.checkpoint_settings.resume:
                self._recall_best(trainer)
            if not trainer.settings.is_rated:
                self._reopen[trainer] = partial(self._open, trainer.name, evaluation, trainers)
                self._stages[trainer] = self._reopen[trainer]()

    def verdict(self, trainer: Trainer) -> str | None:
        """Evaluate if that is due. Give the reason to stop this behaviour, if there is one."""
        settings = trainer.settings
        stop, over = settings.stop or NO_STOP, trainer.steps >= settings.max_steps
        late = stop.minutes is not None and time.monotonic() - self._started > 60 * stop.minutes
        evaluation, score, evaluated = settings.evaluation, None, False
        if evaluation and (self._intervals[trainer].passed(trainer.steps) or over or late):
            score = self._evaluate(trainer, evaluation)
            evaluated = score is not None
            if score is not None and self._watch(trainer.name, trainer.steps, score):
                return "interrupted"
        if stop.reward is not None and trainer not in self._stages:
            # Without evaluation episodes, recent training episodes are held to the mark.
            enough = trainer.score.new_returns and len(trainer.score.returns) == RECENT
            score = trainer.score.mean_reward if enough else None
        # An early lesson's score says nothing about the real task.
        if stop is not NO_STOP and self.curriculum.is_through(trainer.name):
            for what, value, mark in (
                ("reward", score, stop.reward),
                ("rating", trainer.elo, stop.elo),
            ):
                if value is not None and mark is not None and value >= mark:
                    logger.info("%s has reached a %s of %.3f.", trainer.name, what, value)
                    return "reward"
            if evaluated and stop.patience and trainer.score.standing.since_best >= stop.patience:
                logger.info("%s has not improved in %d evaluations.", trainer.name, stop.patience)
                return "patience"
        return "max_steps" if over else "minutes" if late else None

    def _recall_best(self, trainer: Trainer) -> None:
        """A killed run may have found its best after its last checkpoint."""
        with suppress(UsageError):
            best = read_checkpoint(self.recorder.archive.folder.of(trainer.name) / "best.pt")
            if best.progress["steps"] > trainer.steps:
                trainer.score.standing = Standing(**best.progress["standing"])

    def _evaluate(self, trainer: Trainer, evaluation: EvaluationSettings) -> float | None:
        if rated := trainer.settings.is_rated:
            scores = {"ELO": trainer.elo or 0.0}
        elif returns := self._returns(trainer, evaluation.episodes):
            scores = {"Mean Reward": fmean(returns), "Std of Reward": pstdev(returns)}
        else:
            return None
        score = next(iter(scores.values()))
        if trainer.score.standing.lessons != self.curriculum.lessons:
            trainer.score.standing = Standing(dict(self.curriculum.lessons))
        standing = trainer.score.standing
        standing.since_best += 1
        # A rating that has not moved, as without past selves to play, says nothing against a model.
        is_best = (
            standing.best is None or score > standing.best or (rated and score == standing.best)
        )
        if is_best and self.recorder.save_best(trainer):
            standing.best, standing.since_best = score, 0
        scalars = {f"Evaluation/{name}": value for name, value in scores.items()}
        self.recorder.curves[trainer].write(trainer.steps, scalars, {})
        shown = ", ".join(f"{name.lower()} {value:.3f}" for name, value in scores.items())
        logger.info(
            "%s. Evaluation at step %d: %s. The best is %.3f.",
            *(trainer.name, trainer.steps, shown, score if is_best else standing.best),
        )
        return score

    def _returns(self, trainer: Trainer, episodes: int) -> Sequence[float]:
        if (stage := self._stages[trainer]) is None:
            enough = len(trainer.score.returns) >= min(episodes, RECENT)
            return list(trainer.score.returns)[-episodes:] if enough else ()
        try:
            if trainer in self._failed:
                self._failed.remove(trainer)
                self._stages[trainer] = stage = self._reopen[trainer]() or stage
            stage.set_parameters(self.curriculum.samplers(self.curriculum.lessons))
            played = stage.play(episodes, trainer.policy, self._stopped)
        except (RunError, EnvironmentClosed) as error:
            logger.warning(
                "The evaluation of %s failed. %s\nTraining goes on, and the next evaluation opens "
                "its environment anew.",
                *(trainer.name, error),
            )
            self._failed.add(trainer)
            stage.environment.close()
            return ()
        return next(iter(played.values())) if played else ()

    def _open(
        self, name: str, evaluation: EvaluationSettings, trainers: Mapping[str, Trainer]
    ) -> Stage | None:
        training = self.settings.env_settings
        if training.env is None and not self._make_environment:
            logger.info(
                "%s: the Editor has no second copy, so recent training episodes stand in for "
                "evaluation. Train from a build to evaluate properly.",
                name,
            )
            return None
        own = shifted(for_scoring(training, evaluation.episodes), SEED_OFFSET)
        if evaluation.env_kwargs is not None:
            own = attrs.evolve(own, env_kwargs=evaluation.env_kwargs)
        logs = self.recorder.archive.folder.logs / f"{name}-evaluation"
        settings = attrs.evolve(self.settings, env_settings=own)
        opener = self._make_environment or partial(open_environment, settings, log_folder=logs)
        return Stage(
            self.enter_context(closing(opener())),
            lambda behavior: trainers[behavior].policy if behavior in trainers else None,
            own.max_episode_steps,
        )
