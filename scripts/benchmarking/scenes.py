"""Decisions a second in scenes of a real game's size, by the player's own clock.

The build is told its scene in PLAYER_TASK. As it ends, it writes JSON to the file that
PLAYER_REPORT names: {"counts": {"decisions": N, "seconds": S}}, from its first step to its last.
"""

import json
from argparse import Namespace
from pathlib import Path
from statistics import median

import yaml

from .runs import RLTRAIN, Config, Run, changed, note, row
from .speed import Workload

LEGEND = """\
Each config runs unchanged, and then *overlapped*: with `threaded`, and for rltrain with \
`mixed_precision`. An overlapped gain is over the quicker of ML-Agents' two. It is too high if \
an update ends after the player's last step, so give the run many updates. *Peak* holds the \
trainer and its child processes, but not the player."""
COLUMNS = ("Scene", "Trainer", "Decisions/s, by seed", "Median", "Gain", "Peak MB")
MIXED = ["--set", "torch_settings.mixed_precision=true"]


def parts(options: Namespace) -> dict[str, Workload]:
    return {
        name: Workload(yaml.safe_load(Path(config).read_bytes()), Path(build).absolute())
        for name, build, config in options.scene
    }


def rows(name: str, scene: Workload, options: Namespace) -> list[str]:
    plain, overlapped = scene.config, changed(scene.config, threaded=True)
    cases = {"rltrain": (RLTRAIN, plain), "rltrain, overlapped": ([*RLTRAIN, *MIXED], overlapped)}
    if options.mlagents_learn:
        peer = [*options.mlagents_learn, "config.yaml"]
        cases |= {"ML-Agents": (peer, plain), "ML-Agents, overlapped": (peer, overlapped)}

    results: dict[str, list[tuple[float, float]]] = {label: [] for label in cases}
    for seed in range(1, options.repeats + 1):  # in turns, since a machine's speed drifts
        for label, (command, config) in cases.items():
            flags = ["--env", str(scene.build), "--no-graphics"]
            rate, megabytes = played(name, [*command, *flags], config, seed)
            results[label].append((rate, megabytes))
            note(f"{name}, {label}, seed {seed}: {rate:,.0f}/s, {megabytes:.0f} MB")

    rates = {label: median(rate for rate, _ in each) for label, each in results.items()}
    gains = {}
    if peer_rate := rates.get("ML-Agents"):
        quicker = max(peer_rate, rates["ML-Agents, overlapped"])
        gains["rltrain"] = f"{rates['rltrain'] / peer_rate:.2f}"
        gains["rltrain, overlapped"] = f"{rates['rltrain, overlapped'] / quicker:.2f}"
    return [
        row(
            *(name, label, " / ".join(f"{rate:,.0f}" for rate, _ in each), f"{rates[label]:,.0f}"),
            *(gains.get(label, ""), f"{median(megabytes for _, megabytes in each):.0f}"),
        )
        for label, each in results.items()
    ]


def played(scene: str, command: list[str], config: Config, seed: int) -> tuple[float, float]:
    """The decisions a second, and the trainer's peak memory in megabytes."""
    variables = {"PLAYER_TASK": scene, "PLAYER_REPORT": "report.json"}
    with Run(command, config, seed, variables) as run:
        run.wait()
        try:
            counts = json.loads((run.folder / "report.json").read_bytes())["counts"]
            return counts["decisions"] / counts["seconds"], run.megabytes
        except (OSError, ValueError, KeyError) as error:
            raise run.failure(f"its player left no report ({error})") from error
