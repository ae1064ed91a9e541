"""Decisions a second in scenes of a real game's size, by the player's own clock.

The build is told its scene in PLAYER_TASK. As it ends, it writes JSON to the file that
PLAYER_REPORT names: {"counts": {"decisions": N, "seconds": S}}, from its first step to its last.
"""

import json
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import NamedTuple

import yaml

from .runs import RLTRAIN, Config, Failed, Run, changed, note, row
from .speed import Workload

LEGEND = """\
Each config runs unchanged. It may then run *overlapped*: with `threaded`. An overlapped gain is \
over the quicker of ML-Agents' two. The player's clock would miss an update that ends after its \
last step, so an overlapped run counts as the unchanged one, less the seconds by which the command \
ended sooner. *Peak* holds the trainer and its child processes, but not the player."""
COLUMNS = ("Scene", "Trainer", "Decisions/s, by seed", "Median", "Gain", "Peak MB")
WARM_UP_STEPS = 100


class Played(NamedTuple):
    decisions: int
    seconds: float  # by the player's clock
    command_seconds: float
    megabytes: float  # the trainer's peak

    @property
    def rate(self) -> float:
        return self.decisions / self.seconds


def parts(options: Namespace) -> dict[str, Workload]:
    return {
        name: Workload(yaml.safe_load(Path(config).read_bytes()), Path(build).absolute())
        for name, build, config in options.scene
    }


def rows(name: str, scene: Workload, options: Namespace) -> list[str]:
    flags = ["--env", str(scene.build), "--no-graphics"]
    trainers = {"rltrain": [*RLTRAIN, *flags]}
    if options.mlagents_learn:
        trainers["ML-Agents"] = [*options.mlagents_learn, "config.yaml", *flags]

    if options.overlapped:  # a first start is slow, which would count as time saved
        for command in trainers.values():
            played(name, command, changed(scene.config, max_steps=WARM_UP_STEPS), 0)

    results: dict[str, list[Played]] = defaultdict(list)
    for seed in range(1, options.repeats + 1):  # in turns, since a machine's speed drifts
        for trainer, command in trainers.items():
            runs = {trainer: (plain := played(name, command, scene.config, seed))}
            if options.overlapped:
                other = played(name, command, changed(scene.config, threaded=True), seed)
                runs[f"{trainer}, overlapped"] = on_one_clock(other, plain)
            for label, run in runs.items():
                results[label].append(run)
                note(f"{name}, {label}, seed {seed}: {run.rate:,.0f}/s, {run.megabytes:.0f} MB")

    rates = {label: median(run.rate for run in runs) for label, runs in results.items()}
    gains = {}
    if peer_rate := rates.get("ML-Agents"):
        gains["rltrain"] = f"{rates['rltrain'] / peer_rate:.2f}"
        if options.overlapped:
            quicker = max(peer_rate, rates["ML-Agents, overlapped"])
            gains["rltrain, overlapped"] = f"{rates['rltrain, overlapped'] / quicker:.2f}"
    return [
        row(
            *(name, label, " / ".join(f"{run.rate:,.0f}" for run in runs), f"{rates[label]:,.0f}"),
            *(gains.get(label, ""), f"{median(run.megabytes for run in runs):.0f}"),
        )
        for label, runs in results.items()
    ]


def on_one_clock(overlapped: Played, plain: Played) -> Played:
    saved = plain.command_seconds - overlapped.command_seconds
    if saved >= plain.seconds:
        raise Failed("The scene is too short, beside the time that a trainer takes to start.")
    return overlapped._replace(decisions=plain.decisions, seconds=plain.seconds - saved)


def played(scene: str, command: list[str], config: Config, seed: int) -> Played:
    variables = {"PLAYER_TASK": scene, "PLAYER_REPORT": "{folder}/report.json"}
    with Run(command, config, seed, variables) as run:
        run.wait()
        try:
            counts = json.loads((run.folder / "report.json").read_bytes())["counts"]
            return Played(counts["decisions"], counts["seconds"], run.seconds, run.megabytes)
        except (OSError, ValueError, KeyError) as error:
            raise run.failure(f"its player left no report ({error})") from error
