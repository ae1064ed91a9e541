"""Opening copies of a Python environment in as many workers as `num_workers` says."""

import logging
from collections.abc import Callable
from contextlib import ExitStack

from rltrain.config.settings import EnvSettings
from rltrain.environments.interface import Environment
from rltrain.environments.subprocess.environment import SubprocessEnvironment
from rltrain.errors import UsageError

logger = logging.getLogger(__name__)


def open_in_workers(
    make: Callable[..., Environment], settings: EnvSettings, count: int
) -> Environment:
    if count > settings.num_envs:
        logger.warning(
            "num_workers is %d, but num_envs is %d and each worker needs a copy. Starting %d.",
            *(count, settings.num_envs, settings.num_envs),
        )
    try:
        with ExitStack() as stack:
            workers = SubprocessEnvironment(make, settings, min(count, settings.num_envs))
            stack.callback(workers.close)
            while not workers.has_started():
                pass
            stack.pop_all()
            return workers
    except UsageError as error:
        refusal = error
    # A mistake in the config is refused here too. What opens was set up by the calling script.
    environment = make(copies=range(settings.num_envs), seed=settings.seed)
    logger.warning(
        "num_workers has no effect, and the copies step in the trainer's process. A worker does "
        "not run your script, so the environment must come from a module. The worker said: %s",
        refusal,
    )
    return environment
