"""Creates one PettingZoo environment from the name of its module."""

from collections.abc import Mapping
from copy import deepcopy
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from rltrain.config.importing import import_user_module
from rltrain.environments.user_code import start_failure
from rltrain.errors import UsageError


def require_pettingzoo(owner: str) -> None:
    if find_spec("pettingzoo") is None:
        raise UsageError(f'{owner} needs PettingZoo. Run: pip install "rltrain[pettingzoo]"')


def find(name: str, owner: str) -> ModuleType:
    require_pettingzoo(owner)
    module = import_user_module(name, owner)
    if not any(callable(getattr(module, maker, None)) for maker in ("parallel_env", "env")):
        raise UsageError(
            f"{owner}: the module has no function `parallel_env` or `env`. Name one that has, "
            "as in pettingzoo:pettingzoo.classic.tictactoe_v3."
        )
    return module


def make(module: ModuleType, keywords: Mapping[str, Any], owner: str) -> Any:
    try:
        return _make_parallel_if_possible(module, keywords)
    except Exception as error:
        # The functions mostly hand their **kwargs on to the class, `raw_env`.
        makers = (getattr(module, name, None) for name in ("raw_env", "parallel_env", "env"))
        raise start_failure(owner, error, keywords, lambda: next(filter(None, makers))) from error


def _make_parallel_if_possible(module: ModuleType, keywords: Mapping[str, Any]) -> Any:
    """Create the parallel form of the environment, unless its agents take turns.

    PettingZoo's converters either refuse a turn-based game, or ask every agent at every turn.
    """

    def call(maker: Any) -> Any:
        # The environment may change its arguments, which other copies and the settings share.
        return maker(**deepcopy(dict(keywords)))

    if not hasattr(module, "env"):
        return call(module.parallel_env)
    if hasattr(module, "parallel_env"):
        try:
            env = call(module.parallel_env)
        except AssertionError as error:
            if "is_parallelizable" not in str(error):
                raise
        else:
            if not takes_turns(getattr(env, "aec_env", env)):
                return env
            env.close()
    return call(module.env)


def is_parallel(env: Any) -> bool:
    return not hasattr(env, "agent_iter")


def takes_turns(env: Any) -> bool:
    """Whether the world changes at each agent's move, and not only once all have chosen."""
    return not (is_parallel(env) or getattr(env, "metadata", {}).get("is_parallelizable"))
