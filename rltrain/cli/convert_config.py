"""`rltrain convert-config`."""

import logging
from pathlib import Path

import click

from rltrain.cli.options import PATH, curriculum_option, debug_option, sampler_option
from rltrain.config import loading
from rltrain.errors import UsageError

logger = logging.getLogger(__name__)


@click.command("convert-config")
@click.argument("old", type=PATH)
@curriculum_option
@sampler_option
@click.option("-o", "--output", type=PATH, help="Write to this file, not to standard output.")
@click.option("--force", is_flag=True, help="Overwrite that file if it exists.")
@debug_option
def convert_config(
    old: Path, curriculum: Path | None, sampler: Path | None, output: Path | None, force: bool
) -> None:
    """Rewrite the config OLD in today's format.

    What is changed or dropped is told on standard error. Comments are not carried over.
    """
    text = loading.convert_config(old, curriculum=curriculum, sampler=sampler)
    if output is None:
        click.echo(text, nl=False)
        return
    try:
        with output.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError as error:
        raise UsageError(f"{output} exists. Choose another name, or add --force.") from error
    except OSError as error:
        raise UsageError(f"{output}: cannot be written: {error.strerror}") from error
    logger.info("Wrote %s.", output)
