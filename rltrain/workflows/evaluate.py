"""Scoring a saved policy, without changing it."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from rltrain.environments.interface import Environment
from rltrain.errors import RunError
from rltrain.outputs.video import check_video_path, writing_video
from rltrain.processes.interrupts import stop_requests
from rltrain.training.evaluation.episodes import DEVIATION, MEAN, SUCCESS_RATE
from rltrain.workflows.eval_setup import open_evaluation

logger = logging.getLogger(__name__)

KEYS = {MEAN: "mean_reward", DEVIATION: "std_reward", SUCCESS_RATE: "success_rate"}


def evaluate(
    model: str | Path,
    *,
    episodes: int = 10,
    seed: int = 0,
    overrides: Mapping[str, Any] | None = None,
    video: str | Path | None = None,
    samples: bool | None = None,
    others: Sequence[Path] = (),
    imports: Collection[str] = (),
    allow_variables: Collection[str] = (),
) -> dict[str, dict[str, float]]:
    """Play whole episodes, and return each behaviour's episodes, mean_reward and std_reward.

    If episodes tell of `is_success`, there is a success_rate too.

    `model` is a run's folder, a `.pt` or an `.onnx`. It plays where it was trained, unless
    `overrides` (dotted paths, as for `--set`) say otherwise. `video` names a GIF or an MP4 to
    write of the first copy of the environment. `open_evaluation` explains the other arguments.
    """
    overrides = {"env_settings.seed": seed, **(overrides or {})}
    if video is not None:
        check_video_path(Path(video))
        video = Path(video).absolute()  # an environment may change the working directory
    opening = open_evaluation(
        Path(model),
        overrides,
        episodes,
        samples=samples,
        others=others,
        rendering=bool(video),
        imports=imports,
        allow_variables=allow_variables,
    )
    with (
        stop_requests() as stop,
        opening as (runner, names),
        _filming(runner.environment, Path(video)) if video else nullcontext(lambda: None) as film,
    ):
        played = runner.play(episodes, None, stop.is_set, lambda news, answers: film())
        if played is None:
            raise RunError("The evaluation was interrupted before its episodes had ended.")
    return {
        names[behavior]: {"episodes": len(returns)}
        | {KEYS[name]: score for name, score in runner.scores(behavior).items()}
        for behavior, returns in played.items()
    }


@contextmanager
def _filming(environment: Environment, path: Path) -> Iterator[Callable[[], None]]:
    """Yield a function that moves the environment's latest frames into the video."""
    camera = environment.film()
    with writing_video(path, camera.frames_per_second) as add:

        def film() -> None:
            for frame in camera.take_frames():
                add(frame)

        yield film
    logger.info("The video is %s.", path)
