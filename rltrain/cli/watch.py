"""`rltrain watch`."""

from pathlib import Path
from typing import Any

import click

from rltrain.cli.flags import overrides_from
from rltrain.cli.options import (
    PATH,
    debug_option,
    environment_options,
    sample_option,
    set_option,
    with_option,
)
from rltrain.cli.torch_import import importing_torch
from rltrain.errors import UsageError


@click.command()
@click.argument("run", type=PATH)
@click.option(
    "--editor", is_flag=True, help="Play in the Unity Editor, although the run trains in a build."
)
@environment_options
@sample_option
@with_option
@set_option
@debug_option
def watch(
    run: Path,
    editor: bool,
    seed: int,
    imports: tuple[str, ...],
    samples: bool | None,
    others: tuple[Path, ...],
    overrides: dict[str, Any],
    allow_variables: tuple[str, ...],
    **flags: Any,
) -> None:
    """Show RUN's newest policy while it trains on.

    RUN is a run's folder. It plays at real speed and, without --env, where that run trains. A .pt
    or an .onnx plays as it is. Close the window, or press Ctrl-C, to stop watching.
    """
    if editor and flags["env"]:
        raise UsageError("--editor and --env each say where to play. Give one of them.")

    with importing_torch():
        from rltrain.workflows.watch import watch

    watch(
        run,
        overrides={"env_settings.seed": seed} | overrides | overrides_from(flags),
        in_editor=editor,
        samples=samples,
        others=others,
        imports=imports,
        allow_variables=allow_variables,
    )
