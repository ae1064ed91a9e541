"""Printing a command's result, or writing it to the file that `-o` names."""

import logging
from pathlib import Path

import click

from rltrain.cli.options import PATH
from rltrain.errors import UsageError
from rltrain.outputs.files import long_path

logger = logging.getLogger(__name__)

output_option = click.option(
    "-o", "--output", type=PATH, help="Write to this file, not to standard output."
)
force_option = click.option("--force", is_flag=True, help="Overwrite the output file.")


def already_there(path: Path) -> UsageError:
    return UsageError(f"{path} exists. Choose another name, or add --force.")


def refuse_existing(path: Path, force: bool) -> None:
    """Call this before the work whose result would replace the file."""
    if not force and long_path(path, room=0).exists():
        raise already_there(path)


def write_output(text: str, output: Path | None, force: bool) -> None:
    if output is None:
        click.echo(text, nl=False)
        return
    try:
        with long_path(output, room=0).open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError as error:
        raise already_there(output) from error
    except OSError as error:
        raise UsageError(f"{output}: cannot be written: {error.strerror}") from error
    logger.info("Wrote %s.", output)
