"""`rltrain diagnose`."""

import json
import math
import textwrap
from pathlib import Path
from typing import Any

import click

from rltrain.cli.flags import overrides_from
from rltrain.cli.options import (
    PATH,
    TEXT_OR_PATH,
    base_port_option,
    debug_option,
    editor_port_option,
    no_graphics_option,
    set_option,
)
from rltrain.config.loading import load_settings
from rltrain.errors import UsageError


@click.command()
@click.argument("config", type=PATH, required=False)
@click.option(
    "--env",
    type=TEXT_OR_PATH,
    metavar="TEXT",
    help="gym:ID, pettingzoo:MODULE, builtin:NAME or a Unity build. Without it, the Unity Editor.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600, min_open=True),
    default=15,
    show_default=True,
    help="The longest time to play. A slow game needs more, to show rare problems.",
)
@click.option("--seed", metavar="N", help="For the environment and the actions.  [default: 0]")
@click.option("--json", "as_json", is_flag=True, help="Print each behavior's problems as JSON.")
@no_graphics_option
@base_port_option
@editor_port_option
@set_option
@debug_option
def diagnose(
    config: Path | None, seconds: float, as_json: bool, overrides: dict[str, Any], **flags: Any
) -> None:
    """Play at random, and say what is wrong with a game.

    With CONFIG, the environment is set up as that config has it, in its first lessons.
    """
    if math.isnan(seconds):
        raise UsageError("--seconds must be a number above 0.")
    overrides |= overrides_from(flags)
    settings = load_settings(config or {"default_settings": {}}, overrides=overrides)

    from rltrain.workflows.diagnose import diagnose

    diagnoses = diagnose(settings, seconds)
    if as_json:
        click.echo(json.dumps({name: each.problems for name, each in diagnoses.items()}, indent=2))
        return
    for name, (facts, problems) in diagnoses.items():
        verdicts = [f"Problem ({each['kind']}): {each['message']}" for each in problems]
        click.echo(name)
        for line in (*facts, *(verdicts or ["No problem found."])):
            click.echo(textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    "))
