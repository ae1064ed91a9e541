"""Evaluating behaviours as they train, and keeping the best model of each."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from statistics import fmean, pstdev
from typing import NamedTuple

import attrs

from rltrain.config.behavior import EvaluationSettings
from rltrain.config.environment_kinds import kind_of
from rltrain.config.settings import RunSettings
from rltrain.environments.interface import Environment, EnvironmentClosed
from rltrain.environments.manager import for_scoring, open_environment
from rltrain.errors import RunError, UsageError
from rltrain.maths.significance import Score
from rltrain.networks.policy import Policy
from rltrain.seeds import derive_seed, separate_global_generators, shifted
from rltrain.training.checkpointing.checkpointer import Checkpointer
from rltrain.training.curriculum import Curriculum
from rltrain.training.evaluation.best_model import BestModels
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
from rltrain.training.trainers.scores import RECENT

logger = logging.getLogger(__name__)

SEED_OFFSET = 1_000_003  # of evaluation's environments, from those of training


class Played(NamedTuple):
    """The scores of an evaluation, by their names in TensorBoard, and its number of episodes."""

    scores: dict[str, float]
    episodes: int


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
        self._best = BestModels(checkpointer, curriculum)
        self._trainers: Mapping[str, Trainer] = {}  # by the environment's name for each behaviour
        self._intervals: dict[Trainer, Interval] = {}
        self._runners: dict[Trainer, EpisodeRunner | None] = {}  # None with the Unity Editor
        self._failed: set[Trainer] = set()  # whose environment for evaluation is closed

    def add(self, trainer: Trainer, trainers: Mapping[str, Trainer]) -> None:
        """Open the behaviour's environment at once, so that a mistake shows before it trains."""
        self._trainers = trainers
        if self.settings.checkpoint_settings.resume:
            self._best.resume(trainer)
        if evaluation := trainer.settings.evaluation:
            self._intervals[trainer] = Interval(evaluation.interval or 50000, trainer.steps)
            if not trainer.settings.is_rated:
                with self._own_generators(trainer):
                    self._runners[trainer] = self._open(trainer, evaluation)

    def evaluate_if_due(self, trainer: Trainer, *, is_last: bool) -> dict[str, float]:
        """Evaluate if the interval has passed or this step `is_last`. Return the scores, if any."""
        if not (evaluation := trainer.settings.evaluation):
            return {}
        if trainer.settings.is_rated and trainer.self_play and trainer.self_play.rating_is_void:
            self._best.forget(trainer)
            return {}
        if not (self._intervals[trainer].passed(trainer.steps) or is_last):
            return {}
        if trainer.settings.is_rated:
            scores = {RATING: trainer.elo or 0.0}
            best = self._best.add_rating(trainer, scores[RATING])
        elif played := self._play(trainer, evaluation):
            scores = played.scores
            others = (each for each in self._trainers.values() if each is not trainer)
            best = self._best.add_score(
                trainer,
                _measured(trainer, evaluation, played),
                partial(self._score_anew, trainer, evaluation),
                others_learn=any(each.algorithm.gradient_steps for each in others),
            )
        else:
            return {}
        self._reporter.report_evaluation(trainer, scores, best)
        return scores

    def _score_anew(
        self, trainer: Trainer, evaluation: EvaluationSettings, earlier: Policy
    ) -> Score | None:
        """Play an earlier policy of the behaviour, among the present ones of the others."""
        if self._runners[trainer] is None:
            return None
        played = self._play(trainer, evaluation, earlier)
        return _measured(trainer, evaluation, played) if played else None

    def _play(
        self, trainer: Trainer, evaluation: EvaluationSettings, earlier: Policy | None = None
    ) -> Played | None:
        episodes = evaluation.episodes
        if (runner := self._runners[trainer]) is None:
            recent = list(trainer.score.returns)[-episodes:]
            if len(recent) < min(episodes, RECENT):
                return None
            return Played({MEAN: fmean(recent), DEVIATION: pstdev(recent)}, len(recent))
        try:
            with self._own_generators(trainer):
                if trainer in self._failed:
                    self._failed.remove(trainer)
                    self._runners[trainer] = runner = self._open(trainer, evaluation) or runner
                runner.set_parameters(self.curriculum.samplers(self.curriculum.lessons))
                if earlier:
                    runner = self._runner(runner.environment, {trainer: earlier})
                returns = runner.play(episodes, earlier or trainer.policy, self._stopped)
        except (RunError, EnvironmentClosed) as error:
            logger.warning(
                "The evaluation of %s failed. %s\nTraining goes on, and the next evaluation opens "
                "its environment anew.",
                *(trainer.name, error),
            )
            self._failed.add(trainer)
            runner.environment.close()
            return None
        if not returns:
            return None
        behavior = next(iter(returns))
        return Played(runner.scores(behavior), len(returns[behavior]))

    def _own_generators(self, trainer: Trainer) -> AbstractContextManager[None]:
        """An environment may draw from the global generators, which training must not notice."""
        seed = derive_seed(self.settings.env_settings.seed, trainer.steps, "evaluation")
        return separate_global_generators(seed)

    def _open(self, trainer: Trainer, evaluation: EvaluationSettings) -> EpisodeRunner | None:
        name = trainer.name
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
        return self._runner(self.enter_context(closing(opener())), {})

    def _runner(self, environment: Environment, earlier: Mapping[Trainer, Policy]) -> EpisodeRunner:
        """Behaviours play by their present policies, unless they are given an `earlier` one."""

        def policy_for(behavior: str) -> Policy | None:
            trainer = self._trainers.get(behavior)
            return earlier.get(trainer, trainer.policy) if trainer else None

        env = self.settings.env_settings
        # Unity samples a model's actions.
        sampling_seed = shifted(env, SEED_OFFSET).seed if kind_of(env.env).is_program else None
        return EpisodeRunner(environment, policy_for, env.max_episode_steps, sampling_seed)


def _measured(trainer: Trainer, evaluation: EvaluationSettings, played: Played) -> Score:
    scores, episodes = played
    if evaluation.measure != "success":
        return Score(scores[MEAN], scores[DEVIATION] ** 2, episodes)
    if (rate := scores.get(SUCCESS_RATE)) is None:
        raise UsageError(
            f"{trainer.name} has evaluation.measure: success, but no episode said whether it "
            'was one. Return info["is_success"] from `step`, or choose another measure.'
        )
    return Score(rate, rate * (1 - rate), episodes)
