"""The memory that a full replay buffer adds to a run."""

from argparse import Namespace

from .runs import RLTRAIN, WORKLOADS, Config, Run, changed, row, steps_of

FEW_STEPS = 1000
LEGEND = f"""\
One run fills a buffer of {FEW_STEPS:,} steps, and another a buffer of *Steps*. \
*Added* is the difference between their peaks."""
COLUMNS = ("Replay", "Steps", "Peak MB", "Added MB")


def parts(options: Namespace) -> dict[str, Config]:
    return WORKLOADS["replay"]


def rows(name: str, config: Config, options: Namespace) -> list[str]:
    steps = max(FEW_STEPS, int(steps_of(config) * options.scale))
    small, full = (peak(config, each) for each in (FEW_STEPS, steps))
    return [row(name, f"{steps:,}", f"{full:.0f}", f"{full - small:.0f}")]


def peak(config: Config, steps: int) -> float:
    """In megabytes. Both runs end with the same few updates, so that those cancel out."""
    sizes = {"buffer_size": steps, "buffer_init_steps": steps - 200, "batch_size": 32}
    with Run(RLTRAIN, changed(config, max_steps=steps, hyperparameters=sizes), seed=1) as run:
        run.wait()
    return run.megabytes
