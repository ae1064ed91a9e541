"""`rltrain run`."""

import logging
from pathlib import Path
from typing import Any

import click

from rltrain.cli.flags import SPELT_OUT, LearnCommand, overrides_from
from rltrain.cli.importing import importing_torch
from rltrain.cli.options import PATH, curriculum_option, debug_option, sampler_option, set_option
from rltrain.config.loading import load_settings
from rltrain.errors import UsageError
from rltrain.logs import show_logs

logger = logging.getLogger(__name__)


def _read_seeds(_: click.Context, __: click.Parameter, text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")] if text else []
    if not all(word.isdecimal() and len(word) < 11 and int(word) < 2**31 for word in words):
        raise UsageError(f"--seeds {text}: expected whole numbers below 2^31, as in 1,2,3")
    return list(dict.fromkeys(map(int, words)))


@click.command(cls=LearnCommand)
@click.argument("config", type=PATH, required=False)
@click.option(
    "--seeds",
    default="",
    metavar="N,N",
    callback=_read_seeds,
    help="Train once with each of these seeds, under RUN_ID-SEED.",
)
@click.option("--jobs", type=click.IntRange(min=1), default=1, help="Seeds that train at once.")
@curriculum_option
@sampler_option
@set_option
@debug_option
def run(
    config: Path | None,
    seeds: list[int],
    jobs: int,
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

    if seeds:
        from rltrain.workflows.several_seeds import run_seeds

        run_seeds(click.get_current_context().meta[SPELT_OUT], settings, seeds, jobs)
        return
    with importing_torch():
        from rltrain.workflows.train import train

    train(settings)
