"""`rltrain run`."""

import logging
from pathlib import Path
from typing import Any

import click

from rltrain.cli.flags import LearnCommand, overrides_from
from rltrain.cli.importing import importing_torch
from rltrain.cli.options import PATH, curriculum_option, debug_option, sampler_option, set_option
from rltrain.config.loading import load_settings
from rltrain.logs import show_logs

logger = logging.getLogger(__name__)


@click.command(cls=LearnCommand)
@click.argument("config", type=PATH, required=False)
@curriculum_option
@sampler_option
@set_option
@debug_option
def run(
    config: Path | None,
    curriculum: Path | None,
    sampler: Path | None,
    overrides: dict[str, Any],
    **flags: Any,
) -> None:
    """Train as CONFIG says. It may be a config of any ML-Agents release.

    A flag overrides --set, which overrides the file.
    """
    overrides |= overrides_from(flags)
    if logger.isEnabledFor(logging.DEBUG):
        overrides["debug"] = True
    settings = load_settings(config, overrides=overrides, curriculum=curriculum, sampler=sampler)
    show_logs(settings.debug)

    with importing_torch():
        from rltrain.workflows.train import train

    train(settings)
