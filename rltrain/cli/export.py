"""`rltrain export`."""

import math
import re
from pathlib import Path
from typing import Any

import click

from rltrain.cli.flags import overrides_from
from rltrain.cli.options import PATH, debug_option, environment_options, set_option, with_option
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
@click.option(
    "--skill",
    type=click.FloatRange(0, 1),
    help="Weaken the model, so that it scores this share of the way from random play to its full "
    "score. That is measured in the game, which the options below choose.",
)
@click.option("--measure", metavar="NAME", help="A statistic of the game, in place of the reward.")
@click.option(
    "--against",
    metavar="OPPONENT",
    help="Who plays the other team: a model, random or python:module:name. Default: MODEL.",
)
@click.option(
    "--episodes",
    "most_episodes",
    type=click.IntRange(30, 10**6),
    help="The most episodes in one measurement, by default 2000.",
)
@environment_options
@with_option
@set_option
@debug_option
def export(
    model: Path,
    output: Path,
    force: bool,
    behavior: str | None,
    shapes: dict[int, tuple[int, ...]],
    goals: tuple[int, ...],
    unity_package: str | None,
    skill: float | None,
    measure: str | None,
    against: str | None,
    most_episodes: int | None,
    seed: int,
    imports: tuple[str, ...],
    allow_variables: tuple[str, ...],
    others: tuple[Path, ...],
    overrides: dict[str, Any],
    **flags: Any,
) -> None:
    """Write MODEL as an .onnx file for Unity.

    MODEL is a run's folder, a behavior's folder or a .pt, of rltrain or of ML-Agents. Without
    --force, the only file that it replaces is an earlier model that rltrain made of that behavior.
    With --skill it plays where the run trained, unless --env is given.
    """
    if output.suffix.lower() != ".onnx":  # which also keeps it from replacing a checkpoint
        raise UsageError(f"-o {output}: the name must end in .onnx, or Unity will not import it.")
    overrides |= overrides_from(flags)
    how = {"measure": measure, "against": against, "most_episodes": most_episodes, "others": others}
    given: dict[str, Any] = {name: value for name, value in how.items() if value}
    if skill is None and (given or overrides):
        raise UsageError(
            "Only --skill plays the game. Add it, or leave out the options that say how to play."
        )
    if skill is not None and math.isnan(skill):
        raise UsageError("--skill must be a number from 0 to 1.")

    with importing_torch():
        from rltrain.models.rebuilt_policy import SensorHints
        from rltrain.workflows.export import export
        from rltrain.workflows.skill import SkillRequest

    overrides = {"env_settings.seed": seed, **overrides}
    request = None if skill is None else SkillRequest(skill=skill, overrides=overrides, **given)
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
        skill=request,
    )
