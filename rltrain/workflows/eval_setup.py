"""Opening an environment for saved policies, set up as it was for the run's own evaluations."""

import copy
import logging
import traceback
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import chdir, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypedDict

import attrs

from rltrain.config.environment_kinds import kind_of
from rltrain.config.loading import load_settings, to_source, with_seeds
from rltrain.config.parameters import Sampler
from rltrain.config.settings import RunSettings
from rltrain.environments.camera import cannot_film
from rltrain.environments.interface import Environment, EnvironmentClosed
from rltrain.environments.manager import for_scoring, open_environment
from rltrain.errors import RltrainError, RunError, UsageError
from rltrain.models.opponents import Opponent
from rltrain.models.saved_model import (
    ANY_ENVIRONMENT,
    SAME_ENVIRONMENT,
    SavedModel,
    open_model,
    open_models,
)
from rltrain.models.trust import modules_named_by, variables_named_by
from rltrain.networks.policy import ActingPolicy
from rltrain.outputs.checkpoint_lookup import behaviors_in
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.manifest import read_manifest, read_training_status
from rltrain.training.evaluation.episodes import EpisodeRunner
from rltrain.training.hardware import computing
from rltrain.workflows.config_layers import ConfigLayers

logger = logging.getLogger(__name__)

# The env_settings that are taken only from a run's folder, for a build that the user names.
UNITY_BUILD = ("env_args", "num_areas", "timeout_wait")


class PlayOptions(TypedDict, total=False):
    """How saved models play, in `evaluate` and `record`."""

    samples: bool | None  # None samples in Unity, as a game does, and nowhere else
    others: Sequence[str | Path]  # models of the behaviours that the scored model lacks
    imports: Collection[str]
    allow_variables: Collection[str]


class EvaluationSetup:
    """The models of an evaluation, all read before an environment is opened."""

    def __init__(self, model: Path, overrides: Mapping[str, Any], options: PlayOptions) -> None:
        self._overrides, self._samples = overrides, options.get("samples")
        self._consent = consent_of(
            overrides, options.get("imports", ()), options.get("allow_variables", ())
        )
        self.scored = open_models(model, *self._consent)
        given: dict[str, SavedModel] = {}
        for path in options.get("others", ()):
            models = open_models(Path(path), *self._consent)
            if models.keys() <= self.scored.keys():
                raise UsageError(
                    f"--with {path}: {model} plays that behavior itself. To have two models of "
                    "one behavior play each other, use --against."
                )
            given |= models
        self._others = _others_of(self.scored, given)

    def with_models_of(self, baseline: Path) -> "EvaluationSetup":
        """The same, with a baseline's models in place of the scored ones."""
        models = open_models(baseline, *self._consent)
        if len(models) == len(self.scored) == 1 and models.keys().isdisjoint(self._others):
            models = dict(zip(self.scored, models.values(), strict=True))
        if missing := sorted(self.scored.keys() - models.keys()):
            raise UsageError(f"--baseline {baseline} has no model of {missing[0]!r} to compare.")
        setup = copy.copy(self)
        setup.scored = {name: models[name] for name in self.scored}
        for model in setup.scored.values():
            model.require_consent()
        return setup

    def opponent(self, text: str) -> Opponent:
        return Opponent(text, *self._consent)

    def settings(self, episodes: int, parameters: Mapping[str, float] | None = None) -> RunSettings:
        """The settings of the model's task, with these values of environment parameters."""
        values = {f"environment_parameters.{name}": x for name, x in (parameters or {}).items()}
        kept = {path: value for path, value in self._overrides.items() if path not in values}
        return settings_for(next(iter(self.scored.values())), kept | values, episodes)

    def runner(
        self, environment: Environment, settings: RunSettings, seat: Environment | None = None
    ) -> tuple[EpisodeRunner, Mapping[str, str]]:
        """A runner for the environment, or for one `seat` of it, and a map of names.

        The map gives each scored behaviour's saved name, by the environment's name for it.
        """
        env, players = settings.env_settings, Players(self.scored, self._others, environment)
        samples = kind_of(env.env).is_program if self._samples is None else self._samples
        runner = EpisodeRunner(
            seat or environment,
            players.policy_for,
            env.max_episode_steps,
            env.seed if samples else None,
            unscored=players.unscored,
            cuts_off=False,
        )
        return runner, players.names


