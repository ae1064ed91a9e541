"""A first config for an environment, from a short spell of random play."""

import logging
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import chdir, closing
from pathlib import Path
from typing import Any

import yaml

from rltrain.config.loading import load_settings, to_plain
from rltrain.config.names import check_folder_name
from rltrain.config.settings import RunSettings
from rltrain.config.yaml_text import format_yaml
from rltrain.environments.manager import open_environment
from rltrain.environments.survey import Survey, survey
from rltrain.errors import RunError, UsageError
from rltrain.models.trust import variables_named_by
from rltrain.specs import MOST_ACTIONS, MOST_OBSERVED
from rltrain.workflows.init_choices import (
    Line,
    Preference,
    choose_behavior,
    choose_copies,
    choose_reading,
)

logger = logging.getLogger(__name__)

CARRIED = ("env_settings", "engine_settings")  # from the command line into the config


def first_config(
    overrides: Mapping[str, Any], prefer: Preference | None = None, *, memory: bool = False
) -> str:
    """Play the environment at random, and return a config for it, as YAML with comments."""
    if others := [path for path in overrides if path.partition(".")[0] not in CARRIED]:
        raise UsageError(f"init takes only {' and '.join(CARRIED)}. Put {others[0]} in the file.")
    settings = load_settings({"default_settings": {}}, overrides=overrides)
    surveys = _try_out(settings)
    for name in sorted(variables_named_by(settings)):
        logger.info("The config reads the environment variable %s. Set it before you train.", name)
    config: dict[str, Any] = {block: _given(settings, block) for block in CARRIED}
    # `--set` may insist on a default, which the config leaves out.
    named = dict.fromkeys(path.removeprefix("env_settings.") for path in overrides)
    if reading := choose_reading(surveys, named | config["env_settings"]):
        config["env_settings"] |= reading
        changes = {f"env_settings.{key}": line.value for key, line in reading.items()}
        logger.info("Trying it again, with %s.", ", ".join(changes))
        settings = load_settings({"default_settings": {}}, overrides={**overrides, **changes})
        surveys = _try_out(settings)
    env = settings.env_settings.env
    if line := choose_copies(env, surveys, prefer):
        config["env_settings"].setdefault("num_envs", line)
    copies = config["env_settings"].get("num_envs", 1)
    copies = copies.value if isinstance(copies, Line) else copies
    config["behaviors"] = {
        name: choose_behavior(env, each, copies, prefer, memory=memory)
        for name, each in surveys.items()
    }
    heading = ["# A place to start. `rltrain check` prints every setting, with the defaults."]
    episodes_end = all(each.returns or each.spec.time_limit for each in surveys.values())
    if not (settings.env_settings.max_episode_steps or episodes_end):
        # The trial is short, so it cannot tell long episodes from endless ones.
        heading.append(
            "# No episode ended in the trial. If none can, set env_settings.max_episode_steps."
        )
    return "\n".join([*heading, *_lines({k: v for k, v in config.items() if v}), ""])


def _try_out(settings: RunSettings) -> dict[str, Survey]:
    one_copy = settings.with_env(num_envs=1, num_workers=0, seed=max(0, settings.env_settings.seed))
    # An environment may change the working directory, from which the config's path counts.
    with chdir(Path.cwd()), closing(open_environment(one_copy)) as environment:
        surveys = survey(environment)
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
    return surveys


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
