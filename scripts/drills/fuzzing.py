"""Feed rltrain damaged input, in a process that is ended if it takes too much memory or time."""

import os
from collections.abc import Collection
from pathlib import Path
from random import Random

import psutil

from rltrain.processes.child import Child, ChildGone
from scripts.drills.results import DrillResults
from scripts.drills.targets import TARGETS, Targets

MOST_BYTES = 2_000_000_000
MOST_SECONDS = 20  # of the processor, so that a busy machine fails nothing
MOST_IDLE_LOOKS = 1200
LOOK_SECONDS = 0.05


class TargetsInChild(Targets):
    """The fuzz targets in a child process, which can tell its process id."""

    def process_id(self) -> int:
        return os.getpid()


def drill(
    folder: Path,
    random: Random,
    results: DrillResults,
    cases: int,
    targets: Collection[str] = TARGETS,
) -> None:
    """Try `cases` inputs on each target. `Targets(folder).attempt(target, seed)` repeats one."""
    queue = [(target, random.randrange(10**9)) for target in targets for _ in range(cases)]
    while queue:
        child = Child(TargetsInChild, folder)
        try:
            process, outcome = psutil.Process(child.call("process_id")), ""
            while queue and not outcome.startswith("ended"):
                target, seed = queue.pop(0)
                child.send("attempt", target, seed)
                if (outcome := _await(child, process)) in ("accepted", "refused"):
                    results.counts[f"{target}: {outcome}"] += 1
                else:
                    results.failures.append(f"{target}, seed {seed}: {outcome}")
        finally:
            child.close()


def _await(child: Child, process: psutil.Process) -> str:
    try:
        began = used = _seconds(process)
        idle_looks = 0
        while not child.ready(LOOK_SECONDS):
            before, used = used, _seconds(process)
            idle_looks = idle_looks + 1 if used == before else 0
            if process.memory_info().rss > MOST_BYTES:
                return "ended for its memory"
            if used - began > MOST_SECONDS or idle_looks > MOST_IDLE_LOOKS:
                return "ended for its time"
        return child.receive()
    except (ChildGone, psutil.Error) as error:
        return f"ended by itself: {error}"


def _seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])
