"""A first config for an environment, from a short spell of random play."""

import logging
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, closing
from pathlib import Path
from typing import Any

import yaml

from rltrain.config.loading import load_settings, to_plain, with_seeds
from rltrain.config.names import check_folder_name
from rltrain.config.settings import RunSettings
from rltrain.config.yaml_text import format_yaml
from rltrain.environments.interface import Environment
from rltrain.environments.manager import open_environment
from rltrain.environments.survey import Survey, survey
from rltrain.errors import RunError, UsageError
from rltrain.models.trust import variables_named_by
from rltrain.specs import MOST_ACTIONS, MOST_OBSERVED
from rltrain.workflows.demo_flag import recorded_behavior, require_fit, require_recordings
from rltrain.workflows.diagnose import trial_logs, warn_of_problems
from rltrain.workflows.init_choices import (
    Line,
    Preference,
    choose_behavior,
    choose_copies,
    choose_reading,
)
from rltrain.workflows.init_goals import suits_hindsight
from rltrain.workflows.init_rivals import add_self_play, has_rivals

logger = logging.getLogger(__name__)

CARRIED = ("env_settings", "engine_settings")  # from the command line into the config


def first_config(
    overrides: Mapping[str, Any],
    prefer: Preference | None = None,
    *,
    memory: bool = False,
    demo: Path | None = None,
) -> str:
    """Play the environment at random, and return a config for it, as YAML with comments."""
    if others := [path for path in overrides if path.partition(".")[0] not in CARRIED]:
        raise UsageError(f"init takes only {' and '.join(CARRIED)}. Put {others[0]} in the file.")
    settings = _load(overrides)
    chosen, surveys = choose_config(settings, overrides, prefer, memory=memory, demo=demo)
    if demo:
        require_fit(demo, {name: found.spec for name, found in surveys.items()})
    for name in sorted(variables_named_by(settings)):
        logger.info("The config reads the environment variable %s. Set it before you train.", name)
    config = {block: _given(settings, block) | chosen.get(block, {}) for block in CARRIED}
    config["behaviors"] = chosen["behaviors"]
    heading = ["# A place to start. `rltrain check` prints every setting, with the defaults."]
    episodes_end = all(each.returns or each.spec.time_limit for each in surveys.values())
    if not (settings.env_settings.max_episode_steps or episodes_end):
        # The trial is short, so it cannot tell long episodes from endless ones.
        heading.append(
            "# No episode ended in the trial. If none can, set env_settings.max_episode_steps."
        )
    return "\n".join([*heading, *_lines({k: v for k, v in config.items() if v}), ""])


def choose_config(
    settings: RunSettings,
    overrides: Mapping[str, Any],
    prefer: Preference | None,
    *,
    memory: bool = False,
    demo: Path | None = None,
    opened: Environment | None = None,
) -> tuple[dict[str, Any], dict[str, Survey]]:
    """The `env_settings` and `behaviors` that suit an environment, and what they follow from.

    `settings` hold only the `overrides`. An environment that is `opened` already is played as it
    is, and stays open.
    """
    if demo:
        require_recordings(demo)
    # `--set` may insist on a default, which a config leaves out.
    given = {path.removeprefix("env_settings.") for path in overrides}
    given |= _given(settings, "env_settings").keys()
    with trial_logs() as logs:
        surveys = _try_out(settings, opened, logs)
        if env_settings := {} if opened else choose_reading(surveys, given):
            changes = {f"env_settings.{key}": line.value for key, line in env_settings.items()}
            logger.info("Trying it again, with %s.", ", ".join(changes))
            surveys = _try_out(_load({**overrides, **changes}), None, logs)
        warn_of_problems(surveys, settings.env_settings, logs)
    env, copies = settings.env_settings.env, settings.env_settings.num_envs
    if not opened and "num_envs" not in given and (line := choose_copies(env, surveys, prefer)):
        env_settings["num_envs"], copies = line, line.value
    recorded, are_rivals = demo and recorded_behavior(demo, surveys), has_rivals(surveys.values())
    behaviors = {
        name: choose_behavior(
            *(env, found, copies, prefer),
            memory=memory,
            has_rivals=are_rivals,
            hindsight=suits_hindsight(found, settings.env_settings),
            demo=demo if name == recorded else None,
        )
        for name, found in surveys.items()
    }
    if are_rivals:
        for name, found in surveys.items():
            add_self_play(behaviors[name], found, copies)
    return {"env_settings": env_settings, "behaviors": behaviors}, surveys


def _load(overrides: Mapping[str, Any]) -> RunSettings:
    return load_settings({"default_settings": {}}, overrides=overrides)


def _try_out(settings: RunSettings, opened: Environment | None, logs: Path) -> dict[str, Survey]:
    seed = max(0, settings.env_settings.seed)
    one_copy = with_seeds(settings.with_env(num_envs=1, num_workers=0, seed=seed))
    parameters = one_copy.environment_parameters
    with ExitStack() as stack:
        # An environment may change the working directory, from which the config's path counts.
        stack.enter_context(chdir(Path.cwd()))
        environment = opened or stack.enter_context(
            closing(open_environment(one_copy, log_folder=logs))
        )
        environment.set_parameters({name: x.curriculum[0].value for name, x in parameters.items()})
        surveys = survey(environment)
        _check_behaviors(surveys)
    return surveys


def _check_behaviors(surveys: Mapping[str, Survey]) -> None:
    if not surveys:
        raise RunError("The environment was closed before any agent had asked for a decision.")
    for name, found in surveys.items():
        if reason := check_folder_name(name):
            raise UsageError(f"The behavior name {reason}. Rename the behavior.")
        if twins := [each for each in surveys if each != name and each.lower() == name.lower()]:
            raise UsageError(
                f"The behaviors {name!r} and {twins[0]!r} would share a folder on Windows and "
                "macOS. Rename one of them."
            )
        spec = found.spec
        if not (spec.actions.is_possible and all(each.is_possible for each in spec.observations)):
            raise UsageError(
                f"{name} has {spec}, but rltrain trains with at most {MOST_ACTIONS:,} actions and "
                f"choices, and {MOST_OBSERVED:,} numbers in a sensor. Make its spaces smaller."
            )
        logger.info(
            "%s has %s. In %d random steps, %d episodes ended.",
            *(name, spec, len(found.rewards), len(found.returns)),
        )


def _given(settings: RunSettings, block: str) -> dict[str, Any]:
    usual, given = (to_plain(getattr(each, block)) for each in (RunSettings(), settings))
    return {key: value for key, value in given.items() if value != usual[key]}


def _lines(block: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for key, entry in block.items():
        value, comment = entry if isinstance(entry, Line) else (entry, "")
        # A small block with a comment of its own fits on that comment's line.
        nested = isinstance(value, dict) and bool(value)
        if nested and comment:
            nested = not all(isinstance(each, int | float) for each in value.values())
        line = f"{indent}{_inline(key)}:" + ("" if nested else f" {_inline(value)}")
        yield f"{line}  # {comment}" if comment else line
        if nested:
            yield from _lines(value, indent + "  ")


def _inline(value: Any) -> str:
    """On one line. Text that any version of YAML might take for something else is quoted."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_inline(k)}: {_inline(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    plain = format_yaml(value).partition("\n")[0]
    if isinstance(value, str) and not (
        plain == value and re.fullmatch(r"[A-Za-z][\w:./-]*", value)
    ):
        return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf).strip()
    return plain
