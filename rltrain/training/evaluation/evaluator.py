"""Evaluating behaviours as they train, and keeping the best model of each."""

import logging
import math
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from statistics import fmean, pstdev, pvariance
from typing import NamedTuple

import attrs

from rltrain.config.behavior import USUAL_EVALUATION_INTERVAL, EvaluationSettings
from rltrain.config.environment_kinds import kind_of
from rltrain.config.measures import is_statistic
from rltrain.config.settings import RunSettings
from rltrain.environments.interface import Environment, EnvironmentClosed, News
from rltrain.environments.manager import for_scoring, open_environment
from rltrain.errors import RunError
from rltrain.maths.plateau import ScoredStep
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
from rltrain.training.evaluation.plateaus import unit_of
from rltrain.training.evaluation.statistics import find_measure
from rltrain.training.reporter import Reporter
from rltrain.training.timer import Interval
from rltrain.training.trainers.base import Trainer
from rltrain.training.trainers.curve import LearningCurve
from rltrain.training.trainers.scores import RECENT

logger = logging.getLogger(__name__)

SEED_OFFSET = 1_000_003  # of evaluation's environments, from those of training
# Without an interval, evaluations play at most this share of the steps that training does.
EVALUATED_SHARE = 0.1
LEAST_SPACING = 0.15  # between those, as a share of the steps so far, since a new best is saved
REMATCH_SHARE = 0.05  # of the steps of training, that the best and the last model may each play


class Played(NamedTuple):
    """The scores of an evaluation, by their names in TensorBoard, and by the chosen measure."""

    scores: dict[str, float]
    measured: Score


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
        self._runners: dict[Trainer, EpisodeRunner | None] = {}  # None if training stands in
        self._failed: set[Trainer] = set()  # whose environment for evaluation is closed
        self._snapshots: dict[Trainer, int] = {}  # the newest that was seen, in simultaneous play
        self._latest: dict[Trainer, ScoredStep] = {}  # the last evaluation in a copy of its own
        self._episode_steps: dict[Trainer, float] = {}  # that it played for each episode
        self._steps = 0  # that the present evaluation has played

    def add(self, trainer: Trainer, trainers: Mapping[str, Trainer]) -> None:
        """Open the behaviour's environment at once, so that a mistake shows before it trains."""
        self._trainers = trainers
        if self.settings.checkpoint_settings.resume:
            self._best.resume(trainer)
        if evaluation := trainer.settings.effective_evaluation:
            if trainer.settings.is_rated and trainer.simultaneous_play:
                self._snapshots[trainer] = trainer.simultaneous_play.newest
            elif evaluation.interval or not trainer.settings.is_auto:
                interval = evaluation.interval or USUAL_EVALUATION_INTERVAL
                self._intervals[trainer] = Interval(interval, trainer.steps)
            if not trainer.settings.is_rated:
                with self._own_generators(trainer):
                    self._runners[trainer] = self._open(trainer, evaluation)

    def evaluate_if_due(self, trainer: Trainer, *, is_last: bool) -> Played | None:
        """Evaluate if that is due, or if this step `is_last`."""
        if not (trainer.settings.evaluation or trainer.settings.is_auto):
            return None
        if trainer.settings.is_rated and trainer.self_play and trainer.self_play.rating_is_void:
            self._best.forget(trainer)
            return None
        if not self._is_due(trainer, is_last):
            return None
        self._steps = 0
        played = self._evaluate(trainer, self._settings_for(trainer))
        if curve := trainer.score.curve:
            gap = max(self._steps / EVALUATED_SHARE, _least_gap(trainer, curve))
            curve.next_evaluation = trainer.steps + math.ceil(gap)
        return played

    def conclude(self, trainer: Trainer, *, has_time: bool) -> None:
        """Settle which model a finished behaviour ships, and note its score.

        Short evaluations cannot prove that the best model is better than the last. So if it may
        well be, and the run `has_time`, both play again for longer.
        """
        latest, record = self._latest.get(trainer), trainer.score.evaluations
        if not latest or latest.step != trainer.steps or record.best_is_better:
            return
        trainer.score.final_score = latest.score
        affordable = int(REMATCH_SHARE * trainer.steps / self._episode_steps[trainer])
        evaluation = EvaluationSettings(episodes=min(max(1, affordable), RECENT))
        is_longer = evaluation.episodes > latest.score.episodes
        if has_time and is_longer and self._best.may_be_better(trainer, latest.score):
            self._best.rematch(trainer, partial(self._score_anew, trainer, evaluation))

    def _settings_for(self, trainer: Trainer) -> EvaluationSettings:
        """Without an interval, `auto` plays more episodes than were asked for if they are short."""
        evaluation, curve = trainer.settings.evaluation or EvaluationSettings(), trainer.score.curve
        if evaluation.interval or not (curve and curve.episode_steps):
            return evaluation
        affordable = int(EVALUATED_SHARE * _least_gap(trainer, curve) / curve.episode_steps)
        return attrs.evolve(evaluation, episodes=max(evaluation.episodes, min(affordable, RECENT)))

    def _is_due(self, trainer: Trainer, is_last: bool) -> bool:
        if trainer in self._snapshots and (play := trainer.simultaneous_play):
            seen, self._snapshots[trainer] = self._snapshots[trainer], play.newest
            return play.newest != seen  # only a snapshot has a rating
        if is_last:
            return True
        if trainer in self._intervals:
            return self._intervals[trainer].passed(trainer.steps)
        curve = trainer.score.curve
        # Until an episode has ended in training, one in evaluation may never do so.
        return bool(curve and curve.points and trainer.steps >= curve.next_evaluation)

    def _evaluate(self, trainer: Trainer, evaluation: EvaluationSettings) -> Played | None:
        played: Played | None
        if trainer.settings.is_rated:
            rating = trainer.elo or 0.0
            played = Played({RATING: rating}, Score(rating, 0.0, 0))
            best = self._best.add_rating(trainer, rating)
        elif played := self._play(trainer, evaluation):
            if self._runners[trainer]:
                self._latest[trainer] = ScoredStep(trainer.steps, played.measured)
                self._episode_steps[trainer] = max(1, self._steps / evaluation.episodes)
            others = (each for each in self._trainers.values() if each is not trainer)
            best = self._best.add_score(
                trainer,
                played.measured,
                partial(self._score_anew, trainer, evaluation),
                others_learn=any(each.algorithm.gradient_steps for each in others),
            )
        else:
            return None
        self._reporter.report_evaluation(trainer, played.scores, best)
        return played

    def _score_anew(
        self, trainer: Trainer, evaluation: EvaluationSettings, earlier: Policy
    ) -> Score | None:
        """Play an earlier policy of the behaviour, among the present ones of the others."""
        if self._runners[trainer] is None:
            return None
        played = self._play(trainer, evaluation, earlier)
        return played.measured if played else None

    def _play(
        self, trainer: Trainer, evaluation: EvaluationSettings, earlier: Policy | None = None
    ) -> Played | None:
        episodes = evaluation.episodes
        if (runner := self._runners[trainer]) is None:
            return _from_training(trainer, episodes)
        try:
            with self._own_generators(trainer):
                if trainer in self._failed:
                    self._failed.remove(trainer)
                    self._runners[trainer] = runner = self._open(trainer, evaluation) or runner
                runner.set_parameters(self.curriculum.samplers(self.curriculum.lessons))
                if earlier:
                    runner = self._runner(runner.environment, {trainer: earlier})
                policy = earlier or trainer.policy
                returns = runner.play(episodes, policy, self._stopped, self._count_steps)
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
        return _from_runner(trainer, runner, next(iter(returns)), episodes)

    def _count_steps(self, news: News, _: object) -> None:
        self._steps += sum(len(each.decisions.agent) for each in news.steps)

    def _own_generators(self, trainer: Trainer) -> AbstractContextManager[None]:
        """An environment may draw from the global generators, which training must not notice."""
        seed = derive_seed(self.settings.env_settings.seed, trainer.steps, "evaluation")
        return separate_global_generators(seed)

    def _open(self, trainer: Trainer, evaluation: EvaluationSettings) -> EpisodeRunner | None:
        name = trainer.name
        training = self.settings.env_settings
        # A second build costs its start and its memory, and samples its actions as training does.
        is_unasked_program = kind_of(training.env).is_program and not trainer.settings.evaluation
        if evaluation.in_training or is_unasked_program:
            return None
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


