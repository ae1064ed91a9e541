"""From a `demo_path` to demonstrations that fit a behaviour."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rltrain.environments.spaces.datasets import RecordedSteps, is_dataset, read_dataset
from rltrain.environments.spaces.from_spec import stored_like
from rltrain.environments.unity.demo_reader import Demo, read_demo
from rltrain.environments.unity.image_order import read_order
from rltrain.errors import UsageError
from rltrain.experience.demonstrations import Demonstrations, Moves, RecordedOutcomes
from rltrain.networks.images import shrunk
from rltrain.pytree import combine_leaves
from rltrain.specs import Actions, Array, BehaviorSpec
from rltrain.wording import counted

logger = logging.getLogger(__name__)


def load_demonstrations(
    path: Path, behavior: str, spec: BehaviorSpec, shrink_factors: Sequence[int] = ()
) -> Demonstrations:
    """Read a dataset, one `.demo` file, or all of those that lie directly in a folder."""
    idle: list[Path] = []
    if is_dataset(path):
        parts = read_dataset(path, spec)
    else:
        files, order = demo_files(path), read_order(spec)
        parts = [_read_steps(file, behavior, spec, order) for file in files]
        idle = [file for file, part in zip(files, parts, strict=True) if _is_idle(part)]
    if not any(len(each.begins) for each in parts):
        raise UsageError(f"{path} holds no step: that takes two records of one episode.")
    steps: RecordedSteps = combine_leaves(np.concatenate, parts)
    logger.info("%s: %s holds %d steps to imitate.", behavior, path, len(steps.begins))
    factors = shrink_factors or [1] * len(steps.observations)
    moves = Moves(shrunk(steps.observations, factors), *steps.actions, steps.terminal)
    outcomes = RecordedOutcomes(steps.reward, steps.mask, shrunk(steps.last_observations, factors))
    has_rewards = not np.isnan(steps.reward).any()
    return Demonstrations(moves, steps.begins, idle, outcomes if has_rewards else None)


def require_actions(demonstrations: Demonstrations, path: str | Path) -> None:
    """Refuse recordings whose actions are all zero, for a learner that imitates actions."""
    if idle := demonstrations.idle_files:
        raise UsageError(
            f"{idle[0]} holds no action but zero, so imitating {path} would teach the agent to do "
            "nothing. Unity records only what the agent's Heuristic method writes: fill that in, "
            "and record again. GAIL with use_actions: false can use the file as it is."
        )


def demo_files(path: Path) -> list[Path]:
    """The file itself, or the `.demo` files that lie directly in a folder."""
    files = [path]
    if path.is_dir():
        files = sorted(each for each in path.glob("*") if each.suffix.lower() == ".demo")
    if not (files and path.exists()):
        raise UsageError(
            f"There is no .demo file at {path}. Correct demo_path or --demo, which count from the "
            "working directory."
        )
    return files


def _read_steps(file: Path, behavior: str, spec: BehaviorSpec, order: str) -> RecordedSteps:
    demo = read_demo(file, order)
    _check_fit(demo, file, behavior, spec)
    return _steps_of(demo, spec)


def _is_idle(steps: RecordedSteps) -> bool:
    return len(steps.begins) > 0 and not any(each.any() for each in steps.actions)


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
            continuous = counted(widths[0], "continuous action")
            branches = counted(widths[1], "branch", "branches")
            recorded += f" (with its actuators, {continuous} and {branches})"
        raise UsageError(
            f"{file} does not fit the behavior {behavior!r}.\n"
            f"  The recording has {recorded}.\n"
            f"  The behavior has {spec}.\n"
            "Record it again with the agent as it is now, or correct demo_path or --demo."
        )
    choices = demo.discrete[demo.steps()]
    if ((choices < 0) | (choices >= np.array(wanted.branches))).any():
        raise UsageError(
            f"{file} holds choices outside the branches {list(wanted.branches)}, which count from "
            "0. Correct the agent's Heuristic method, and record it again."
        )


def _steps_of(demo: Demo, spec: BehaviorSpec) -> RecordedSteps:
    steps = demo.steps()
    begins = np.diff(steps, prepend=-2) > 1
    size = spec.actions.mask_size  # the file's masks lack the branches of actuator components
    mask = demo.mask[steps] if demo.mask.shape[1] == size else np.ones((len(steps), size), bool)
    return RecordedSteps(
        _observations(demo, steps, spec),
        # A heuristic can ask for more than any policy can.
        Actions(demo.continuous[steps].clip(-1, 1), demo.discrete[steps]),
        terminal=(demo.done & ~demo.interrupted)[steps + 1],
        begins=begins,
        reward=(demo.reward + demo.group_reward)[steps + 1],
        mask=mask,
        last_observations=_observations(demo, steps[np.roll(begins, -1)] + 1, spec),
    )


def _observations(demo: Demo, records: Array, spec: BehaviorSpec) -> tuple[Array, ...]:
    seen = (each[records] for each in demo.observations if each.size)
    return tuple(
        stored_like(sensor, next(seen) if all(sensor.shape) else np.zeros((len(records), 0)))
        for sensor in spec.observations
    )
