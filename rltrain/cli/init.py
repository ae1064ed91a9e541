"""`rltrain init`."""

import logging
from pathlib import Path
from typing import Any, Literal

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
from rltrain.cli.output_file import force_option, refuse_existing, write_output
from rltrain.config.schema import is_our_schema, schema_text

logger = logging.getLogger(__name__)

SCHEMA_FILE = "rltrain.schema.json"

demo_option = click.option(
    "--demo",
    type=PATH,
    help="Recordings to learn from, as well as from the reward: a .demo file or a folder of them.",
)


@click.command()
@click.option(
    "--env",
    type=TEXT_OR_PATH,
    metavar="TEXT",
    help="gym:ID, pettingzoo:MODULE, builtin:NAME or a Unity build. Without it, the Unity Editor.",
)
@click.option(
    "--prefer",
    type=click.Choice(["steps", "time"]),
    help="Write the trainer that needs the fewest steps, or the one that computes least. "
    "Without it, the environment's measured speed decides.",
)
@click.option("--memory", is_flag=True, help="Give the agents memory of their episode.")
@demo_option
@no_graphics_option
@base_port_option
@editor_port_option
@click.option(
    "-o", "--output", type=PATH, default="config.yaml", show_default=True, help="The config."
)
@force_option
@set_option
@debug_option
def init(
    output: Path,
    force: bool,
    prefer: Literal["steps", "time"] | None,
    memory: bool,
    demo: Path | None,
    overrides: dict[str, Any],
    **flags: Any,
) -> None:
    """Try an environment out, and write a config that suits it.

    A schema for editors is written beside it. --set takes env_settings and engine_settings, as in
    env_settings.env_kwargs.size=8.
    """
    refuse_existing(output, force)  # before anyone is asked to press Play

    from rltrain.workflows.init import first_config

    text = first_config(overrides | overrides_from(flags), prefer, memory=memory, demo=demo)
    write_output(f"# yaml-language-server: $schema={SCHEMA_FILE}\n{text}", output, force)
    if not (schema := output.with_name(SCHEMA_FILE)).exists() or is_our_schema(schema):
        write_output(schema_text(), schema, force=True)
    logger.info("To train: rltrain run %s --run-id first", output)