@contextmanager
def open_for_scoring(settings: RunSettings, *, rendering: bool = False) -> Iterator[Environment]:
    """Open the environment in which saved models are to play, with its parameters set."""
    opening = _open_rendering if rendering else open_environment
    with (
        chdir(Path.cwd()),  # to return here, since an environment may change the directory
        computing(settings.torch_settings),
        closing(opening(settings)) as environment,
    ):
        environment.set_parameters(last_lessons(settings))
        try:
            yield environment
        except EnvironmentClosed as error:
            raise RunError("The environment was closed before the episodes had ended.") from error


def last_lessons(settings: RunSettings) -> dict[str, Sampler]:
    parameters = settings.environment_parameters.items()
    return {name: each.curriculum[-1].value for name, each in parameters}


class Players:
    """Finds the model of each behaviour in an environment, as that appears.

    A score depends on how the other behaviours play, so none may go without a model.
    """

    def __init__(
        self,
        scored: Mapping[str, SavedModel],
        given: Mapping[str, SavedModel],  # for other behaviours, in place of those of the run
        environment: Environment,
    ) -> None:
        self._scored, self._environment = scored, environment
        self._others = _others_of(scored, given)
        self.names: dict[str, str] = {}  # of the scored models, by the environment's name for each
        self.unscored: set[str] = set()

    def policy_for(self, behavior: str) -> ActingPolicy:
        return self.model_for(behavior).policy(self._environment.specs[behavior])

    def model_for(self, behavior: str) -> SavedModel:
        scored, present = self._scored, self._environment.specs
        if behavior not in scored and behavior in self._others:
            self.unscored.add(behavior)
            logger.info("%s plays with %s.", behavior, self._others[behavior].path)
            return self._others[behavior]
        # With one model and one behaviour, their names may differ.
        name = next(iter(scored)) if len(scored) == len(present) == 1 else behavior
        if name in scored and name not in self.names.values():
            self.names[behavior] = name
            if name != behavior:
                logger.info("The model of %r plays the behavior %r.", name, behavior)
            return scored[name]
        if not self.names and scored.keys().isdisjoint(present):
            raise UsageError(
                f"The model is for {', '.join(map(repr, scored))}, but the environment has the "
                f"behaviors {', '.join(map(repr, present))}. Check --env."
            )
        lacking = next(iter(self.names)) if behavior in scored else behavior
        raise UsageError(
            f"The environment also has the behavior {lacking!r}, which has no model. A score "
            "depends on how that plays. Name the run's folder, or add --with and its model."
        )


def _others_of(
    scored: Mapping[str, SavedModel], given: Mapping[str, SavedModel]
) -> dict[str, SavedModel]:
    """The given models, and for a lone scored one those of its run's other behaviours."""
    first = next(iter(scored.values()))
    if len(scored) > 1 or not (run := first.run):
        return dict(given)
    names = set(behaviors_in(run, read_manifest(run))) - {*scored, *given, first.behavior}
    consent = first.imports, first.allow_variables
    return {name: open_model(run.path, name, *consent) for name in names} | dict(given)


def open_for_play(
    path: Path,
    overrides: Mapping[str, Any],
    imports: Collection[str] = (),
    allow_variables: Collection[str] = (),
) -> dict[str, SavedModel]:
    """The models that a path names."""
    return open_models(path, *consent_of(overrides, imports, allow_variables))


def consent_of(
    overrides: Mapping[str, Any], imports: Collection[str], allow_variables: Collection[str]
) -> tuple[set[str], set[str]]:
    """The modules and variables that models may use: these, and what --env or --set names."""
    typed = _typed(overrides)
    return {*imports, *modules_named_by(typed)}, {*allow_variables, *variables_named_by(typed)}


