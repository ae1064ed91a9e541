"""From a `demo_path` to demonstrations that fit a behaviour."""

import logging
from pathlib import Path

import numpy as np

from rltrain.environments.datasets import is_dataset, read_dataset
from rltrain.environments.spec_spaces import stored_like
from rltrain.environments.unity.demo_reading import Demo, read_demo
from rltrain.environments.unity.image_order import read_order
from rltrain.errors import UsageError
from rltrain.experience.demonstrations import Demonstrations, Moves
from rltrain.specs import Array, BehaviorSpec

logger = logging.getLogger(__name__)


def load_demonstrations(
    path: Path, behavior: str, spec: BehaviorSpec, float_image_order: str | None = None
) -> Demonstrations:
    """Read a dataset, one `.demo` file, or all of those that lie directly in a folder."""
    if is_dataset(path):
        columns = [
            [*x.observations, *x.actions, x.terminal, x.begins] for x in read_dataset(path, spec)
        ]
    else:
        columns = _read_demos(path, behavior, spec, read_order(spec, float_image_order))
    if not any(len(each[-1]) for each in columns):
        raise UsageError(f"{path} holds no step: that takes two records of one episode.")
    *observations, continuous, discrete, terminal, begins = map(
        np.concatenate, zip(*columns, strict=True)
    )
    logger.info("%s: %s holds %d steps to imitate.", behavior, path, len(begins))
    return Demonstrations(Moves(tuple(observations), continuous, discrete, terminal), begins)


def _read_demos(
    path: Path, behavior: str, spec: BehaviorSpec, float_image_order: str
) -> list[list[Array]]:
    files = [path]
    if path.is_dir():
        files = sorted(each for each in path.glob("*") if each.suffix.lower() == ".demo")
    if not (files and path.exists()):
        raise UsageError(
            f"Behavior {behavior!r}: there is no .demo file at {path}. Correct demo_path, which "
            "counts from the working directory."
        )
    columns = []
    for file in files:
        demo = read_demo(file, float_image_order)
        _check_fit(demo, file, behavior, spec)
        steps = demo.steps()
        if not (demo.continuous[steps].any() or demo.discrete[steps].any()):
            logger.warning(
                "%s holds no action but zero, so it teaches none. In Unity, only what the agent's "
                "Heuristic method writes is recorded.",
                file,
            )
        columns.append(_columns(demo, steps, spec))
    return columns


def _check_fit(demo: Demo, file: Path, behavior: str, spec: BehaviorSpec) -> None:
    # Old files have an empty vector where an agent had none.
    theirs, ours = ([x.shape for x in s.observations if all(x.shape)] for s in (demo.spec, spec))
    wanted, declared = spec.actions, demo.spec.actions
    widths = demo.continuous.shape[1], demo.discrete.shape[1]
    # A header that lacks the branches of actuator components says nothing to go by.
    other_branches = len(declared.branches) == widths[1] and declared.branches != wanted.branches
    if theirs != ours or other_branches or widths != (wanted.continuous_size, len(wanted.branches)):
        recorded = str(demo.spec)
        if widths != (declared.continuous_size, len(declared.branches)):
            recorded += " (with its actuators, {} continuous actions and {} branches)".format(
                *widths
            )
        raise UsageError(
            f"{file} does not fit the behavior {behavior!r}.\n"
            f"  The recording has {recorded}.\n"
            f"  The behavior has {spec}.\n"
            "Record it again with the agent as it is now, or correct demo_path."
        )
    choices = demo.discrete[demo.steps()]
    if ((choices < 0) | (choices >= np.array(wanted.branches))).any():
        raise UsageError(
            f"{file} holds choices outside the branches {list(wanted.branches)}, which count from "
            "0. Correct the agent's Heuristic method, and record it again."
        )


def _columns(demo: Demo, steps: Array, spec: BehaviorSpec) -> list[Array]:
    seen = (each[steps] for each in demo.observations if each.size)
    observations = [
        stored_like(sensor, next(seen) if all(sensor.shape) else np.zeros((len(steps), 0)))
        for sensor in spec.observations
    ]
    terminal = (demo.done & ~demo.interrupted)[steps + 1]
    begins = np.diff(steps, prepend=-2) > 1
    # A heuristic can ask for more than any policy can.
    continuous = demo.continuous[steps].clip(-1, 1)
    return [*observations, continuous, demo.discrete[steps], terminal, begins]
