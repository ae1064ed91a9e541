"""Seconds from typing the command to a solved task, beside Stable-Baselines3."""

import math
from argparse import Namespace
from statistics import median
from typing import NamedTuple

import yaml

from . import peers
from .runs import RLTRAIN, SCRIPTS, WORKLOADS, Config, Run, changed, note, row, steps_of, timed

SOLVED = "has reached a reward of"  # in the log of either side
PROBE_STEPS = 2048  # between the two summaries of a run that tries a thread count, at least
LEGEND = """\
*Solved* is the first moment at which the mean return of the last 100 training episodes reaches \
the mark, counted from the launch of the command. Neither side evaluates. rltrain has its config \
from `configs/`, Stable-Baselines3 has the RL Zoo's settings, and each has the steps given there."""
COLUMNS = ("Task", "Mark", "Trainer", "Seconds, by seed", "Median", "Gain")


class Attempt(NamedTuple):
    """Whether one run solved its task, and how long it ran."""

    solved: bool
    seconds: float

    def __str__(self) -> str:
        return f"{'' if self.solved else 'unsolved after '}{self.seconds:.1f}"


def parts(options: Namespace) -> dict[str, Config]:
    return WORKLOADS["solving"]


def rows(name: str, task: Config, options: Namespace) -> list[str]:
    config = yaml.safe_load((SCRIPTS.parent / task["config"]).read_bytes())
    steps = int(steps_of(config) * options.scale)
    config = changed(config, max_steps=steps, stop={"reward": task["mark"]})
    commands = {"rltrain": RLTRAIN}
    if options.peer_python:
        job = task["zoo"] | {"steps": int(task["zoo"]["steps"] * options.scale)}
        choices = peers.commands(
            options.peer_python, "stable_baselines3", job | {"mark": task["mark"]}
        )
        label = quicker_threads(name, job, options.peer_python)
        commands[label] = choices[label]

    attempts: dict[str, list[Attempt]] = {label: [] for label in commands}
    for seed in range(1, options.repeats + 1):
        for label, command in commands.items():
            attempts[label].append(attempt(command, config, seed, options.give_up))
            note(f"{name}, {label}, seed {seed}: {attempts[label][-1]} s")
    return [
        row(
            name,
            task["mark"],
            label,
            ", ".join(map(str, each)),
            *median_and_gain(each, attempts["rltrain"]),
        )
        for label, each in attempts.items()
    ]


def quicker_threads(name: str, job: Config, python: list[str]) -> str:
    period = max(PROBE_STEPS, job["copies"] * job["settings"]["n_steps"])
    probes = peers.commands(
        python, "stable_baselines3", job | {"steps": 2 * period, "summary_freq": period}
    )
    return max(probes, key=lambda label: timed(f"{name}, {label}", probes[label], {}, 1).steady)


def attempt(command: list[str], config: Config, seed: int, give_up: float = math.inf) -> Attempt:
    with Run(command, config, seed) as run:
        run.wait(lambda: SOLVED in run.log or run.seconds > give_up)
        return Attempt(SOLVED in run.log, run.seconds)


def median_and_gain(attempts: list[Attempt], ours: list[Attempt]) -> tuple[str, str]:
    """The median, in which an unsolved run counts as endless, and rltrain's gain over it."""
    seconds, our_seconds = (
        median(each.seconds if each.solved else math.inf for each in side)
        for side in (attempts, ours)
    )
    if seconds == math.inf:
        return "unsolved", ""
    compared = attempts is not ours and our_seconds < math.inf
    return f"{seconds:.1f}", f"{seconds / our_seconds:.2f}" if compared else ""