def _least_gap(trainer: Trainer, curve: LearningCurve) -> float:
    return max(LEAST_SPACING * trainer.steps, unit_of(trainer, curve))


def _from_runner(
    trainer: Trainer, runner: EpisodeRunner, behavior: str, episodes: int
) -> Played | None:
    """The scores of the episodes that were just played, unless they did not give the measure."""
    measure, evaluation = trainer.settings.measure, trainer.settings.evaluation
    if is_statistic(measure) and not find_measure(measure, runner.statistics(behavior)):
        if trainer.score.game.is_sum(measure):
            return _played(runner.scores(behavior), measure, Score(0.0, 0.0, episodes))
        # A game may send it only now and then. Training, which plays more, refuses a wrong name.
        if trainer.score.knows(measure) or not (evaluation and evaluation.env_changes):
            return None
    return _played(runner.scores(behavior), measure, runner.measured(behavior, measure))


def _from_training(trainer: Trainer, episodes: int) -> Played | None:
    """The scores of the latest training episodes, if there are enough."""
    measure = trainer.settings.measure
    returns, results = (trainer.score.recent(each)[-episodes:] for each in ("reward", measure))
    if len(results) < min(episodes, RECENT):
        return None
    scores = {MEAN: fmean(returns), DEVIATION: pstdev(returns)}
    if successes := trainer.score.recent("success")[-episodes:]:
        scores[SUCCESS_RATE] = fmean(successes)
    return _played(scores, measure, Score(fmean(results), pvariance(results), len(results)))


def _played(scores: dict[str, float], measure: str, measured: Score) -> Played:
    if is_statistic(measure):
        scores[score_name(measure)] = measured.mean
    return Played(scores, measured)


def score_name(statistic: str) -> str:
    """The name that a measure which the game sends has among an evaluation's scores."""
    return SUCCESS_RATE if statistic == "success" else statistic
