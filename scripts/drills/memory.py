"""Once its buffers are full, a long run must take no more memory."""

import gc
import logging
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from random import Random
from typing import NamedTuple

import psutil

from scripts.drills.results import DrillResults
from tests.workflows.runs import Run

SAMPLES, WARM_UP = 50, 10  # of those samples
MOST_GROWTH = 0.05
RUNS = {  # the steps, the environment and the behaviour
    "long": (
        5_000_000,
        {"env": "gym:CartPole-v1", "num_envs": 256, "num_workers": 0},
        {"hyperparameters": {"buffer_size": 16384, "batch_size": 4096, "num_epoch": 1}},
    ),
    "new ids": (  # each step is the whole episode of a new agent
        1_000_000,
        {"env": "builtin:simple", "num_envs": 64, "env_kwargs": {"branches": 1, "step_size": 1}},
        {"trainer_type": "dqn", "hyperparameters": {"buffer_size": 2000, "steps_per_update": 500}},
    ),
}


class Usage(NamedTuple):
    """The memory that the process uses at one moment."""

    resident: int  # bytes
    objects: int  # which show a leak long before the bytes do


class MemoryMeter(logging.Handler):
    """A log handler that measures the memory in use at each summary line."""

    def __init__(self) -> None:
        super().__init__()
        self.samples: list[Usage] = []

    def emit(self, record: logging.LogRecord) -> None:
        if ". Step: " in record.getMessage():
            gc.collect()
            self.samples.append(Usage(psutil.Process().memory_info().rss, sys.getallocatedblocks()))


def drill(folder: Path, random: Random, results: DrillResults) -> None:
    for name, (steps, *_) in RUNS.items():
        # In a used process, a leak could hide in memory that was freed before.
        with results.case(name), ProcessPoolExecutor(1, get_context("spawn")) as pool:
            first, most = pool.submit(measure, folder, name, steps, random.randrange(99)).result()
            growth, objects = most.resident / first.resident - 1, most.objects - first.objects
            size = (
                f"{first.resident / 1e6:.0f} MB, then up to {growth:+.2%} and {objects:+} objects"
            )
            results.counts[f"steps of the run {name!r}: {size}"] = steps
            assert growth <= MOST_GROWTH, size


def measure(folder: Path, name: str, steps: int, seed: int) -> tuple[Usage, Usage]:
    """The usage after the warm-up, and the highest from then on."""
    run, (_, environment, behavior) = Run(folder, name), RUNS[name]
    every = {"summary_freq": steps // SAMPLES, "checkpoint_interval": steps // 10}
    run.config["env_settings"] = environment | {"seed": seed}
    run.config["behaviors"]["A"] |= behavior | every | {"max_steps": steps}
    gauge, logger = MemoryMeter(), logging.getLogger("rltrain")
    logger.setLevel(logging.INFO)
    logger.addHandler(gauge)
    gc.freeze()  # or earlier garbage, collected on the way, would hide a leak
    run.train()
    gc.unfreeze()
    logger.removeHandler(gauge)
    settled = gauge.samples[WARM_UP:]
    return settled[0], Usage(*map(max, zip(*settled, strict=True)))
