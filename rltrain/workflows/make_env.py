"""Opening an environment for another library. This needs no torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from rltrain.config.environment_kinds import kind_of
from rltrain.config.loading import load_settings, with_seeds
from rltrain.config.settings import EngineSettings, RunSettings
from rltrain.environments.interface import Environment
from rltrain.environments.manager import open_environment
from rltrain.environments.views.named_agents import Roster
from rltrain.errors import UsageError
from rltrain.seeds import SEED_LIMIT, global_generators_restored


def open_roster(
    env: str | Path | None, side_channels: Sequence[Any], keys: Mapping[str, Any]
) -> Roster:
    """`keys` are those of `env_settings` and `engine_settings`, and `environment_parameters`."""
    config: dict[str, Any] = {"default_settings": {}, "env_settings": {"env": env}}
    for key, value in keys.items():
        if key == "environment_parameters":
            config[key] = value
        else:
            block = (
                "engine_settings" if key in attrs.fields_dict(EngineSettings) else "env_settings"
            )
            config.setdefault(block, {})[key] = value
    settings = load_settings(config)
    _refuse_what_only_training_does(settings)

    def open_with(seed: int | None) -> Environment:
        seeded = with_seeds(settings if seed is None else settings.with_env(seed=seed % SEED_LIMIT))
        environment = open_environment(seeded, side_channels=side_channels)
        parameters = seeded.environment_parameters.items()
        environment.set_parameters({name: each.curriculum[0].value for name, each in parameters})
        return environment

    can_reopen = kind_of(settings.env_settings.env).has_copies
    limit = settings.env_settings.max_episode_steps
    with global_generators_restored():  # which belong to the caller's program
        return Roster(open_with(None), open_with if can_reopen else None, limit)


def _refuse_what_only_training_does(settings: RunSettings) -> None:
    if settings.env_settings.cluster:
        raise UsageError("Only training runs on a cluster. Leave `cluster` out.")
    for name, parameter in settings.environment_parameters.items():
        if len(parameter.curriculum) > 1:
            raise UsageError(
                f"environment_parameters.{name} has several lessons, and only training moves "
                "through them. Give it one value or sampler."
            )
