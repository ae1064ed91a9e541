"""`rltrain match`."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import click

from rltrain.cli.flags import overrides_from
from rltrain.cli.options import TEXT_OR_PATH, debug_option, environment_options, set_option
from rltrain.cli.torch_import import importing_torch


@click.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=TEXT_OR_PATH)
@environment_options
@click.option(
    "--games",
    type=click.IntRange(1, 10**6),
    default=100,
    show_default=True,
    help="The fewest games for each pair of models.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@set_option
@debug_option
def match(
    models: tuple[str, ...],
    games: int,
    seed: int,
    imports: tuple[str, ...],
    as_json: bool,
    overrides: dict[str, Any],
    allow_variables: tuple[str, ...] = (),
    **flags: Any,
) -> None:
    """Rate models by having them play a game of two teams.

    Each MODEL is a run's folder, a .pt or an .onnx, of rltrain or of ML-Agents. It may also be
    `random`, or `python:module:name`, a function from an observation to an action. A lone run's
    checkpoints play each other.
    """
    with importing_torch():
        from rltrain.workflows.match import match

    overrides |= overrides_from(flags)
    results = match(
        models,
        games=games,
        seed=seed,
        overrides=overrides,
        imports=imports,
        allow_variables=allow_variables,
    )
    click.echo(json.dumps(results, indent=2) if as_json else "\n".join(_lines(results)))


def _lines(results: Mapping[str, Any]) -> Iterator[str]:
    for game in results["games"]:
        yield "{first} against {second}: won {wins}, drew {draws}, lost {losses}".format(**game)
    yield "\nRatings, with 95% intervals:"
    for name, rating in results["ratings"].items():
        yield f"{rating:6.0f} +/- {results['margins'][name]:<4.0f} {name}"
    if results["within_chance"]:
        yield "\nThese differences are within chance. More --games may tell the models apart."
    for first, second in results["within_chance"]:
        yield f"  {first} and {second}"
