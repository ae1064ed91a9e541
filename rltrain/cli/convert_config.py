"""`rltrain convert-config`."""

from pathlib import Path

import click

from rltrain.cli.options import PATH, curriculum_option, debug_option, sampler_option
from rltrain.cli.output_file import force_option, output_option, write_output
from rltrain.config import loading


@click.command("convert-config")
@click.argument("old", type=PATH)
@curriculum_option
@sampler_option
@output_option
@force_option
@debug_option
def convert_config(
    old: Path, curriculum: Path | None, sampler: Path | None, output: Path | None, force: bool
) -> None:
    """Rewrite the config OLD in today's format.

    What is changed or dropped is reported on standard error. Comments are not carried over.
    """
    write_output(loading.convert_config(old, curriculum=curriculum, sampler=sampler), output, force)
