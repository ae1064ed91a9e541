"""Playing a run's newest policy at real speed, for a person to see."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, chdir, closing, suppress
from pathlib import Path
from threading import Event
from typing import Any

from attrs import evolve

from rltrain.config.environment_kinds import kind_of
from rltrain.config.settings import RunSettings
from rltrain.environments.interface import EnvironmentClosed
from rltrain.environments.unity.connection import PortsTaken
from rltrain.environments.window import Window
from rltrain.errors import UsageError
from rltrain.models.newest import SECONDS_BETWEEN_LOOKS, NewestModels
from rltrain.models.saved_model import SavedModel, open_models
from rltrain.outputs.files import long_path
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.manifest import run_of
from rltrain.processes.interrupts import stop_requests
from rltrain.training.evaluation.live_play import LivePlay
from rltrain.training.hardware import computing
from rltrain.workflows.eval_setup import Players, consent_of, last_lessons, settings_for

logger = logging.getLogger(__name__)

FOR_A_PERSON = {
    "engine_settings.width": 1280,
    "engine_settings.height": 720,
    "engine_settings.time_scale": 1,
    "engine_settings.target_frame_rate": 60,
    "engine_settings.capture_frame_rate": 0,
    "env_settings.num_areas": 1,
    "torch_settings.threads": 1,  # the other cores are the run's
}
SECONDS_BETWEEN_SCORES = 10


def watch(
    path: Path,
    *,
    overrides: Mapping[str, Any],
    in_editor: bool = False,
    samples: bool | None = None,  # None samples in Unity, as a game does, and nowhere else
    others: Sequence[Path] = (),  # models of the behaviours that `path` lacks
    imports: Collection[str] = (),
    allow_variables: Collection[str] = (),
) -> None:
    """Play until the window is closed or the user interrupts. A run's folder is followed."""
    if not long_path(path).exists():
        raise UsageError(
            f"{path} does not exist. Name a run's folder once the run has started, or a model."
        )
    consent = consent_of(overrides, imports, allow_variables)
    given: dict[str, SavedModel] = {}
    for each in others:
        given |= open_models(each, *consent)
    with ExitStack() as stack:
        stop = stack.enter_context(stop_requests())
        stack.enter_context(chdir(Path.cwd()))  # an environment may change the directory
        newest = None
        if long_path(path).is_dir() and (run := run_of(path)):
            newest = stack.enter_context(closing(NewestModels(run, *consent)))
            _await_checkpoint(newest, run, stop)
        models = newest.models if newest else open_models(path, *consent)
        if stop.is_set():
            return

        def present_settings() -> RunSettings:
            return _settings(next(iter(models.values())), overrides, in_editor)

        settings = present_settings()
        stack.enter_context(computing(settings.torch_settings))
        window = stack.enter_context(closing(_open_window(settings)))
        env = settings.env_settings
        if samples is None:
            samples = kind_of(env.env).is_program
        players = Players(models, given, window.environment)
        play = LivePlay(window.environment, players.model_for, env.seed if samples else None)
        window.environment.set_parameters(last_lessons(settings))
        window.environment.reset()
        logger.info("To stop watching, close the window or press Ctrl-C.")
        scored_at, lesson = time.monotonic(), _lesson(models)
        with suppress(EnvironmentClosed):
            while not stop.is_set():
                play.step()
                window.show_step()
                if newest and newest.refresh():
                    play.renew({behavior: models[name] for behavior, name in players.names.items()})
                    if _lesson(models) != lesson:
                        lesson = _lesson(models)
                        window.environment.set_parameters(last_lessons(present_settings()))
                if time.monotonic() >= scored_at + SECONDS_BETWEEN_SCORES:
                    scored_at = time.monotonic()
                    play.log_scores()
        play.log_scores()


def _await_checkpoint(newest: NewestModels, run: RunFolder, stop: Event) -> None:
    if not newest.refresh():
        logger.info("Waiting for the first checkpoint of %s.", run)
    while not (newest.models or stop.wait(SECONDS_BETWEEN_LOOKS)):
        newest.refresh()


def _open_window(settings: RunSettings) -> Window:
    try:
        return Window(settings)
    except PortsTaken as error:
        if settings.env_settings.env:
            raise
        raise UsageError(
            "The Unity Editor's port is in use, as it is while a run trains there. Watch the "
            "Editor's Game view, or make a build and name it with --env. For a second Editor, "
            "give its port as --editor-port."
        ) from error


def _lesson(models: Mapping[str, SavedModel]) -> object:
    return next(iter(models.values())).task.get("environment_parameters")


def _settings(model: SavedModel, overrides: Mapping[str, Any], in_editor: bool) -> RunSettings:
    """The settings of the model's task, with a build's window and clock set for a person."""
    if in_editor:
        env_settings = {**model.task.get("env_settings", {}), "env": None}
        model = evolve(model, task={**model.task, "env_settings": env_settings})
    elif build := model.own_build():
        overrides = {"env_settings.env": build, **overrides}
    settings = settings_for(model, {**FOR_A_PERSON, **overrides}, 1)
    if "env_settings.env_args" in overrides or not settings.env_settings.env_args:
        return settings
    return settings.with_env(env_args=_arguments_for_a_window(settings.env_settings.env_args))


def _arguments_for_a_window(arguments: Sequence[str]) -> tuple[str, ...]:
    """A build's arguments, without those that hide its window or overwrite the run's log."""
    flags = [each.lower() for each in arguments]
    return tuple(
        each
        for each, flag, before in zip(arguments, flags, ["", *flags], strict=False)
        if flag not in ("-batchmode", "-nographics", "-logfile") and before != "-logfile"
    )
