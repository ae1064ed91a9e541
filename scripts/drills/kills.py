"""Kill a run again and again. Each time it must resume from all that it had committed."""

import re
import shutil
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

import psutil
import yaml

from rltrain.outputs.replay_file import REPLAY, StoredArray, open_replay
from rltrain.specs import Array
from scripts.drills.results import DrillResults
from tests.workflows.runs import Run

ROOT = Path(__file__).parents[2]
SCENARIOS = yaml.safe_load(Path(__file__).with_name("scenarios.yaml").read_bytes())
SUMMARY, CHECKPOINT, RATE = 100, 270, 1e-3
STEPS_PER_KILL, FINAL_STEPS = 400, 2000
COMMON = {
    "hyperparameters": {
        "batch_size": 20,
        "buffer_size": 40,
        "learning_rate": RATE,
        "learning_rate_schedule": "linear",
    },
    "network_settings": {"hidden_units": 8},
    "time_horizon": 10,
    "summary_freq": SUMMARY,
    "checkpoint_interval": CHECKPOINT,
    "keep_checkpoints": 2,
}


def read_replay(path: Path) -> dict[str, Array]:
    """The whole file in memory, for inspecting it."""
    with open_replay(path) as arrays:
        return {name: x.whole() if isinstance(x, StoredArray) else x for name, x in arrays.items()}


def drill(
    folder: Path,
    random: Random,
    results: DrillResults,
    kills: int,
    scenarios: Collection[str] = SCENARIOS,
) -> None:
    """Kill a run of each scenario `kills` times, every other time during a save."""
    for name in scenarios:
        span = kills * STEPS_PER_KILL
        run = _run_of(name, folder, span + FINAL_STEPS)
        with results.case(name):
            counters = []
            for number, step in enumerate(sorted(random.choices(range(span), k=kills))):
                saving = number % 2 == 0
                calls = random.randrange(45 if saving else 10_000)
                reached, doing = _kill(run, step, calls, saving)
                counters.append(_check_resume(run, reached))
                results.counts[f"kills of {name}, while {doing}"] += 1
            run.train(resume=True)
            counters.append(_check_resume(run, span + FINAL_STEPS))
            for column in zip(*counters, strict=True):
                assert list(column) == sorted(column), f"a counter went back: {column}"
            for behavior in run.config["behaviors"]:
                _check_curves(run, behavior, span + FINAL_STEPS)
                assert len(list(run.path.glob(f"{behavior}/*{REPLAY}"))) <= 1, "old replay is left"
            assert not list(run.path.rglob("*.partial")), "half-written files are left"


def _run_of(scenario: str, folder: Path, max_steps: int) -> Run:
    run, own = Run(folder, scenario), SCENARIOS[scenario]
    run.config |= own | {"env_settings": own["env_settings"] | {"seed": 1}}
    run.config["behaviors"] = {
        name: COMMON
        | {
            key: COMMON.get(key, {}) | value if isinstance(value, dict) else value
            for key, value in settings.items()
        }
        | {"max_steps": max_steps}
        for name, settings in own["behaviors"].items()
    }
    return run


def _kill(run: Run, step: int, calls: int, saving: bool) -> tuple[int, str]:
    """Give the last step that the run had reported, and what it was doing."""
    config, log = run.path.with_suffix(".yaml"), run.path.with_suffix(".log")
    config.write_text(yaml.safe_dump(run.config), "utf-8")
    command = [sys.executable, "-m", "scripts.drills.halting_run", step, calls, int(saving), config]
    command += ["--resume"] * run.path.exists()
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        log.open("wb") as errors,
        psutil.Popen(list(map(str, command)), stderr=errors, cwd=ROOT, **pipes) as victim,
    ):
        moment = victim.stdout.readline().split()
        assert moment, f"it ended before its moment:\n{log.read_text(errors='replace')}"
        family = victim.children(recursive=True)
        victim.kill()
    assert not (left := _survivors(family)), f"processes outlived the run: {left}"
    said = log.read_text(errors="replace")
    assert not re.search("damaged|missing|fills again|afresh|the beginning", said), said
    return int(moment[0]), moment[1]


def _survivors(family: list[psutil.Process]) -> list[list[str]]:
    commands = []
    for process in psutil.wait_procs(family, timeout=30)[1]:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                commands.append(process.cmdline())
                process.kill()
    return commands


def _check_resume(run: Run, reached: int) -> list[int]:
    """A copy that resumes and saves at once must save what it found. Give the counters."""
    copy = Run(run.path.parent, "copy")
    shutil.rmtree(copy.path, ignore_errors=True)
    shutil.copytree(run.path, copy.path)
    copy.config = run.config | {"checkpoint_settings": copy.config["checkpoint_settings"]}
    copy.train(resume=True, max_steps=0)

    manifest, again = run.log("manifest"), copy.log("manifest")
    for key in ("seed", "lessons", "learning_team"):
        assert again[key] == manifest[key], f"{key} changed"
    counters = list(manifest["lessons"].values())
    for name, records in manifest["checkpoints"].items():
        steps = records[-1]["steps"]
        assert steps >= reached - CHECKPOINT - SUMMARY, f"{reached - steps} steps were lost"
        before, after = run.checkpoint(name, f"{name}-{steps}.pt"), copy.checkpoint(name)
        assert plain(after.state) == plain(before.state), "weights or optimisers changed"
        expected = plain(before.progress)
        if (run.path / name / "best.pt").exists():  # a best found since the commit is remembered
            best = run.checkpoint(name, "best.pt").progress
            expected |= {"standing": best["standing"]} if best["steps"] > steps else {}
        assert plain(after.progress) == expected, "the progress changed"
        if getattr(before.settings.hyperparameters, "save_replay_buffer", False):
            # Replay is written after its checkpoint, so a kill may leave that of the one before.
            found, saved = _replay_rows(run, name), _replay_rows(copy, name)
            assert saved >= found >= steps - CHECKPOINT - SUMMARY, "replay was lost"
        counters += [before.progress[key] for key in ("steps", "episodes", "gradient_steps")]
    return counters


def _replay_rows(run: Run, behavior: str) -> int:
    files = run.path.glob(f"{behavior}/*{REPLAY}")
    return max((int(read_replay(path)["count"]) for path in files), default=0)


def _check_curves(run: Run, behavior: str, max_steps: int) -> None:
    events = run.events(behavior)
    curves = {tag: events.Scalars(tag) for tag in events.Tags()["scalars"]}
    for tag, points in curves.items():
        steps, values = [x.step for x in points], [x.value for x in points]
        assert steps == sorted(set(steps)), f"{tag} has a point twice, or out of order: {steps}"
        assert "Lesson" not in tag or values == sorted(values), f"{tag} went back: {values}"
    plotted = {point.step for points in curves.values() for point in points}
    assert not (gaps := set(range(SUMMARY, max_steps + 1, SUMMARY)) - plotted), f"gaps at {gaps}"
    for point in curves["Policy/Learning Rate"]:  # the mean since the point before
        scheduled_for = (1 - point.value / RATE) * max_steps
        assert abs(scheduled_for - point.step) < 2 * SUMMARY, f"off its schedule: {point}"


def plain(tree: Any) -> Any:
    """With lists for tensors, so that `==` compares it."""
    if isinstance(tree, dict):
        return {key: plain(each) for key, each in tree.items()}
    if isinstance(tree, list | tuple):
        return [plain(each) for each in tree]
    return tree.tolist() if hasattr(tree, "tolist") else tree
