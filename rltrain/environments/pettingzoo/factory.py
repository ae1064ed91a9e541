"""Creates one PettingZoo environment from the name of its module, or from its registry id."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any, NamedTuple

from rltrain.config.environment_kinds import is_registry_id
from rltrain.config.findings import suggest
from rltrain.config.keywords import keywords_for
from rltrain.config.named_code import import_user_module
from rltrain.environments.user_code import start_failure
from rltrain.errors import UsageError


class Makers(NamedTuple):
    """The functions that create a game's two forms. One of them may be missing."""

    parallel: Callable[..., Any] | None
    turn_based: Callable[..., Any] | None
    # Gives the class or function that declares the keywords, which the others mostly hand on.
    find_declaring: Callable[[], Any]


def require_pettingzoo(owner: str) -> None:
    if find_spec("pettingzoo") is None:
        raise UsageError(f'{owner} needs PettingZoo. Run: pip install "rltrain[pettingzoo]"')


def find(name: str, owner: str) -> Makers:
    require_pettingzoo(owner)
    if is_registry_id(name):
        return _find_registered(name, owner)
    module = import_user_module(name, owner)
    raw, parallel, turn_based = (
        getattr(module, x, None) for x in ("raw_env", "parallel_env", "env")
    )
    if not (callable(parallel) or callable(turn_based)):
        raise UsageError(
            f"{owner}: the module has no function `parallel_env` or `env`. Name one that has, "
            "as in pettingzoo:pettingzoo.classic.tictactoe_v3."
        )
    return Makers(parallel, turn_based, lambda: raw or parallel or turn_based)


def _find_registered(name: str, owner: str) -> Makers:
    import pettingzoo

    if not hasattr(pettingzoo, "register"):
        raise UsageError(f'{owner} is a registry id. Run: pip install "pettingzoo>=1.27"')
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    module, _, game = name.rpartition(":")
    if module:
        import_user_module(module, owner)
    specs = {}
    for form in ("parallel", "aec"):
        with suppress(PettingZooRegistryError):
            specs[form] = pettingzoo.spec(form, game)
    if not specs:
        known = {*pettingzoo.aec_registry, *pettingzoo.parallel_registry}
        hint = suggest(game, sorted(known), "check its spelling.")
        if not module:
            hint += " If a module of yours registers it, name both: pettingzoo:my_module:game-v0"
        raise UsageError(f"{owner}: PettingZoo has no environment {game!r}; {hint}")
    makers = {form: partial(pettingzoo.make, form, spec) for form, spec in specs.items()}
    entry = next(iter(specs.values())).entry_point
    return Makers(
        makers.get("parallel"),
        makers.get("aec"),
        lambda: resolve_name(entry) if isinstance(entry, str) else entry,
    )


def make(makers: Makers, keywords: Mapping[str, Any], owner: str) -> Any:
    try:
        return _make_parallel_if_possible(makers, keywords)
    except Exception as error:
        raise start_failure(owner, error, keywords, makers.find_declaring) from error


def _make_parallel_if_possible(makers: Makers, keywords: Mapping[str, Any]) -> Any:
    """Create the parallel form of the environment, unless its agents take turns.

    PettingZoo's converters either refuse a turn-based game, or ask every agent at every turn.
    """

    def call(maker: Any) -> Any:
        return maker(**keywords_for(makers.find_declaring(), keywords))

    if not makers.turn_based:
        return call(makers.parallel)
    if makers.parallel:
        try:
            env = call(makers.parallel)
        except AssertionError as error:
            if "is_parallelizable" not in str(error):
                raise
        else:
            if not takes_turns(getattr(env, "aec_env", env)):
                return env
            env.close()
    return call(makers.turn_based)


def is_parallel(env: Any) -> bool:
    return not hasattr(env, "agent_iter")


def takes_turns(env: Any) -> bool:
    """Whether the world changes at each agent's move, and not only once all have chosen."""
    return not (is_parallel(env) or getattr(env, "metadata", {}).get("is_parallelizable"))
