"""Time rltrain beside its peers in one sitting, and print a Markdown table.

    python scripts/benchmark.py W1 W2 W3 W4 --peer-python PEERS/bin/python
    python scripts/benchmark.py U1 --mlagents-learn mlagents-learn --unity-build Game.x86_64

The peer's interpreter needs stable-baselines3 and gymnasium[mujoco], and sbx-rl for --sbx.
Every contestant trains for the same number of steps and logs ML-Agents' summary line. The steady
rate runs from its first summary to its last, so it holds the updates but not the start-up.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
import yaml

SUMMARIES = 5
WORKLOADS = yaml.safe_load(Path(__file__).with_name("workloads.yaml").read_bytes())


class Timing(NamedTuple):
    steady: float  # steps per second
    seconds: float  # of the whole command
    megabytes: float  # the peak of the trainer's own process


def measure(command: list[str], folder: Path) -> Timing:
    log, began, peak = folder / "log.txt", time.perf_counter(), 0
    with log.open("wb") as file:
        process = psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT, cwd=folder)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
    seconds, text = time.perf_counter() - began, log.read_text(errors="replace")
    marks = re.findall(r"Step: (\d+)\. Time Elapsed: ([\d.]+) s", text)
    if process.returncode or len(marks) < 2:
        sys.exit(f"{shlex.join(command)} failed:\n{text[-2000:]}")
    (first, start), (last, end) = marks[0], marks[-1]
    return Timing((int(last) - int(first)) / (float(end) - float(start)), seconds, peak / 2**20)


def contestants(name: str, options: argparse.Namespace, folder: Path) -> dict[str, list[list[str]]]:
    """Each one's commands. Where there are several, its quickest counts."""
    config = WORKLOADS[name]
    if name == "U1" and options.unity_config:
        config = yaml.safe_load(options.unity_config.read_bytes())
    for behavior in filter(
        None, [config.get("default_settings"), *config.get("behaviors", {}).values()]
    ):
        behavior["max_steps"] = int(float(behavior["max_steps"]) * options.scale)
        behavior["summary_freq"] = behavior["max_steps"] // SUMMARIES
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    flags = ["config.yaml", "--seed", "1", "--force"]
    if name == "U1":
        flags += ["--env", str(options.unity_build.absolute()), "--no-graphics"]
    commands = {"rltrain": [[sys.executable, "-m", "rltrain", "run", *flags]]}
    if name == "U1" and options.mlagents_learn:
        commands["mlagents-learn"] = [
            [*shlex.split(options.mlagents_learn), *flags, "--run-id=peer"]
        ]
    if name != "U1" and options.peer_python:
        peer = [options.peer_python, str(Path(__file__).absolute().with_name("benchmark_peer.py"))]
        for library in ["stable_baselines3", "sbx"][: 1 + options.sbx]:
            commands[library] = [[*peer, library, json.dumps(config), threads] for threads in "12"]
    return commands


def compare(name: str, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        commands = contestants(name, options, folder := Path(temporary))
        timings: dict[str, list[Timing]] = {each: [] for each in commands}
        for _ in range(options.repeats):  # in turns, since a machine's speed drifts
            for each, choices in commands.items():
                timing, quickest = max((measure(command, folder), command) for command in choices)
                timings[each].append(timing)
                commands[each] = [quickest]
    medians = {
        each: Timing(*map(median, zip(*runs, strict=True))) for each, runs in timings.items()
    }
    ours = medians["rltrain"]
    for each, (steady, seconds, megabytes) in medians.items():
        ratios = (
            "| |"
            if each == "rltrain"
            else f"{ours.steady / steady:.1f} | {seconds / ours.seconds:.1f} |"
        )
        print(
            f"| {name} | {each} | {steady:,.0f} | {seconds:.1f} | {megabytes:.0f} | {ratios}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--peer-python", help="an interpreter that has the peers")
    parser.add_argument("--sbx", action="store_true", help="time SBX too")
    parser.add_argument("--mlagents-learn", help="the command that starts ML-Agents' trainer")
    parser.add_argument("--unity-build", type=Path)
    parser.add_argument("--unity-config", type=Path, help="a config to time in place of U1's")
    parser.add_argument("--repeats", type=int, default=3, help="the median is given")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every run's steps")
    options = parser.parse_args()
    if "U1" in options.workloads and not options.unity_build:
        parser.error("U1 needs --unity-build")
    print("| Task | Trainer | Steady steps/s | Command, s | Peak MB | Gain, steady | Gain, whole |")
    print("|---|---|---|---|---|---|---|")
    for name in dict.fromkeys(options.workloads):
        compare(name, options)


if __name__ == "__main__":
    main()
