"""`rltrain run`."""

import logging
import pickle
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rltrain.cli.flags import LearnCommand, overrides_from
from rltrain.cli.init import demo_option
from rltrain.cli.options import PATH, curriculum_option, debug_option, sampler_option, set_option
from rltrain.cli.torch_import import importing_torch
from rltrain.config.nodes import Node
from rltrain.config.settings import RunSettings
from rltrain.errors import UsageError
from rltrain.logs import show_logs

if TYPE_CHECKING:
    from rltrain.environments.interface import Environment
    from rltrain.outputs.stored_settings import LaunchInputs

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
@demo_option
@curriculum_option
@sampler_option
@set_option
@debug_option
def run(
    config: Path | None,
    seeds: list[int],
    jobs: int,
    demo: Path | None,
    curriculum: Path | None,
    sampler: Path | None,
    overrides: dict[str, Any],
    **flags: Any,
) -> None:
    """Train an agent, with or without a CONFIG.

    CONFIG may be of any ML-Agents release. Without it, the command tries the environment out, and
    trains with what `init` would write. A flag overrides --set, which overrides the config.
    --resume keeps the run's earlier flags and --set, and without CONFIG it uses the run's own
    settings.
    """
    overrides |= overrides_from(flags)
    if logger.isEnabledFor(logging.DEBUG):
        overrides["debug"] = Node(True, "--debug")

    from rltrain.workflows.chosen_config import chosen_config
    from rltrain.workflows.config_layers import ConfigLayers
    from rltrain.workflows.launch import prepare_launch
    from rltrain.workflows.several_seeds import run_seeds

    given = ConfigLayers(config, overrides, curriculum, sampler)
    if seeds:
        run_seeds(given, seeds, jobs, demo)
        return
    with ExitStack() as stack:
        try:
            layers, opened = stack.enter_context(chosen_config(given, demo))
        except KeyboardInterrupt:
            logger.info("Stopped before training began, so there is nothing to save.")
            return
        settings, launch = prepare_launch(
            layers.config, layers.overrides, curriculum, sampler, demo=demo
        )
        _train(settings, launch, opened)


@click.command("run-seed", hidden=True)
def run_seed() -> None:
    """Train one run of `run --seeds`, which sends its settings to standard input."""
    _train(*pickle.load(sys.stdin.buffer))


def _train(
    settings: RunSettings, launch: "LaunchInputs", opened: "Environment | None" = None
) -> None:
    show_logs(settings.debug)
    with importing_torch():
        from rltrain.workflows.train import train

    train(settings, launch=launch, opened=opened)
