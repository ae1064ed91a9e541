"""A whole training run."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, chdir, suppress
from functools import partial
from pathlib import Path
from typing import Any

import attrs
from torch import Tensor

from rltrain.algorithms.maddpg import MADDPG
from rltrain.algorithms.table import build_algorithm
from rltrain.config.loading import shifted, with_seeds
from rltrain.config.settings import RunSettings
from rltrain.environments.interface import Environment, EnvironmentClosed
from rltrain.environments.manager import open_environment
from rltrain.errors import RltrainError
from rltrain.networks.optimizer import Optimizer
from rltrain.outputs.archive import Archive
from rltrain.outputs.console import Console
from rltrain.outputs.files import dispensable, write_bytes
from rltrain.outputs.folder import claim_folder
from rltrain.outputs.loss_graph import loss_graph
from rltrain.training.advice import Adviser
from rltrain.training.behaviors import entry_for
from rltrain.training.controller import run_loop
from rltrain.training.curriculum import Curriculum
from rltrain.training.distributed.crew import Crew
from rltrain.training.distributed.hiring import open_players
from rltrain.training.finite import Diverged
from rltrain.training.hardware import choose_device, computing
from rltrain.training.interrupts import stop_requests
from rltrain.training.judge import Judge, Watch
from rltrain.training.kinds import build_trainer
from rltrain.training.league import League
from rltrain.training.memory_check import MemoryCheck
from rltrain.training.multi_agent import CastTrainer, Troupe
from rltrain.training.recorder import Recorder
from rltrain.training.restoring import find_start, in_saved_order, restore
from rltrain.training.supervisor import Supervisor
from rltrain.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(
    settings: RunSettings,
    side_channels: Sequence[Any] = (),
    *,
    make_environment: Callable[[], Environment] | None = None,
    watch: Watch | None = None,
) -> dict[str, Any]:
    """Train until the run is finished or stopped, and return its summary."""
    with ExitStack() as stack:
        stop = stack.enter_context(stop_requests())
        stack.enter_context(chdir(directory := Path.cwd()))  # an environment may change it
        stack.enter_context(computing(settings.torch_settings))
        folder = stack.enter_context(claim_folder(settings.checkpoint_settings))
        archive = Archive(folder, settings.checkpoint_settings.resume)
        if settings.env_settings.seed < 0 and archive.manifest.seed is not None:
            settings = settings.with_env(seed=archive.manifest.seed)
        settings = with_seeds(settings)
        archive.manifest.seed = settings.env_settings.seed

        # A resumed run must not meet the episodes of its beginning again.
        steps = sum(records[-1].steps for records in archive.manifest.checkpoints.values())
        onward = attrs.evolve(settings, env_settings=shifted(settings.env_settings, steps))
        visits = settings.checkpoint_settings.inference and folder.has_results()
        logs = folder.logs / "inference" if visits else folder.logs  # which spares the run's own
        open_here = make_environment or partial(
            open_environment, onward, log_folder=logs, side_channels=side_channels
        )
        by_name = not (make_environment or side_channels)
        environment = open_players(stack, onward, open_here, logs, by_name)

        curriculum = Curriculum(settings.environment_parameters, archive.manifest.lessons)
        recorder = Recorder(settings, archive, stack.enter_context(Console()), curriculum.lessons)
        league = League(archive.manifest)
        troupe = Troupe(environment.specs, settings)

        def make_trainer(behavior: str) -> Trainer:
            with chdir(directory):  # from which demo_path, init_path and initialize_from count
                return _make_trainer(environment, settings, archive, league, troupe, behavior)

        judge = stack.enter_context(
            Judge(settings, curriculum, recorder, stop, make_environment, watch)
        )
        memory = MemoryCheck(environment.local_workers if isinstance(environment, Crew) else 0)
        supervisor = Supervisor(
            environment,
            make_trainer,
            curriculum,
            league,
            judge,
            recorder,
            Adviser(settings),
            memory,
        )
        trainers = supervisor.trainers.values()
        try:
            reason = "interrupted"
            with suppress(EnvironmentClosed, KeyboardInterrupt):
                reason = run_loop(supervisor, stop)
            with stop.uninterrupted():
                recorder.save(trainers, lasting=trainers)
                logger.info("Stopped because: %s. The results are in %s.", reason, folder)
                if reason == "interrupted" and not (
                    watch or settings.checkpoint_settings.inference
                ):
                    logger.info("To go on from here, add --resume.")
                summary = recorder.conclude(reason)
        except (Exception, SystemExit) as error:  # a user's environment may call sys.exit
            diverged = error.behavior if isinstance(error, Diverged) else None
            with stop.uninterrupted():
                with suppress(RltrainError):  # the first failure is the one to tell
                    recorder.save([each for each in trainers if each.name != diverged])
                recorder.conclude("error")
            raise
        with suppress(KeyboardInterrupt):  # the run is safe, so another Ctrl-C only hurries this
            stack.close()
        return summary


def _make_trainer(
    environment: Environment,
    run: RunSettings,
    archive: Archive,
    league: League,
    troupe: Troupe,
    behavior: str,
) -> Trainer:
    name, settings = entry_for(behavior, environment.specs, run)
    spec, folder = environment.specs[behavior], archive.folder.of(name)
    start = find_start(name, settings, run.checkpoint_settings, archive)
    settings = in_saved_order(settings, start)
    device = choose_device(run.torch_settings, troupe.with_all_sensors(behavior), settings)
    algorithm = build_algorithm(name, spec, settings, run.env_settings.seed, device)
    kind: Callable[..., Trainer] = build_trainer
    if isinstance(algorithm, MADDPG):
        kind = partial(CastTrainer, behavior=behavior, troupe=troupe)
    trainer = kind(name, algorithm, run.env_settings.max_episode_steps)
    logger.info("%s: %s on %s, with %s.", name, settings.trainer_type, device, spec)
    if settings.model_graphs:
        _draw_losses(trainer, folder)
    league.enrol(trainer)
    if start:
        restore(trainer, start, run, archive)
    if run.checkpoint_settings.inference:
        trainer.stop_learning()
    else:
        trainer.teachers.read_demonstrations(name, run.env_settings.float_image_order)
    if isinstance(environment, Crew):
        environment.enrol(behavior, trainer)
    return trainer


def _draw_losses(trainer: Trainer, folder: Path) -> None:
    def draw(name: str, loss: Tensor) -> None:
        with dispensable():
            graph = loss_graph(loss, trainer.algorithm)
            write_bytes(folder / "graphs" / f"{name}.dot", graph.encode())

    for name, module in trainer.algorithm.named_modules():
        if isinstance(module, Optimizer):
            module.watch_loss = partial(
                draw, name.removesuffix("_optimizer").replace("optimizer", "loss")
            )