def _typed(overrides: Mapping[str, Any]) -> RunSettings:
    """What the overrides name by themselves. Their errors show once they lie over a task."""
    return ConfigLayers(None, overrides).preview()


def _task_of(model: SavedModel) -> dict[str, Any]:
    """A model's task, with what only its run knows."""
    if not (run := model.run):
        return dict(model.task)
    task = model.task
    if model.label and model.label.environment_parameters is None:
        # A label of version 1 lacks the lessons and the evaluation's settings.
        checkpoint = model.path.with_suffix(".pt")
        with suppress(UsageError):
            task = open_model(checkpoint if checkpoint.exists() else run.of(model.behavior)).task
    configured = _task_of_run(run)
    env = {**configured.get("env_settings", {}), **task.get("env_settings", {})}
    return {**configured, **task, "env_settings": env}


def _task_of_run(run: RunFolder) -> dict[str, Any]:
    """The settings that only the run's configuration.yaml holds, for evaluating its models."""
    try:
        settings = ConfigLayers(run.configuration).preview()
    except UsageError:
        return {}
    parameters, lessons = settings.environment_parameters, {}
    if any(len(each.curriculum) > 1 for each in parameters.values()):
        lessons = (read_manifest(run) or read_training_status(run)).lessons
    values = {
        name: each.curriculum[min(lessons.get(name, 0), len(each.curriculum) - 1)].value
        for name, each in parameters.items()
    }
    # Whether a window opens is the choice of whoever watches.
    engine = attrs.evolve(settings.engine_settings, no_graphics=False, no_graphics_monitor=False)
    env = {key: getattr(settings.env_settings, key) for key in UNITY_BUILD}
    return to_source(
        {"env_settings": env, "engine_settings": engine, "environment_parameters": values}
    )


def settings_for(model: SavedModel, overrides: Mapping[str, Any], episodes: int) -> RunSettings:
    """The settings with which a saved model plays: its own, as far as they are safe to follow."""
    task = _task_of(model)
    trained = task.get("env_settings", {})
    env = None if trained.get("env") is None else str(trained["env"])
    asked = _typed(overrides).env_settings.env
    if asked is None and env and kind_of(env).is_program:
        raise UsageError(
            "A saved model does not get to choose a program to start. Name the Unity build with "
            f"--env. It was trained in {env}."
        )
    kept = list(ANY_ENVIRONMENT)
    if not kind_of(env).is_program:
        kept += SAME_ENVIRONMENT if asked in (None, env) else ()
    elif model.run and kind_of(asked).is_program:
        kept += UNITY_BUILD
    env_settings = {key: trained[key] for key in kept if key in trained}
    source = {**task, "env_settings": env_settings, "default_settings": {}}
    allowed = model.allowed_variables(ConfigLayers(source, overrides).preview())
    settings = with_seeds(load_settings(source, overrides=overrides, allowed_variables=allowed))
    model.require_consent(modules_named_by(settings))
    return _for_scoring(settings, episodes)


def settings_without_model(overrides: Mapping[str, Any]) -> RunSettings:
    """The settings for one copy of the environment that the overrides name."""
    return _for_scoring(with_seeds(load_settings({"default_settings": {}}, overrides=overrides)), 1)


def _for_scoring(settings: RunSettings, episodes: int) -> RunSettings:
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
    except RltrainError as error:
        # An environment may refuse the mode in any way. A failure of its own shows without it too.
        open_environment(settings.with_env(num_envs=1, num_workers=0, cluster=None)).close()
        cause = error.__cause__ or error
        if "argument 'render_mode'" in str(cause):
            raise cannot_film(name, "takes no render_mode") from error
        said = "".join(traceback.format_exception_only(cause)).strip()
        raise cannot_film(name, f"fails when it is given a render_mode ({said})") from error
