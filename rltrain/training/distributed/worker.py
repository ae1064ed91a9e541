"""A worker plays its own copies of the environment, with its own copy of each policy."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import cast

import attrs
import numpy as np
import torch

from rltrain.algorithms.table import build_algorithm
from rltrain.capture.captured import map_leaves
from rltrain.config.loading import shifted
from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.environments import misreadings
from rltrain.environments.interface import Environment, News
from rltrain.environments.manager import open_environment
from rltrain.experience.episodes import Episodes
from rltrain.experience.stretches import cut_stretch
from rltrain.networks.policy import Policy
from rltrain.specs import Actions, Statistic, Steps
from rltrain.training.actor import Actor
from rltrain.training.distributed.commons import Commons
from rltrain.training.distributed.messages import (
    Briefing,
    Harvest,
    Orders,
    Part,
    Report,
    load_weights,
)
from rltrain.training.episode_starts import EpisodeStarts
from rltrain.training.hardware import computing
from rltrain.training.kinds import build_trainer
from rltrain.training.off_policy import ReplayTrainer
from rltrain.training.self_play import as_opponent

LONGEST_STRETCH = 2.0  # seconds, after which a worker reports however little it has played
FIRST_CAPACITY = 1024  # rows, of a ring that holds only a stretch; it grows at need


class Worker(ExitStack):
    def __init__(self, environment: Environment, settings: EnvSettings, shift: int = 0) -> None:
        """Every worker numbers its copies from zero, so a `shift` of seeds keeps draws apart."""
        super().__init__()
        self.environment, self.settings, self._shift = environment, settings, shift
        self._understudies: dict[str, Understudy] = {}
        self._news: News | None = None  # that is yet to be answered
        self._must_reset = False
        self._starts = EpisodeStarts()

    def play(self, orders: Orders) -> Report:
        """Play until a behaviour has its quota, or someone appears who has no part."""
        environment, understudies, parts = self.environment, self._understudies, orders.parts
        for behavior, part in parts.items():
            if part.briefing:
                understudies[behavior] = Understudy(part.briefing, self.settings)
            understudies[behavior].take(part)
        if orders.parameters:
            samplers = orders.parameters.items()
            environment.set_parameters({name: shifted(x, self._shift) for name, x in samplers})
            self._starts.note_change()
            for understudy in understudies.values():
                understudy.trainer.actor.outdate_open_episodes()
        self._must_reset |= orders.reset

        statistics: list[Statistic] = []
        strangers: list[tuple[str, int]] = []
        deadline = time.monotonic() + LONGEST_STRETCH
        while time.monotonic() < deadline and not any(x.is_done for x in understudies.values()):
            self._news = news = self._news or self._poll()
            strangers = [
                (each.behavior, each.team)
                for each in news.steps
                if each.behavior not in parts or each.team not in parts[each.behavior].teams
            ]
            if strangers:
                break
            statistics += news.statistics
            self._answer(news)
        harvests = {behavior: each.harvest() for behavior, each in understudies.items()}
        specs = {name: spec for name, spec in environment.specs.items() if name not in parts}
        return Report(harvests, statistics, specs, strangers)

    def _poll(self) -> News:
        if self._must_reset:
            self.environment.reset()
            self._starts.note_reset()
            self._must_reset = False
        return self.environment.poll()

    def _answer(self, news: News) -> None:
        understudies = self._understudies
        for each in understudies.values() if news.abandoned else ():
            each.abandon(news.abandoned)
        outdated = self._starts.outdated(news, self.environment.specs)
        for each in understudies.values():
            each.trainer.actor.outdated_starts = outdated
        self.environment.send([understudies[steps.behavior].act(steps) for steps in news.steps])
        self._news = None
        for each in understudies.values():
            each.learn()


def open_worker(settings: RunSettings, shift: int, log_folder: Path | None) -> Worker:
    """For a process of its own."""
    if shift:  # the first worker gives these warnings
        misreadings.logger.setLevel(logging.ERROR)
    settings = attrs.evolve(settings, env_settings=shifted(settings.env_settings, shift))
    environment = open_environment(settings, log_folder=log_folder)
    worker = Worker(environment, settings.env_settings, shift)
    worker.enter_context(closing(environment))
    worker.enter_context(computing(settings.torch_settings))
    return worker


class Understudy:
    """One behaviour in a worker: an ordinary trainer, which learns only if it shares weights."""

    def __init__(self, briefing: Briefing, run: EnvSettings) -> None:
        name, spec, settings, self._commons = briefing
        self._learns = briefing.commons is not None
        if not self._learns:
            hyper = attrs.evolve(settings.hyperparameters, buffer_size=FIRST_CAPACITY)
            settings = attrs.evolve(settings, hyperparameters=hyper)
        algorithm = build_algorithm(name, spec, settings, run.seed, torch.device("cpu"))
        self.trainer = trainer = build_trainer(name, algorithm, run.max_episode_steps)
        if self._learns:
            trainer.teachers.read_demonstrations(name, run.float_image_order)
        trainer.actor.report = self._note
        self._episodes: list[Episodes] = []
        self._opponent_episodes: list[tuple[int, Episodes]] = []
        self._opponents: dict[int, Actor] = {}  # by team; some may have left the stage

    @property
    def is_done(self) -> bool:
        return self.trainer.steps >= self._first_step + self._part.quota

    def take(self, part: Part) -> None:
        trainer, ring = self.trainer, self.trainer.ring
        load_weights(trainer.algorithm, part.weights)
        if part.briefing and self._commons:
            Commons(trainer.algorithm, self._commons).join()
        for team, weights in part.teams.items():
            if weights is not None:
                if team not in self._opponents:
                    report = partial(self._note_opponent, team)
                    self._opponents[team] = as_opponent(trainer.actor, report)
                self._opponents[team].steps = 0
                load_weights(cast(Policy, self._opponents[team].policy), weights)
        if not part.learning:
            trainer.stop_learning()
        trainer.actor.steps = max(trainer.steps, part.steps)
        trainer.algorithm.gradient_steps, ring.time = 0, max(ring.time, part.time)
        self._part, self._first_step, self._first_row = part, trainer.steps, ring.count
        if not self._learns:
            ring.needed_from = ring.count

    def act(self, steps: Steps) -> Actions:
        if self._part.teams[steps.team] is None:
            return self.trainer.act(steps)
        return self._opponents[steps.team].step(steps)

    def learn(self) -> None:
        trainer = self.trainer
        if self._learns and trainer.learning:
            trainer.learn()
            if trainer.steps >= trainer.settings.max_steps:
                trainer.stop_learning()
                self._part = self._part._replace(quota=0)

    def abandon(self, copies: Sequence[int]) -> None:
        for actor in (self.trainer.actor, *self._opponents.values()):
            actor.abandon(copies)

    def harvest(self) -> Harvest:
        trainer, stretch, errors = self.trainer, None, None
        if trainer.learning and not self._learns:
            stretch = cut_stretch(trainer.ring, self._first_row)
            if isinstance(trainer, ReplayTrainer) and trainer.hyper.workers_prioritize:
                errors = trainer.errors(np.arange(self._first_row, trainer.ring.count))
        playing = [team for team, weights in self._part.teams.items() if weights is not None]
        episodes, self._episodes = self._episodes, []
        opponent_episodes, self._opponent_episodes = self._opponent_episodes, []
        losses = trainer.statistics.scalars()
        trainer.statistics.clear()
        return Harvest(
            steps=trainer.steps - self._first_step,
            opponent_steps={team: self._opponents[team].steps for team in playing},
            episodes=episodes,
            opponent_episodes=opponent_episodes,
            has_group_rewards=trainer.actor.has_group_rewards,
            latest=map_leaves(np.copy, trainer.latest),
            stretch=stretch,
            errors=errors,
            gradient_steps=trainer.algorithm.gradient_steps,
            losses=losses,
        )

    def _note(self, episodes: Episodes) -> None:
        self._episodes.append(_for_sending(episodes))

    def _note_opponent(self, team: int, episodes: Episodes) -> None:
        self._opponent_episodes.append((team, _for_sending(episodes)))


def _for_sending(episodes: Episodes) -> Episodes:
    """A copy without the observations."""
    light = episodes._replace(endings=episodes.endings._replace(observations=()))
    return cast(Episodes, map_leaves(np.copy, light))
