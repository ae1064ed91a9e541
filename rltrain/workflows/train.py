"""A whole training run: build its parts, run the training loop, and save at the end."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, chdir, suppress
from functools import partial
from pathlib import Path
from typing import Any

import attrs

from rltrain.config.environment_kinds import kind_of
from rltrain.config.loading import to_plain, with_seeds
from rltrain.config.settings import RunSettings
from rltrain.environments.interface import Environment, EnvironmentClosed
from rltrain.environments.manager import open_environment
from rltrain.errors import RltrainError
from rltrain.models.trust import remember_own_run
from rltrain.outputs.checkpoint_store import CheckpointStore
from rltrain.outputs.console import Console
from rltrain.outputs.folder_claim import FolderClaim
from rltrain.outputs.stored_settings import LaunchInputs
from rltrain.processes.interrupts import stop_requests
from rltrain.seeds import seed_global_generators, shifted
from rltrain.training.advice import Advisor
from rltrain.training.build import build_trainer
from rltrain.training.callbacks import Callbacks
from rltrain.training.checkpointing.checkpointer import Checkpointer
from rltrain.training.curriculum import Curriculum
from rltrain.training.distributed.placement import open_source
from rltrain.training.evaluation.evaluator import Evaluator
from rltrain.training.evaluation.stop_conditions import EvaluationCallback, StopConditions
from rltrain.training.hardware import computing
from rltrain.training.loop import TrainingLoop
from rltrain.training.memory_check import MemoryCheck
from rltrain.training.nan_checks import Diverged
from rltrain.training.reporter import Reporter
from rltrain.training.self_play.league import League
from rltrain.training.timer import RunTimer
from rltrain.training.trainers.base import RunContext, Trainer

logger = logging.getLogger(__name__)


def train(
    settings: RunSettings,
    side_channels: Sequence[Any] = (),
    *,
    make_environment: Callable[[], Environment] | None = None,
    opened: Environment | None = None,  # to train in, in place of a new one
    on_evaluation: EvaluationCallback | None = None,
    callbacks: Sequence[object] = (),
    launch: LaunchInputs | None = None,
) -> dict[str, Any]:
    """Train until the run is finished or stopped, and return its summary."""
    mode = settings.checkpoint_settings
    with ExitStack() as stack:
        stop = stack.enter_context(stop_requests())
        stack.enter_context(chdir(directory := Path.cwd()))  # an environment may change it
        stack.enter_context(computing(settings.torch_settings))
        claim = stack.enter_context(FolderClaim(mode))
        folder, logs, read_only = claim.folder, claim.logs, claim.read_only
        store = CheckpointStore(folder, mode.resume)
        saved = store.manifest
        if settings.env_settings.seed < 0 and saved.seed is not None:
            settings = settings.with_env(seed=saved.seed)
        settings = with_seeds(settings)
        timer = RunTimer(saved.seconds, saved.phases)
        if not read_only:
            remember_own_run(store.identity, settings)

        listeners = Callbacks(settings.callbacks, callbacks, stop)

        # A resumed run must not meet the episodes of its beginning again.
        steps = sum(records[-1].steps for records in saved.checkpoints.values())
        reseeded = attrs.evolve(settings, env_settings=shifted(settings.env_settings, steps))
        seed_global_generators(reseeded.env_settings.seed)
        open_here = make_environment or partial(
            open_environment, reseeded, log_folder=logs, side_channels=side_channels
        )
        open_here = (lambda: opened) if opened else open_here
        by_name = not (make_environment or side_channels)
        source = open_source(stack, reseeded, open_here, logs, by_name, timer)

        may_join_late = settings.behaviors if kind_of(settings.env_settings.env).is_program else ()
        curriculum = Curriculum(settings.environment_parameters, saved.lessons, may_join_late)
        curriculum.load_state_dict(saved.lesson_progress)
        league = League(saved.learning_team)
        checkpointer = Checkpointer(settings, store, timer, curriculum, league, listeners, claim)
        console = stack.enter_context(Console())
        reporter = Reporter(
            settings, folder, console, curriculum, timer, listeners, launch, read_only=read_only
        )
        evaluator = Evaluator(settings, curriculum, checkpointer, reporter, stop, make_environment)

        def make_trainer(behavior: str) -> Trainer:
            run = RunContext(settings, source.specs, source.trainers)
            with chdir(directory):  # from which demo_path, init_path and initialize_from count
                return build_trainer(behavior, run, store, league)

        loop = TrainingLoop(
            source=source,
            make_trainer=make_trainer,
            curriculum=curriculum,
            league=league,
            evaluator=stack.enter_context(evaluator),
            stop_conditions=StopConditions(curriculum, on_evaluation),
            checkpointer=checkpointer,
            reporter=reporter,
            advisor=Advisor(settings, None if read_only else folder.advice),
            memory_check=MemoryCheck(source.local_workers),
            timer=timer,
        )
        trainers = source.trainers.values()
        listeners.tell("on_start", to_plain(settings), folder.path)
        try:
            reason = "interrupted"
            with suppress(EnvironmentClosed, KeyboardInterrupt):
                reason = loop.run(stop)
            with stop.uninterrupted():
                checkpointer.save(trainers, lasting=trainers, occasion="stop")
                logger.info("Stopped because: %s. The results are in %s.", reason, folder)
                if reason == "interrupted" and not (on_evaluation or mode.inference):
                    logger.info("To go on from here, add --resume.")
                checkpointer.models.require_all()
                checkpointer.models.announce()
                if not mode.inference:
                    loop.log_verdicts(reason)
                summary = reporter.conclude(reason)
        except (Exception, SystemExit) as error:  # a user's environment may call sys.exit
            diverged = error.behavior if isinstance(error, Diverged) else None
            sound = [each for each in trainers if each.name != diverged]
            with stop.uninterrupted():
                with suppress(RltrainError):  # the first failure is the one to report
                    checkpointer.save(sound, occasion="failure")
                checkpointer.models.announce()
                reporter.conclude("error")
            raise
        with suppress(KeyboardInterrupt):  # the run is safe, so another Ctrl-C only hurries this
            stack.close()
        return summary
