"""`rltrain check`."""

import json
from pathlib import Path
from typing import Any

import click

from rltrain.cli.options import PATH, curriculum_option, debug_option, sampler_option, set_option
from rltrain.config.loading import dump_yaml, load_settings, to_plain
from rltrain.errors import UsageError


@click.command()
@click.argument("config", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of YAML.")
@curriculum_option
@sampler_option
@set_option
@debug_option
def check(config: Path, as_json: bool, **layers: Any) -> None:
    """Validate CONFIG, and print its settings in full."""
    try:
        settings = load_settings(config, **layers)
    except UsageError:
        from rltrain.outputs.stored_settings import refuse_newer_config

        refuse_newer_config(config)
        raise
    click.echo(json.dumps(to_plain(settings), indent=2) if as_json else dump_yaml(settings).strip())
