"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from rltrain.config.findings import Findings
from rltrain.config.nodes import Node
from rltrain.config.yaml_text import parse
from rltrain.errors import UsageError
from rltrain.logs import show_logs

Command = TypeVar("Command", bound=Callable[..., None])

PATH = click.Path(path_type=Path)
EPISODES = click.IntRange(1, 10**6)
TEXT_OR_PATH = click.Path(readable=False)  # stays text, which a shell completes as a path


def _read_assignments(
    _: click.Context, __: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, Node]:
    overrides: dict[str, Node] = {}
    findings = Findings()
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"--set {assignment}: expected PATH=VALUE, as in env_settings.seed=1")
        path = path.strip()
        overrides.pop(path, None)  # they apply in order, so a repeated path moves to the end
        overrides[path] = parse(text, Node(None, "--set", path=path), findings)
    findings.log_remarks()
    findings.raise_errors()
    return overrides


curriculum_option = click.option(
    "--curriculum", type=PATH, help="An old curriculum: a YAML file, or a folder of JSON files."
)
sampler_option = click.option("--sampler", type=PATH, help="An old sampler file.")
set_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="PATH=VALUE",
    callback=_read_assignments,
    help="Change any setting, as in behaviors.Walker.max_steps=1e6. May be repeated.",
)
debug_option = click.option(
    "--debug",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=lambda _, __, debug: show_logs(debug),
    help="Log in detail, and show tracebacks.",
)
import_option = click.option(
    "--import",
    "imports",
    multiple=True,
    metavar="MODULE",
    help="A module that the model needs (environment, wrappers or networks), which you trust. "
    "May be repeated.",
)
allow_variable_option = click.option(
    "--allow-variable",
    "allow_variables",
    multiple=True,
    metavar="NAME",
    help="An environment variable that someone else's model may read. May be repeated.",
)
sample_option = click.option(
    "--sample/--deterministic",
    "samples",
    default=None,
    help="Sample actions, or take the best ones. By default a model samples in Unity, as it will "
    "in the game, and takes its best actions elsewhere.",
)
with_option = click.option(
    "--with",
    "others",
    type=PATH,
    multiple=True,
    metavar="MODEL",
    help="A model for the environment's other behaviors. By default they play with those of "
    "MODEL's run. May be repeated.",
)
base_port_option = click.option(
    "--base-port", metavar="N", help="The first port to try for a Unity build."
)
editor_port_option = click.option(
    "--editor-port", metavar="N", help="The Editor Port in Unity's Project Settings, if not 5004."
)
no_graphics_option = click.option(
    "--no-graphics", is_flag=True, help="Run a Unity build without rendering."
)


def take_play_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Take the options that say how saved models play out of a command's flags."""
    return {key: flags.pop(key) for key in ("samples", "others", "imports", "allow_variables")}


def environment_options(command: Command) -> Command:
    options = [
        click.option(
            "--env",
            type=TEXT_OR_PATH,
            metavar="TEXT",
            help="The environment. Unless said otherwise above, the default is the Python one "
            "that the model was trained in, or else the Unity Editor.",
        ),
        click.option(
            "--seed",
            type=click.IntRange(0, 2**31 - 1),
            default=0,
            show_default=True,
            help="The seed of the environment, and of sampled actions.",
        ),
        no_graphics_option,
        base_port_option,
        editor_port_option,
        import_option,
        allow_variable_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command
