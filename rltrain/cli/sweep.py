"""`rltrain sweep`."""

import json
import logging
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import attrs
import click

from rltrain.cli.flags import overrides_from
from rltrain.cli.options import PATH, debug_option, no_graphics_option, set_option
from rltrain.config.names import check_run_id
from rltrain.config.sweep import MOST_PARALLEL, load_sweep
from rltrain.errors import RunError, UsageError

logger = logging.getLogger(__name__)


@click.command()
@click.argument("file", metavar="SWEEP", type=PATH)
@click.option("--env", help="The environment, in place of the base's.")
@no_graphics_option
@set_option
@click.option("--parallel", type=click.IntRange(1, MOST_PARALLEL), help="Runs at a time.")
@click.option("--cluster", metavar="ADDRESS", help="Train on this Ray cluster.")
@click.option("--run-id", help="The sweep's folder.  [default: sweeps/ and the file's name]")
@click.option("--results-dir", type=PATH, help="The folder that holds it.  [default: results]")
@click.option("--force", is_flag=True, help="Move that folder's sweep aside, and start anew.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
@debug_option
def sweep(
    file: Path,
    overrides: dict[str, Any],
    parallel: int | None,
    cluster: str | None,
    run_id: str | None,
    results_dir: Path | None,
    force: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Search settings, and write the best as a config.

    The file SWEEP says what to search. The same command goes on with a sweep that was interrupted.
    """
    if find_spec("optuna") is None:
        raise UsageError('Sweeps need Optuna. Run: pip install "rltrain[sweep]"')
    plan = load_sweep(file, overrides | overrides_from(flags))
    if parallel:
        plan = attrs.evolve(plan, settings=attrs.evolve(plan.settings, parallel=parallel))
    results_dir = results_dir or Path(plan.base.checkpoint_settings.results_dir)
    run_id = run_id or f"sweeps/{file.stem}"
    if reason := check_run_id(run_id):
        raise UsageError(f"--run-id: {reason}")

    from rltrain.workflows.sweep.ranking import format_results
    from rltrain.workflows.sweep.search import run_sweep  # imports Optuna
    from rltrain.workflows.sweep.state import SweepFolder

    folder = SweepFolder(results_dir, run_id)
    results = run_sweep(plan, folder, force=force, cluster=cluster)
    click.echo(json.dumps(results, indent=2) if as_json else format_results(results))
    if not results["finished"]:
        logger.info("The sweep was interrupted. The same command goes on with it.")
    elif not results["best"]:
        raise RunError(f"No settings trained on every seed. The errors are in {folder.results}.")
    elif number := results["best"]["trial"]:
        logger.info("Trial %d is the best. Its config is %s.", number, folder.best)
    else:
        logger.info("No trial beat the base on fresh seeds, so %s is the base.", folder.best)
