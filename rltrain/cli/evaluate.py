"""`rltrain eval`."""

import json
import logging
import math
from pathlib import Path
from typing import Any

import click

from rltrain.cli.eval_text import lines_of
from rltrain.cli.flags import overrides_from
from rltrain.cli.options import (
    EPISODES,
    PATH,
    TEXT_OR_PATH,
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

logger = logging.getLogger(__name__)

CHECK_FAILED = 3  # the exit status


def _read_values(
    _: click.Context, __: click.Parameter, assignments: tuple[str, ...]
) -> dict[str, list[float]]:
    values: dict[str, list[float]] = {}
    for assignment in assignments:
        name, _equals, listing = assignment.partition("=")
        try:
            numbers = [float(each) for each in listing.split(",")]
        except ValueError:
            numbers = []
        if not (name.strip() and numbers and all(map(math.isfinite, numbers))):
            raise UsageError(f"--over {assignment}: expected a name and numbers, as in level=1,2,3")
        values.setdefault(name.strip(), []).extend(numbers)
    return values


@click.command("eval")
@click.argument("model", type=PATH)
@environment_options
@click.option(
    "--episodes",
    type=EPISODES,
    help="How many to score in each row. By default 10, or 100 with --at-least or --baseline.",
)
@sample_option
@with_option
@click.option(
    "--against",
    type=TEXT_OR_PATH,
    metavar="OPPONENT",
    help="Play each side of a game of two teams against a model, `random`, or "
    "`python:module:name`, a function from an observation to an action.",
)
@click.option(
    "--measure",
    metavar="NAME",
    help="The score: `reward` (the default), a statistic that the game sends, or with --against "
    "`wins`.",
)
@click.option(
    "--at-least", type=float, metavar="X", help="Exit with status 3 if the score is below X."
)
@click.option(
    "--baseline",
    type=PATH,
    metavar="MODEL",
    help="Exit with status 3 if the score is below this model's by more than chance.",
)
@click.option(
    "--over",
    multiple=True,
    metavar="NAME=1,2,3",
    callback=_read_values,
    help="Play and check a row for each value of an environment parameter. May be repeated.",
)
@click.option("--video", type=PATH, help="Also save a video of the episodes, as .gif or .mp4.")
@force_option
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@set_option
@debug_option
def evaluate(
    model: Path,
    episodes: int | None,
    seed: int,
    against: str | None,
    measure: str | None,
    at_least: float | None,
    baseline: Path | None,
    over: dict[str, list[float]],
    video: Path | None,
    force: bool,
    as_json: bool,
    overrides: dict[str, Any],
    **flags: Any,
) -> None:
    """Score MODEL on whole episodes.

    MODEL is a run's folder, a .pt or an .onnx, of rltrain or of ML-Agents.
    """
    if video and not video.is_dir():
        refuse_existing(video, force)

    with importing_torch():
        from rltrain.workflows.evaluate import evaluate

    options = take_play_options(flags)
    reports = evaluate(
        model,
        episodes=episodes,
        seed=seed,
        overrides=overrides | overrides_from(flags),
        video=video,
        against=against,
        measure=measure,
        at_least=at_least,
        baseline=baseline,
        over=over,
        **options,
    )
    lines = (line for name, report in reports.items() for line in lines_of(name, report))
    click.echo(json.dumps(reports, indent=2) if as_json else "\n".join(lines))
    if failed := [name for name, report in reports.items() if not report.get("passed", True)]:
        logger.error("%s did not pass the checks.", " and ".join(failed))
        raise click.exceptions.Exit(CHECK_FAILED)
