"""`rltrain eval`."""

import json
from pathlib import Path
from typing import Any

import click

from rltrain.cli.flags import overrides_from
from rltrain.cli.importing import importing_torch
from rltrain.cli.options import PATH, debug_option, playing_options, set_option


@click.command("eval")
@click.argument("model", type=PATH)
@playing_options
@click.option("--video", type=PATH, help="Also save a video of the episodes, as .gif or .mp4.")
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@set_option
@debug_option
def evaluate(
    model: Path,
    episodes: int,
    seed: int,
    imports: tuple[str, ...],
    video: Path | None,
    as_json: bool,
    overrides: dict[str, Any],
    **flags: Any,
) -> None:
    """Score MODEL on whole episodes, without exploration.

    MODEL is a run's folder, a .pt or an .onnx, of rltrain or of ML-Agents.
    """
    with importing_torch():
        from rltrain.workflows.evaluate import evaluate

    overrides |= overrides_from(flags)
    scores = evaluate(
        model, episodes=episodes, seed=seed, overrides=overrides, video=video, imports=imports
    )
    lines = (
        f"{name}: mean reward {score['mean_reward']:.3f}, std of reward {score['std_reward']:.3f}, "
        + (f"success rate {score['success_rate']:.3f}, " if "success_rate" in score else "")
        + f"over {score['episodes']} episode{'s' * (score['episodes'] != 1)}"
        for name, score in scores.items()
    )
    click.echo(json.dumps(scores, indent=2) if as_json else "\n".join(lines))
