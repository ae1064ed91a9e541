"""Chooses where the policies act: in the training loop, a thread, processes, or a cluster."""

import logging
import math
from collections.abc import Callable
from contextlib import ExitStack, chdir, closing
from contextvars import copy_context
from pathlib import Path
from typing import Any

import attrs

from rltrain.config.settings import RunSettings
from rltrain.environments.interface import Environment
from rltrain.environments.manager import announce_imports, opens_anywhere
from rltrain.errors import UsageError
from rltrain.processes.child import Child
from rltrain.processes.cluster import Cluster
from rltrain.processes.resources import usable_cores
from rltrain.seeds import launch_shift
from rltrain.training.distributed.pool import WorkerHost, WorkerPool
from rltrain.training.distributed.worker import RolloutWorker, open_worker
from rltrain.training.sources import EnvironmentSource, ExperienceSource
from rltrain.training.timer import RunTimer

logger = logging.getLogger(__name__)

FEWEST_WORKERS = 2  # if the algorithm is made for several, and `num_workers` is not set
WHAT_CANNOT_MOVE = (
    "The Editor, side channels, an environment given as a class and a Gymnasium id that only your "
    "script registers stay in this process. For such an id, name a module: gym:my_module:MyTask-v0."
)


class InProcessWorker:
    """A worker in this process. The pool calls it from another thread."""

    def __init__(self, worker: RolloutWorker) -> None:
        self._worker = worker
        self._context = copy_context()  # which holds the run's capture back end

    def call(self, method: str, *arguments: Any) -> Any:
        return self._context.run(getattr(self._worker, method), *arguments)

    def close(self, timeout: float = 0) -> None:
        self._worker.close()


def open_source(
    stack: ExitStack,
    settings: RunSettings,
    open_here: Callable[[], Environment],
    log_folder: Path,
    by_name: bool,  # the settings alone are enough to open the environment
    timer: RunTimer,
) -> ExperienceSource:
    """Open the environment, or start the workers that play it. The stack closes either."""
    env, learning = settings.env_settings, not settings.checkpoint_settings.inference
    hypers = [each.hyperparameters for each in settings.entries if learning]
    wants_workers = any(each.wants_workers for each in hypers)
    has_workers = any(each.has_workers(env.num_workers) for each in hypers)
    movable = by_name and opens_anywhere(env.env)

    if env.cluster and learning:
        if not movable:
            raise UsageError(
                f"--cluster needs an environment that its nodes can open. {WHAT_CANNOT_MOVE}"
            )
        cluster = stack.enter_context(Cluster(env.cluster))
        pool = _start_pool(settings, cluster.child, cluster.cpus, wants_workers, None)
    elif has_workers and movable:
        pool = _start_pool(settings, Child, usable_cores(), True, log_folder)
    else:
        if has_workers:
            logger.warning("There will be no worker processes. %s", WHAT_CANNOT_MOVE)
        environment = stack.enter_context(closing(open_here()))
        overlaps = wants_workers or any(each.threaded for each in settings.entries)
        if not (overlaps and hypers and all(each.tolerates_lag for each in hypers)):
            parameters = settings.environment_parameters.values()
            has_lessons = any(len(each.curriculum) > 1 for each in parameters)
            return EnvironmentSource(environment, env.num_envs, timer, has_lessons)
        logger.info("A thread plays on during updates.")
        here = InProcessWorker(
            RolloutWorker(environment, env, learner_waits=lambda: pool.is_waiting)
        )
        pool = WorkerPool(lambda *_: here, 1, env, shared_weights=None, may_restart=False)
    return stack.enter_context(closing(pool))


def _start_pool(
    settings: RunSettings,
    start: Callable[..., WorkerHost],
    cpus: int,
    wants_workers: bool,
    log_folder: Path | None,
) -> WorkerPool:
    env, fewest = settings.env_settings, FEWEST_WORKERS if wants_workers else 1
    count = env.num_workers or max(fewest, min(env.num_envs, cpus))
    copies = max(env.num_envs, count)
    announce_imports(env)
    logger.info("%d workers play %d copies of the environment.", count, copies)
    directory = Path.cwd()

    def start_worker(index: int, restarts: int) -> WorkerHost:
        shift = launch_shift(env.seed, restarts, index)
        own_copies = len(range(index, copies, count))
        # Each worker has ports of its own, or their Unity builds would race for the same one.
        port = min(env.base_port + index * math.ceil(copies / count), 65535)
        own = attrs.evolve(
            settings.with_env(num_envs=own_copies, num_workers=0, base_port=port),
            torch_settings=attrs.evolve(settings.torch_settings, threads=1, device="cpu"),
        )
        with chdir(directory):  # an evaluation environment may have left it since the run began
            return start(open_worker, own, shift, log_folder and log_folder / f"worker-{index}")

    return WorkerPool(
        start_worker,
        count,
        env,
        shared_weights=log_folder and log_folder / "shared-weights",
        may_restart=True,
    )
