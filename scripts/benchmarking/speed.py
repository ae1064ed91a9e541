"""Steady rate, whole-command time, memory and return, beside the peers."""

import math
from argparse import Namespace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import yaml

from . import peers
from .runs import RLTRAIN, WORKLOADS, Config, Run, changed, row, steps_of, timed

SUMMARIES = 5
LEAST_SECONDS = 3  # over which rltrain's steady rate is taken
SCORES = {"ELO": "ELO {:.0f}", "Mean Group Reward": "group {:.3f}", "Mean Reward": "{:.3f}"}
LEGEND = f"""\
*Steady* leaves out the first fifth of the steps; where less than {LEAST_SECONDS} s remain, \
rltrain's is from a longer run. *Command* is the whole run, for the same steps. *Peak* holds the \
trainer and its child processes, but no Unity player. *Return* is the mean over the last fifth. \
Under self-play it is a rating against the run's own past selves: it shows that each learned, but \
not which is stronger. ML-Agents chooses its own thread count."""
COLUMNS = (
    *("Task", "Steps", "Trainer", "Steady steps/s", "Command, s", "Peak MB", "Return"),
    *("Gain, steady", "Gain, whole"),
)


class Workload(NamedTuple):
    """A config to time and, for Unity, the build that it trains in."""

    config: Config
    build: Path | None = None


def parts(options: Namespace) -> dict[str, Workload]:
    return {name: Workload(config) for name, config in WORKLOADS["speed"].items()} | {
        name: Workload(yaml.safe_load(Path(config).read_bytes()), Path(build).absolute())
        for name, build, config in options.unity
    }


def rows(name: str, workload: Workload, options: Namespace) -> list[str]:
    period = max(1, int(steps_of(workload.config) * options.scale / SUMMARIES))
    config = changed(workload.config, max_steps=SUMMARIES * period, summary_freq=period)
    flags = ["--env", str(workload.build), "--no-graphics"] if workload.build else []
    trainers = [{"rltrain": [*RLTRAIN, *flags]}, *peer_commands(config, flags, options)]

    runs: dict[str, list[Run]] = {}
    rates: dict[str, list[float]] = {}
    for seed in range(1, options.repeats + 1):  # in turns, since a machine's speed drifts
        for place, choices in enumerate(trainers):
            tried = {
                each: timed(f"{name}, {each}", choices[each], config, seed) for each in choices
            }
            label, run = max(tried.items(), key=lambda pair: pair[1].steady)
            trainers[place] = {label: choices[label]}  # a peer keeps its better thread count
            runs.setdefault(label, []).append(run)
            if label == "rltrain" and (steps := steps_for_a_rate(run.steady, period)):
                run = timed(
                    f"{name}, longer", choices[label], changed(config, max_steps=steps), seed
                )
            rates.setdefault(label, []).append(run.steady)

    steady = {label: median(each) for label, each in rates.items()}
    seconds = {label: median(run.seconds for run in each) for label, each in runs.items()}
    lines = []
    for label, each in runs.items():
        gains = steady["rltrain"] / steady[label], seconds[label] / seconds["rltrain"]
        lines.append(
            row(
                *(name, f"{SUMMARIES * period:,}", label),
                *(f"{steady[label]:,.0f}", f"{seconds[label]:.1f}"),
                f"{median(run.megabytes for run in each):.0f}",
                score(each, SUMMARIES * period) if workload.build else "",
                *("" if label == "rltrain" else f"{gain:.2f}" for gain in gains),
            )
        )
    return lines


def peer_commands(
    config: Config, unity_flags: list[str], options: Namespace
) -> list[dict[str, list[str]]]:
    """For each peer, its commands by label. The quickest of a peer's commands counts."""
    if unity_flags and options.mlagents_learn:
        return [{"ML-Agents": [*options.mlagents_learn, "config.yaml", *unity_flags]}]
    if unity_flags or not options.peer_python:
        return []
    libraries = list(peers.NAMES)[: 1 + options.sbx]
    return [
        peers.commands(options.peer_python, each, peers.same_work(config)) for each in libraries
    ]


def steps_for_a_rate(steady: float, period: int) -> int | None:
    """The length of a run with enough time between its first and last summary, if it is longer."""
    summaries = 1 + math.ceil(LEAST_SECONDS * steady / period)
    return summaries * period if summaries > SUMMARIES else None


def score(runs: list[Run], step: int) -> str:
    """The median at that step and, since seeds differ widely, each run's."""
    scores = [each.scores for run in runs for each in run.summaries if each.step == step]
    for kind, form in SCORES.items():
        if values := [each[kind] for each in scores if kind in each]:
            every = ", ".join(form.split()[-1].format(value) for value in values)
            return f"{form.format(median(values))} ({every})"
    return "none"
