"""Opening an environment for saved policies, set up as it was for the run's own evaluations."""

import logging
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import chdir, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from rltrain import formats
from rltrain.config.environment_kinds import kind_of, named_module
from rltrain.config.findings import Findings
from rltrain.config.loading import load_settings, read_settings, to_plain, with_seeds
from rltrain.config.references import Reference, require_consent
from rltrain.config.settings import TASK_SETTINGS, RunSettings
from rltrain.environments.camera import cannot_film
from rltrain.environments.interface import Environment, EnvironmentClosed
from rltrain.environments.manager import for_scoring, open_environment
from rltrain.errors import RunError, UsageError
from rltrain.networks.export.running import ExportedPolicy
from rltrain.networks.policy import ActingPolicy
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.outputs.checkpoint_lookup import (
    FoundCheckpoint,
    behaviors_in,
    current_checkpoint,
    find_checkpoint,
)
from rltrain.outputs.files import long_path
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.manifest import read_manifest, read_training_status
from rltrain.outputs.verifying import verified
from rltrain.specs import BehaviorSpec, reordering
from rltrain.training.evaluation.episodes import EpisodeRunner
from rltrain.training.hardware import computing
from rltrain.workflows.models import policy_of

logger = logging.getLogger(__name__)

# The env_settings that are taken from a model: always; only for the environment that it was
# trained in; and only from a run's folder, since they reach a program that the user starts.
ANY_ENVIRONMENT = ("max_episode_steps", "float_image_order")
SAME_ENVIRONMENT = (*TASK_SETTINGS, "num_envs", "num_workers")
UNITY_BUILD = ("env_args", "num_areas", "timeout_wait")


class SavedModel(NamedTuple):
    """One behaviour's policy from a `.pt` or an `.onnx`, and where it was trained."""

    name: str
    spec: BehaviorSpec | None  # ML-Agents' files record none
    origin: Mapping[str, Any]  # the part of a config that says where it was trained
    policy_for: Callable[[BehaviorSpec], ActingPolicy]
    networks: Sequence[Reference] = ()  # the user's own, which building the policy imports


@contextmanager
def open_evaluation(
    model: Path,
    overrides: Mapping[str, Any],
    episodes: int,
    *,
    rendering: bool = False,
    imports: Collection[str] = (),
) -> Iterator[tuple[EpisodeRunner, Mapping[str, str]]]:
    """Open the model's environment, and yield a runner for it and a map of names.

    The map gives each playing behaviour's saved name, by the environment's name for it.
    """
    run, saved = read_models(model, imports)
    settings = settings_for(model, run, next(iter(saved.values())), overrides, episodes, imports)
    names: dict[str, str] = {}
    opening = _open_rendering if rendering else open_environment
    with (
        chdir(Path.cwd()),  # to return here, since an environment may change the directory
        computing(settings.torch_settings),
        closing(opening(settings)) as opened,
    ):
        policy_for = partial(_policy_for, saved, opened, settings, names)
        runner = EpisodeRunner(opened, policy_for, settings.env_settings.max_episode_steps)
        parameters = settings.environment_parameters.items()
        runner.set_parameters({name: each.curriculum[-1].value for name, each in parameters})
        try:
            yield runner, names
        except EnvironmentClosed as error:
            raise RunError("The environment was closed before the episodes had ended.") from error


def read_models(
    path: Path, imports: Collection[str]
) -> tuple[RunFolder | None, dict[str, SavedModel]]:
    """The run's folder that the path is or lies in, if any, and its models by behaviour.

    A file that lies in no run may need only the modules in `imports`.
    """
    folder = RunFolder(path := long_path(path))
    if names := behaviors_in(folder, manifest := read_manifest(folder)):
        found = {name: current_checkpoint(folder, name, manifest) for name in names}
        return folder, {name: _from_checkpoint(each) for name, each in found.items()}
    run = run_around(path)
    if path.suffix.lower() == ".onnx":
        model = _from_onnx(path, run)
    else:
        model = _from_checkpoint(find_checkpoint(path))
    require_consent(path, () if run else model.networks, imports)
    return run, {model.name: model}


def run_around(path: Path) -> RunFolder | None:
    """The run's folder that the path is or lies in."""
    path = Path(os.path.normpath(path.absolute()))
    folders = [path, *path.parents[:4]]  # as deep as the backup lies
    return next(filter(_is_run, map(RunFolder, folders)), None)


def _is_run(folder: RunFolder) -> bool:
    return folder.logs.is_dir() or bool(folder.configuration.exists() and folder.matching("*/*.pt"))


def _from_checkpoint(found: FoundCheckpoint) -> SavedModel:
    checkpoint = found.checkpoint
    policy_for = partial(policy_of, checkpoint, found.path)
    if not isinstance(checkpoint, Checkpoint):
        return SavedModel(checkpoint.behavior, None, {}, policy_for)
    env, evaluation = checkpoint.env_settings, checkpoint.settings.evaluation
    env = attrs.evolve(env, **(evaluation.env_changes if evaluation else {}))
    origin = {"env_settings": env, "environment_parameters": checkpoint.parameters}
    networks = checkpoint.settings.own_networks
    return SavedModel(checkpoint.behavior, checkpoint.spec, to_plain(origin), policy_for, networks)


