"""`rltrain record`."""

from pathlib import Path
from typing import Any

import click

from rltrain.cli.flags import overrides_from
from rltrain.cli.options import (
    EPISODES,
    PATH,
    debug_option,
    environment_options,
    sample_option,
    set_option,
    take_play_options,
    with_option,
)
from rltrain.cli.output_file import force_option, refuse_existing
from rltrain.cli.torch_import import importing_torch
from rltrain.errors import UsageError


@click.command()
@click.argument("model", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The .demo file to write.")
@force_option
@click.option("--behavior", help="Which behavior to record, if several play.")
@environment_options
@click.option("--episodes", type=EPISODES, default=10, show_default=True)
@sample_option
@with_option
@set_option
@debug_option
def record(
    model: Path,
    output: Path,
    behavior: str | None,
    force: bool,
    episodes: int,
    seed: int,
    overrides: dict[str, Any],
    **flags: Any,
) -> None:
    """Record MODEL's play as a demonstration to imitate.

    MODEL is a run's folder, a .pt or an .onnx, of rltrain or of ML-Agents. It does not explore.
    """
    if output.suffix.lower() != ".demo":  # which also keeps it from replacing a checkpoint
        raise UsageError(f"-o {output}: the name must end in .demo.")
    refuse_existing(output, force)  # it may be someone's own play, which cannot be made again

    with importing_torch():
        from rltrain.workflows.record import record

    options = take_play_options(flags)
    overrides |= overrides_from(flags)
    record(
        model,
        output,
        behavior=behavior,
        episodes=episodes,
        seed=seed,
        overrides=overrides,
        **options,
    )
