"""`rltrain export`."""

import math
import re
from pathlib import Path

import click

from rltrain.cli.options import PATH, allow_variable_option, debug_option, import_option
from rltrain.cli.output_file import force_option
from rltrain.cli.torch_import import importing_torch
from rltrain.errors import UsageError

LONGEST_SIDE = 2048  # of an image or an entity list
MOST_VALUES = 2**22  # in one observation


def _read_shapes(
    _: click.Context, __: click.Parameter, texts: tuple[str, ...]
) -> dict[int, tuple[int, ...]]:
    shapes = {}
    for text in texts:
        if not (found := re.fullmatch(r"(\d{1,9})=(\d{1,9}(x\d{1,9}){0,2})", text)):
            raise UsageError(f"--shape {text}: expected NUMBER=SHAPE, as in 0=3x84x84 or 1=8")
        shapes[int(found[1])] = shape = tuple(map(int, found[2].split("x")))
        sides_fit = len(shape) == 1 or all(0 < side <= LONGEST_SIDE for side in shape)
        if not sides_fit or math.prod(shape) > MOST_VALUES:
            raise UsageError(
                f"--shape {text}: an image's or a list's sides must be from 1 to {LONGEST_SIDE}, "
                f"and a sensor can have at most {MOST_VALUES:,} values."
            )
    return shapes


@click.command()
@click.argument("model", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The .onnx file to write.")
@force_option
@click.option("--behavior", help="Which behavior, if the run has several.")
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NUMBER=SHAPE",
    callback=_read_shapes,
    help="A sensor's shape, where a checkpoint of ML-Agents lacks it: 0=3x84x84. May be repeated.",
)
@click.option(
    "--goal",
    "goals",
    multiple=True,
    metavar="NUMBER",
    type=click.IntRange(min=0),
    help="A sensor that is a goal, in a checkpoint of ML-Agents. May be repeated.",
)
@click.option(
    "--unity-package",
    type=click.Choice(["2", "3", "4"]),
    help="The major version of Unity's ML-Agents package that will run the model. It matters for "
    "entity lists. Default: the one that the run's player reported.",
)
@import_option
@allow_variable_option
@debug_option
def export(
    model: Path,
    output: Path,
    force: bool,
    behavior: str | None,
    shapes: dict[int, tuple[int, ...]],
    goals: tuple[int, ...],
    unity_package: str | None,
    imports: tuple[str, ...],
    allow_variables: tuple[str, ...],
) -> None:
    """Write MODEL as an .onnx file for Unity.

    MODEL is a run's folder, a behavior's folder or a .pt, of rltrain or of ML-Agents. Without
    --force, the only file that it replaces is an earlier model that rltrain made of that behavior.
    """
    if output.suffix.lower() != ".onnx":  # which also keeps it from replacing a checkpoint
        raise UsageError(f"-o {output}: the name must end in .onnx, or Unity will not import it.")

    with importing_torch():
        from rltrain.models.rebuilt_policy import SensorHints
        from rltrain.workflows.export import export

    package = int(unity_package) if unity_package else None
    export(
        model,
        output,
        behavior,
        SensorHints(shapes, goals),
        package,
        imports,
        allow_variables,
        force=force,
    )
