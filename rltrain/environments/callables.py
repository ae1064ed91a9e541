"""`python:MODULE:NAME`: chooses the adapter for whatever that class or function returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from rltrain.config.keywords import keywords_for
from rltrain.config.named_code import FAILURES, OLD_GYM_FIX, find_callable
from rltrain.config.settings import AgentSettings, EnvSettings
from rltrain.environments.checked import CheckedEnvironment
from rltrain.environments.gym.atari_vectors import with_game_scores
from rltrain.environments.gym.environment import GymEnvironment
from rltrain.environments.gym.vector import VectorEnvironment
from rltrain.environments.interface import Environment
from rltrain.environments.pettingzoo.environment import PettingZooEnvironment
from rltrain.environments.user_code import close_all, start_failure
from rltrain.errors import UsageError
from rltrain.seeds import SEED_LIMIT, derive_seed


def open_callable(
    name: str,
    keywords: Mapping[str, Any],
    *,
    copies: Sequence[int],
    seed: int,
    max_episode_steps: int | None,
    agents: Mapping[str, AgentSettings],
    settings: EnvSettings,
) -> Environment:
    owner, (module, _, attribute) = f"python:{name}", name.rpartition(":")
    function = find_callable(module, attribute, owner)
    if module == "envpool":  # which ignores the seed of `reset`
        keywords = {"seed": derive_seed(seed, 0) % (SEED_LIMIT // 2), **keywords}
    unused: list[Any] = []

    def make() -> Any:
        try:
            return unused.pop() if unused else function(**keywords_for(function, keywords))
        except FAILURES as error:
            raise start_failure(owner, error, keywords, lambda: function) from error

    def make_limited() -> Any:
        limit = max_episode_steps
        return gymnasium.wrappers.TimeLimit(make(), limit) if limit else make()

    unused.append(first := make())
    shared: dict[str, Any] = {"copies": copies, "seed": seed, "settings": settings}
    is_vector = isinstance(first, gymnasium.vector.VectorEnv)
    if hasattr(first, "possible_agents"):
        shared |= {"max_episode_steps": max_episode_steps, "agents": agents}
        return PettingZooEnvironment(name, keywords, make=make, **shared)
    if isinstance(first, gymnasium.Env) and not is_vector:
        return GymEnvironment(name, keywords, make=make_limited, **shared)

    if not (is_vector or isinstance(first, Environment)):
        if hasattr(first, "step") and hasattr(first, "reset"):
            raise UsageError(
                f"{owner} gives a {type(first).__name__}, which does not extend gymnasium.Env. "
                "It may have the old Gym interface, whose `step` returns four values and not "
                f"five. {OLD_GYM_FIX}"
            )
        raise UsageError(
            f"{owner} gives a {type(first).__name__}, but must give a Gymnasium environment or "
            "vector, a PettingZoo environment, or one that extends rltrain's Environment."
        )
    if settings.num_envs > 1:
        refusal = "holds its own copies. Set their number in env_kwargs, and leave num_envs out."
    elif is_vector:
        return VectorEnvironment(name, with_game_scores(unused.pop(), make), seed, settings)
    elif settings.wrappers:
        refusal = "is no Gymnasium or PettingZoo environment, so it takes no wrappers."
    else:
        return CheckedEnvironment(first)
    close_all(unused, owner)
    raise UsageError(f"{owner} {refusal}")
