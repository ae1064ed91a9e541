"""`rltrain inspect`."""

import json
from pathlib import Path

import click

from rltrain.cli.options import PATH, debug_option
from rltrain.cli.torch_import import importing_torch
from rltrain.config.yaml_text import format_yaml


@click.command()
@click.argument("file", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of YAML.")
@debug_option
def inspect(file: Path, as_json: bool) -> None:
    """Describe FILE: a .demo, a .pt or an .onnx.

    It may be of rltrain or of ML-Agents.
    """
    with importing_torch():
        from rltrain.workflows.inspect import describe

        description = describe(file)
    if as_json:
        click.echo(json.dumps(description, indent=2))
    else:
        click.echo(format_yaml(description), nl=False)
