"""`rltrain schema`."""

from pathlib import Path

import click

from rltrain.cli.options import debug_option
from rltrain.cli.output_file import force_option, output_option, write_output
from rltrain.config.schema import schema_text


@click.command()
@output_option
@force_option
@debug_option
def schema(output: Path | None, force: bool) -> None:
    """Print the JSON Schema of configs, for completion and errors in an editor."""
    write_output(schema_text(), output, force)
