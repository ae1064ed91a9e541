"""Putting saved policies into an environment."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rltrain import formats
from rltrain.config.loading import load_settings, to_plain, with_seeds
from rltrain.config.settings import RunSettings
from rltrain.environments.camera import cannot_film
from rltrain.environments.interface import Environment, EnvironmentClosed
from rltrain.environments.manager import for_scoring, is_unity, open_environment
from rltrain.errors import RunError, UsageError
from rltrain.networks.export.running import ExportedPolicy
from rltrain.networks.playable import Playable
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.finding import checkpoints_in, find_checkpoint
from rltrain.outputs.mlagents import read_any_checkpoint
from rltrain.specs import BehaviorSpec
from rltrain.training.hardware import computing
from rltrain.training.playing import Stage
from rltrain.workflows.models import policy_of


class Saved(NamedTuple):
    name: str
    origin: Mapping[str, Any]  # the part of a config that says where it was trained
    policy_for: Callable[[BehaviorSpec], Playable]


@contextmanager
def stage_models(
    model: Path, overrides: Mapping[str, Any], episodes: int, *, rendering: bool = False
) -> Iterator[tuple[Stage, Mapping[str, str]]]:
    """A stage, and each playing behaviour's saved name by the environment's name for it."""
    saved = {each.name: each for each in map(_read, checkpoints_in(model).values() or [model])}
    settings = _settings(next(iter(saved.values())).origin, overrides, episodes)
    names: dict[str, str] = {}
    opening = _open_rendering if rendering else open_environment
    with computing(settings.torch_settings), closing(opening(settings)) as opened:
        cast = partial(_cast, saved, opened, names)
        stage = Stage(opened, cast, settings.env_settings.max_episode_steps)
        parameters = settings.environment_parameters.items()
        stage.set_parameters({name: each.curriculum[-1].value for name, each in parameters})
        try:
            yield stage, names
        except EnvironmentClosed as error:
            raise RunError("The environment was closed before the episodes had ended.") from error


def _read(path: Path) -> Saved:
    if path.suffix.lower() == ".onnx":
        from rltrain.workflows.inspect import describe  # imports onnx, which takes a second

        label = describe(path)["metadata"] or {}
        label = label and formats.MODEL_LABEL.upgraded(label, path)
        name = label.get("behavior") or re.sub(r"-\d+$", "", path.stem)
        return Saved(
            name, {"env_settings": label.get("env_settings")}, partial(ExportedPolicy, path)
        )
    path = find_checkpoint(path)
    checkpoint, origin = read_any_checkpoint(path), {}
    if isinstance(checkpoint, Checkpoint):
        origin["env_settings"] = to_plain(checkpoint.env_settings)
        origin["environment_parameters"] = to_plain(checkpoint.parameters)
    return Saved(checkpoint.behavior, origin, partial(policy_of, checkpoint, path))


def _settings(
    origin: Mapping[str, Any], overrides: Mapping[str, Any], episodes: int
) -> RunSettings:
    trained = origin.get("env_settings") or {}
    asked = load_settings({"default_settings": {}}, overrides=overrides).env_settings.env
    if asked is None and trained.get("env") and is_unity(trained["env"]):
        raise UsageError(
            "A saved model does not get to choose a program to start. Name the Unity build with "
            f"--env. It was trained in {trained['env']}."
        )
    # Of a build, only what shapes its episodes and observations is taken from the file.
    kept = ["max_episode_steps", "float_image_order"]
    if asked in (None, trained.get("env")) and not is_unity(trained.get("env")):
        kept += ["env", "env_kwargs", "agents", "num_envs"]
    env_settings = {key: trained[key] for key in kept if key in trained}
    source = {**origin, "env_settings": env_settings, "default_settings": {}}
    settings = with_seeds(load_settings(source, overrides=overrides))
    scoring = for_scoring(settings.env_settings, episodes)
    # A few episodes would not repay starting workers that nobody asked for.
    return settings.with_env(num_envs=scoring.num_envs, num_workers=scoring.num_workers or 0)


def _open_rendering(settings: RunSettings) -> Environment:
    chosen = settings.env_settings
    name = chosen.env or "the Unity Editor"
    if not name.startswith(("gym:", "pettingzoo:")):
        raise cannot_film(name, "gives no pictures")
    keywords = {**chosen.env_kwargs, "render_mode": "rgb_array"}
    try:
        return open_environment(settings.with_env(env_kwargs=keywords, num_workers=0, cluster=None))
    except UsageError as error:
        if "argument 'render_mode'" in str(error.__cause__):
            raise cannot_film(name, "takes no render_mode") from error
        raise


def _cast(
    saved: Mapping[str, Saved], environment: Environment, names: dict[str, str], behavior: str
) -> Playable | None:
    """A behaviour is played by the policy of its name. A lone one is played by a lone policy."""
    present = environment.specs
    name = next(iter(saved)) if len(saved) == len(present) == 1 else behavior
    if name in saved and name not in names.values():
        names[behavior] = name
        return saved[name].policy_for(present[behavior])
    if not names and saved.keys().isdisjoint(present):
        raise UsageError(
            f"The model is for {', '.join(map(repr, saved))}, but the environment has the "
            f"behaviors {', '.join(map(repr, present))}. Check --env."
        )
    return None
