"""A rollout worker, which plays its own copies of the environment with copies of the policies."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, chdir, closing
from functools import partial
from pathlib import Path
from typing import cast

import attrs
import numpy as np
import torch

from rltrain.algorithms.build import build_algorithm
from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.environments.episode_starts import EpisodeStarts
from rltrain.environments.interface import Environment, News
from rltrain.environments.manager import open_environment
from rltrain.experience.episodes import Episodes
from rltrain.experience.segments import cut_segment
from rltrain.logs import once_logger
from rltrain.models.opponents import load_opponent
from rltrain.networks.policy import Policy
from rltrain.pytree import map_leaves
from rltrain.seeds import shifted
from rltrain.specs import Actions, Statistic, Steps
from rltrain.training.actor import Actor
from rltrain.training.build import trainer_class
from rltrain.training.distributed.messages import (
    BehaviorRequest,
    RolloutRequest,
    WorkerConfig,
    WorkerReport,
    load_weights,
)
from rltrain.training.distributed.shared_weights import SharedWeights
from rltrain.training.hardware import computing
from rltrain.training.self_play.base import as_opponent
from rltrain.training.self_play.seating import Seating
from rltrain.training.trainers.base import RolloutResult
from rltrain.training.trainers.off_policy import ReplayTrainer

LONGEST_ROLLOUT = 2.0  # seconds, after which a worker reports however little it has played
FIRST_CAPACITY = 1024  # rows, of a ring that holds only one segment; it grows when needed


class RolloutWorker(ExitStack):
    """Answers each of the learner's requests by playing for a while, and reporting the result.

    `shift` is added to the seeds of the environment parameters, so that workers draw different
    values. `directory` is the one in which the run began, from which a `demo_path` counts.
    A worker in the learner's process plays its whole quota, unless `learner_waits`.
    """

    def __init__(
        self,
        environment: Environment,
        settings: EnvSettings,
        shift: int = 0,
        directory: Path = Path(),
        learner_waits: Callable[[], bool] = lambda: True,
    ) -> None:
        super().__init__()
        self.environment, self.settings = environment, settings
        self._shift, self._directory, self._learner_waits = shift, directory, learner_waits
        self._trainers: dict[str, WorkerTrainer] = {}
        self._news: News | None = None  # that is yet to be answered
        self._must_reset = False
        self._starts, self._seating = EpisodeStarts(), Seating()

    def play(self, request: RolloutRequest) -> WorkerReport:
        """Play until a behaviour has its quota, or a team appears that the request lacks."""
        environment, trainers, behaviors = self.environment, self._trainers, request.behaviors
        for behavior, behavior_request in behaviors.items():
            if behavior_request.config:
                self._add_trainer(behavior, behavior_request.config)
            trainers[behavior].begin(behavior_request)
        self._seating.follow(request.round)
        if request.parameters:
            samplers = request.parameters.items()
            environment.set_parameters({name: shifted(x, self._shift) for name, x in samplers})
            self._starts.note_change()
            for each in trainers.values():
                each.trainer.actor.outdate_open_episodes()
        self._must_reset |= request.reset

        statistics: list[Statistic] = []
        new_teams: list[tuple[str, int]] = []
        deadline = time.monotonic() + LONGEST_ROLLOUT
        while not any(each.is_done for each in trainers.values()):
            if time.monotonic() >= deadline and self._learner_waits():
                break
            self._news = news = self._news or self._poll()
            new_teams = [
                (each.behavior, each.team)
                for each in news.steps
                if each.behavior not in behaviors or each.team not in behaviors[each.behavior].teams
            ]
            if new_teams:
                break
            statistics += news.statistics
            self._answer(news)
        results = {behavior: each.result() for behavior, each in trainers.items()}
        specs = {name: spec for name, spec in environment.specs.items() if name not in behaviors}
        return WorkerReport(results, statistics, specs, new_teams, self._seating.take_report())

    def _add_trainer(self, behavior: str, config: WorkerConfig) -> None:
        added = self._trainers[behavior] = WorkerTrainer(config, self.settings, self._directory)
        if config.settings.self_play and config.settings.self_play.simultaneous:
            with chdir(self._directory):
                fixed = {
                    x: load_opponent(x, config.name, config.spec) for x in config.fixed_opponents
                }
            self._seating.add(behavior, added.trainer, fixed)

    def _poll(self) -> News:
        if self._must_reset:
            self.environment.reset()
            self._starts.note_reset()
            self._must_reset = False
        return self.environment.poll()

    def _answer(self, news: News) -> None:
        trainers = self._trainers
        if news.abandoned:
            for each in trainers.values():
                each.abandon(news.abandoned)
        outdated = self._starts.outdated(news, self.environment.specs)
        seating = self._seating
        if seating.is_in_use:
            seating.watch(news)
        self.environment.send([trainers[x.behavior].act(x, outdated, seating) for x in news.steps])
        self._news = None
        for each in trainers.values():
            each.learn()


def open_worker(settings: RunSettings, shift: int, log_folder: Path | None) -> RolloutWorker:
    """Build a worker, with its own environment, in the process that it is to run in."""
    if shift:  # the first worker gives these warnings
        once_logger.setLevel(logging.ERROR)
    settings = attrs.evolve(settings, env_settings=shifted(settings.env_settings, shift))
    directory = Path.cwd()  # read first, since the environment may change it
    environment = open_environment(settings, log_folder=log_folder)
    worker = RolloutWorker(environment, settings.env_settings, shift, directory)
    worker.enter_context(closing(environment))
    worker.enter_context(computing(settings.torch_settings))
    return worker


class WorkerTrainer:
    """One behaviour in a worker: an ordinary trainer, which learns only if it shares weights."""

    def __init__(self, config: WorkerConfig, run: EnvSettings, directory: Path = Path()) -> None:
        name, spec, settings, self._shared_weights, earlier_steps, protection, _ = config
        self._learns = config.shared_weights is not None
        if not self._learns:
            hyper = attrs.evolve(settings.hyperparameters, buffer_size=FIRST_CAPACITY)
            settings = attrs.evolve(settings, hyperparameters=hyper)
        algorithm = build_algorithm(name, spec, settings, run.seed, torch.device("cpu"))
        self.trainer = trainer = trainer_class(algorithm)(name, algorithm, run.max_episode_steps)
        if self._learns:
            algorithm.load_protection(protection or {})
            with chdir(directory):
                trainer.auxiliary.read_demonstrations(name)
        trainer.actor.earlier_steps = earlier_steps
        trainer.divert_episodes(self._note)
        self._episodes: list[Episodes] = []
        self._opponent_episodes: list[tuple[int, Episodes]] = []
        self._opponents: dict[int, Actor] = {}  # by team; one may since have become the learner

    @property
    def is_done(self) -> bool:
        return self.trainer.steps >= self._first_step + self._request.quota

    def begin(self, request: BehaviorRequest) -> None:
        trainer, ring = self.trainer, self.trainer.ring
        load_weights(trainer.algorithm, request.weights)
        annealing = trainer.algorithm.annealing  # which its reward models share
        annealing.start, annealing.end = request.annealing
        if request.config and self._shared_weights:
            SharedWeights(trainer.algorithm, self._shared_weights).join()
        for team, weights in request.teams.items():
            if weights is not None:
                if team not in self._opponents:
                    report = partial(self._note_opponent, team)
                    self._opponents[team] = as_opponent(trainer.actor, report)
                load_weights(cast(Policy, self._opponents[team].policy), weights)
        if not request.learning:
            trainer.stop_learning()
        trainer.actor.add_steps(max(0, request.steps - trainer.steps))
        ring.catch_up(request.time)
        if not self._learns:
            ring.keep_from(ring.count)
        self._request, self._first_step, self._first_row = request, trainer.steps, ring.count
        self._first_gradient_step = trainer.algorithm.gradient_steps
        self._first_opponent_steps = {team: each.steps for team, each in self._opponents.items()}

    def act(self, steps: Steps, outdated: Sequence[int], seating: Seating) -> Actions:
        if self._request.teams[steps.team] is None:
            return seating.act(self.trainer, steps, outdated)
        return self._opponents[steps.team].step(steps)

    def learn(self) -> None:
        trainer = self.trainer
        if self._learns and trainer.learning:
            trainer.learn()
            if trainer.steps >= trainer.settings.step_limit:
                trainer.stop_learning()
                self._request = self._request._replace(quota=0)

    def abandon(self, copies: Sequence[int]) -> None:
        for actor in (self.trainer.actor, *self._opponents.values()):
            actor.abandon(copies)

    def result(self) -> RolloutResult:
        trainer, segment, errors = self.trainer, None, None
        if trainer.learning and not self._learns:
            segment = cut_segment(trainer.ring, self._first_row)
            if isinstance(trainer, ReplayTrainer) and trainer.hyper.workers_prioritize:
                errors = trainer.errors(np.arange(self._first_row, trainer.ring.count))
        playing = [team for team, weights in self._request.teams.items() if weights is not None]
        episodes, self._episodes = self._episodes, []
        opponent_episodes, self._opponent_episodes = self._opponent_episodes, []
        losses = trainer.statistics.scalars()
        trainer.statistics.clear()
        return RolloutResult(
            steps=trainer.steps - self._first_step,
            opponent_steps={
                team: self._opponents[team].steps - self._first_opponent_steps[team]
                for team in playing
            },
            episodes=episodes,
            opponent_episodes=opponent_episodes,
            has_group_rewards=trainer.actor.has_group_rewards,
            has_masks=trainer.actor.has_masks,
            latest=map_leaves(np.copy, trainer.latest),
            segment=segment,
            errors=errors,
            gradient_steps=trainer.algorithm.gradient_steps - self._first_gradient_step,
            losses=losses,
        )

    def _note(self, episodes: Episodes) -> None:
        self._episodes.append(_for_sending(episodes))

    def _note_opponent(self, team: int, episodes: Episodes) -> None:
        self._opponent_episodes.append((team, _for_sending(episodes)))


def _for_sending(episodes: Episodes) -> Episodes:
    """A copy of the episodes without their last observations, which the learner does not need."""
    light = episodes._replace(endings=episodes.endings._replace(observations=()))
    return cast(Episodes, map_leaves(np.copy, light))