def _from_onnx(path: Path, run: RunFolder | None) -> SavedModel:
    from rltrain.workflows.inspect import describe  # imports onnx, which takes a second

    model = SavedModel(
        re.sub(r"-\d+$", "", path.stem), None, {}, partial(ExportedPolicy, path.absolute())
    )
    if not (label := describe(path)["metadata"]):
        return model
    try:
        label = formats.MODEL_LABEL.upgraded(label, path)
        name, spec = verified([label["behavior"], label["spec"]], tuple[str, BehaviorSpec])
        origin = {"env_settings": dict(label["env_settings"])}
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"The metadata of {path} is damaged. Export it again.") from error
    if run:  # the checkpoint that it was made from knows the lessons and the evaluation's settings
        with suppress(UsageError):
            twin = path.with_suffix(".pt")
            origin = dict(
                _from_checkpoint(find_checkpoint(twin if twin.exists() else run.of(name))).origin
            )
    return model._replace(name=name, spec=spec, origin=origin)


def _origin_of_run(run: RunFolder) -> dict[str, Any]:
    """The settings that only the run's configuration.yaml holds, for evaluating its models."""
    try:
        settings, _ = read_settings(run.configuration, {}, None, None, Findings())
    except UsageError:
        return {}
    parameters, lessons = settings.environment_parameters, {}
    if any(each.curriculum[1:] for each in parameters.values()):
        lessons = (read_manifest(run) or read_training_status(run)).lessons
    values = {
        name: each.curriculum[min(lessons.get(name, 0), len(each.curriculum) - 1)].value
        for name, each in parameters.items()
    }
    # Whether a window opens is the choice of whoever watches.
    engine = attrs.evolve(settings.engine_settings, no_graphics=False, no_graphics_monitor=False)
    env = {key: getattr(settings.env_settings, key) for key in UNITY_BUILD}
    return to_plain(
        {"env_settings": env, "engine_settings": engine, "environment_parameters": values}
    )


def settings_for(
    path: Path,
    run: RunFolder | None,
    model: SavedModel,
    overrides: Mapping[str, Any],
    episodes: int,
    imports: Collection[str],
) -> RunSettings:
    """The settings with which a saved model plays: its own, as far as they are safe to follow."""
    origin = {**(_origin_of_run(run) if run else {}), **model.origin}
    trained = origin.get("env_settings", {})
    env = trained.get("env")
    typed = load_settings({"default_settings": {}}, overrides=overrides).env_settings
    asked = typed.env
    if asked is None and env and kind_of(str(env)).is_program:
        raise UsageError(
            "A saved model does not get to choose a program to start. Name the Unity build with "
            f"--env. It was trained in {env}."
        )
    if asked is None and not run and (module := named_module(env)) and module not in imports:
        raise UsageError(
            f"{path} was trained in {env}, which imports the module {module}. A model file does "
            f"not get to choose code to run. If you trust that module, add --env {env}"
        )
    kept = list(ANY_ENVIRONMENT)
    if not kind_of(env).is_program:
        kept += SAME_ENVIRONMENT if asked in (None, env) else ()
    elif run and kind_of(asked).is_program:
        kept += UNITY_BUILD
    env_settings = {key: trained[key] for key in kept if key in trained}
    source = {**origin, "env_settings": env_settings, "default_settings": {}}
    settings = with_seeds(load_settings(source, overrides=overrides))
    named = [*imports, *filter(None, (each.module for each in typed.wrappers))]
    require_consent(path, () if run else settings.env_settings.wrappers, named)
    scoring = for_scoring(settings.env_settings, episodes)
    # A few episodes would not repay starting workers that nobody asked for.
    return settings.with_env(num_envs=scoring.num_envs, num_workers=scoring.num_workers or 0)


def _open_rendering(settings: RunSettings) -> Environment:
    chosen = settings.env_settings
    name = chosen.env or "the Unity Editor"
    if not kind_of(chosen.env).takes_render_mode:
        raise cannot_film(name, "gives no pictures")
    keywords = {**chosen.env_kwargs, "render_mode": "rgb_array"}
    try:
        return open_environment(settings.with_env(env_kwargs=keywords, num_workers=0, cluster=None))
    except UsageError as error:
        if "argument 'render_mode'" in str(error.__cause__):
            raise cannot_film(name, "takes no render_mode") from error
        raise


def _policy_for(
    saved: Mapping[str, SavedModel],
    environment: Environment,
    settings: RunSettings,
    names: dict[str, str],
    behavior: str,
) -> ActingPolicy | None:
    """Find the saved policy with the behaviour's name. With one of each, the names may differ."""
    present = environment.specs
    name = next(iter(saved)) if len(saved) == len(present) == 1 else behavior
    if name in saved and name not in names.values():
        names[behavior], model = name, saved[name]
        if name != behavior and kind_of(settings.env_settings.env).is_program:
            logger.warning(
                "The model of %r plays %r, the first behavior to appear.", name, behavior
            )
        if model.spec and (change := reordering(model.spec, present[behavior])):
            raise UsageError(f"The model of {name!r} cannot play here: {change}. Change that back.")
        return model.policy_for(present[behavior])
    if not names and saved.keys().isdisjoint(present):
        raise UsageError(
            f"The model is for {', '.join(map(repr, saved))}, but the environment has the "
            f"behaviors {', '.join(map(repr, present))}. Check --env."
        )
    return None
