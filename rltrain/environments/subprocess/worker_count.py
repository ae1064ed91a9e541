"""Opens the copies of a Python environment in as many workers as `num_workers` says."""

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
    # If the config has a mistake, this raises the same error. If it succeeds, the environment needs
    # something that only the user's script has set up, such as a registered Gymnasium id.
    environment = make(copies=range(settings.num_envs), seed=settings.seed)
    logger.warning(
        "num_workers has no effect, and the copies step in the trainer's process. A worker does "
        "not run your script, so the environment must come from a module. The worker said: %s",
        refusal,
    )
    return environment
