"""`rltrain eval`."""

import json
from pathlib import Path
from typing import Any

import click

from rltrain.cli.flags import overrides_from
from rltrain.cli.options import (
    PATH,
    debug_option,
    playing_options,
    sample_option,
    set_option,
    with_option,
)
from rltrain.cli.output_file import force_option, refuse_existing
from rltrain.cli.torch_import import importing_torch


@click.command("eval")
@click.argument("model", type=PATH)
@playing_options
@sample_option
@with_option
@click.option("--video", type=PATH, help="Also save a video of the episodes, as .gif or .mp4.")
@force_option
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@set_option
@debug_option
def evaluate(
    model: Path,
    episodes: int,
    seed: int,
    imports: tuple[str, ...],
    samples: bool | None,
    others: tuple[Path, ...],
    video: Path | None,
    force: bool,
    as_json: bool,
    overrides: dict[str, Any],
    allow_variables: tuple[str, ...],
    **flags: Any,
) -> None:
    """Score MODEL on whole episodes, without exploration.

    MODEL is a run's folder, a .pt or an .onnx, of rltrain or of ML-Agents.
    """
    if video and not video.is_dir():
        refuse_existing(video, force)

    with importing_torch():
        from rltrain.workflows.evaluate import evaluate

    overrides |= overrides_from(flags)
    scores = evaluate(
        model,
        episodes=episodes,
        seed=seed,
        overrides=overrides,
        video=video,
        samples=samples,
        others=others,
        imports=imports,
        allow_variables=allow_variables,
    )
    lines = (_line(name, score) for name, score in scores.items())
    click.echo(json.dumps(scores, indent=2) if as_json else "\n".join(lines))


def _line(behavior: str, score: dict[str, float]) -> str:
    parts = [f"mean reward {score['mean_reward']:.3f}", f"std of reward {score['std_reward']:.3f}"]
    if "success_rate" in score:
        parts.append(f"success rate {score['success_rate']:.3f}")
    parts.append(
        "over 1 episode" if score["episodes"] == 1 else f"over {score['episodes']} episodes"
    )
    return f"{behavior}: {', '.join(parts)}"
