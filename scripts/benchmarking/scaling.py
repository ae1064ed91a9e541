"""Whether a step costs more late in a run, among more agents, or in a vector environment."""

from argparse import Namespace
from contextlib import ExitStack
from statistics import median

from .runs import RLTRAIN, WORKLOADS, Config, Run, changed, note, rate, row

PERIOD = 10_240  # steps between summaries
TURNS = 3  # for each repeat
LEGEND = """\
Both cases have W1's trainer. Each is run up to its step and paused, and then the two take turns \
of under a second, so that the machine's drift falls on both. The time is the median over the \
turns, environment and updates included. A step is one decision of one agent."""
COLUMNS = ("Change in", "Case", "µs a step", "Peak MB", "Ratio")


def parts(options: Namespace) -> dict[str, Config]:
    return WORKLOADS["scaling"]


def rows(name: str, cases: Config, options: Namespace) -> list[str]:
    turns = TURNS * options.repeats
    # The runs are ended from here, so they need no end of their own.
    config = changed(WORKLOADS["speed"]["W1"], max_steps=10**9, summary_freq=PERIOD)
    with ExitStack() as stack:
        runs = {}
        for label, case in cases.items():
            where = {"env_settings": case.get("env_settings", config["env_settings"])}
            runs[label] = run = stack.enter_context(Run(RLTRAIN, config | where, seed=1))
            # A turn is two summaries long, so half of the turns come before the case's step.
            advance(run, int(case["step"] * options.scale) // PERIOD - turns)
            note(f"{name}, {label}: paused after {run.seconds:.1f} s")
        rounds = [[take_turn(run) for run in runs.values()] for _ in range(turns)]
    costs = [1e6 / median(rates) for rates in zip(*rounds, strict=True)]
    return [
        row(name, label, f"{cost:.1f}", f"{run.megabytes:.0f}", f"{cost / costs[0]:.2f}")
        for (label, run), cost in zip(runs.items(), costs, strict=True)
    ]


def take_turn(run: Run) -> float:
    """Steps per second. The time up to the first summary holds the pause, and is left out."""
    run.process.resume()
    advance(run, 2)
    return rate(*run.summaries[-2:])


def advance(run: Run, summaries: int) -> None:
    """Let the run write this many more summaries, and pause it."""
    goal = len(run.summaries) + summaries
    if not run.wait(lambda: len(run.summaries) >= goal):
        raise run.failure("it ended early")
    run.process.suspend()
    run.wait(lambda: True)  # reads what came just before the pause
