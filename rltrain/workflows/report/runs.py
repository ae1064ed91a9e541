"""Reading the folders of runs, by rltrain or ML-Agents, and noting what is missing or damaged."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import attrs
from attrs import Factory, define

from rltrain.config.findings import Findings
from rltrain.config.loading import read_settings, settings_from_plain
from rltrain.config.settings import RunSettings
from rltrain.config.yaml_text import read_file
from rltrain.errors import UsageError
from rltrain.logs import readable
from rltrain.outputs.curve_reader import Point, read_curves
from rltrain.outputs.curves import EVENT_FILES
from rltrain.outputs.files import WINDOWS_PATH_LIMIT, long_path
from rltrain.outputs.folder import LOOP_PHASES, RunFolder

T = TypeVar("T")

REWARD, GROUP_REWARD = "Environment/Cumulative Reward", "Environment/Group Cumulative Reward"
LESSON = "Environment/Lesson Number/"  # and the parameter's name
PHASES = (*LOOP_PHASES, "other")
MLAGENTS_PHASES = {
    "env_step": "environment",
    "TrainerController._reset_env": "environment",
    "SubprocessEnvManager._take_step": "acting",
    "trainer_advance": "learning",
    "RLTrainer._checkpoint": "recording",
    "TrainerController._save_models": "recording",
}
NEVER_ENDED = "is still training, or was killed"
CUT_SHORT = {"interrupted": "was interrupted", "error": "ended with an error"}


@define(eq=False)
class Run:
    """What the report knows of one run: its settings, curves and times, and notes on its faults."""

    name: str
    tool: str
    settings: RunSettings | None = None
    curves: dict[str, dict[str, list[Point]]] = Factory(dict)  # by behaviour, then by tag
    phases: Mapping[str, float] = Factory(dict)  # seconds; ML-Agents keeps only its last launch's
    finished: bool = False
    notes: list[str] = Factory(list)  # each is a sentence that follows the run's name
    advice: list[str] = Factory(list)  # that it was given as it trained

    def add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def rename_behavior(self, old: str, new: str) -> None:
        self.curves = {new if key == old else key: x for key, x in self.curves.items()}
        if self.settings:
            entries = {new if key == old else key: x for key, x in self.settings.behaviors.items()}
            self.settings = attrs.evolve(self.settings, behaviors=entries)

    def steps(self, behavior: str) -> int:
        """The last step in the behaviour's curves."""
        curves = self.curves.get(behavior, {})
        return max((points[-1].step for points in curves.values()), default=0)


def read_runs(paths: Sequence[Path]) -> list[Run]:
    """Read the runs at these paths. Each is a run's folder, or has runs somewhere below it."""
    # Runs may lie at any depth, so the paths need room for any length.
    roots = [long_path(path, room=WINDOWS_PATH_LIMIT) for path in paths]
    for path, root in zip(paths, roots, strict=True):
        if not root.exists():
            raise UsageError(f"There is no {path}. Name a run's folder, or a folder of runs.")
    found = {root: list(_runs_below(root)) for root in map(_resolved, roots)}
    if not any(found.values()):
        raise UsageError(
            f"There is no run in {', '.join(map(str, paths))}. A run's folder is the one that "
            "holds run_logs and configuration.yaml, as in results/ppo."
        )
    folders = list(dict.fromkeys(each for path, runs in found.items() for each in runs or [path]))
    # Names leave out what all the paths begin with.
    shared = len(os.path.commonprefix([each.parent.parts for each in folders]))  # noqa: RUF071
    names = [Path(readable(str(Path(*each.parts[shared:])))).as_posix() for each in folders]
    runs = list(map(_read_run, map(RunFolder, folders), names))
    _match_lone_behaviors(runs)
    return runs


def _resolved(path: Path) -> Path:
    try:
        return path.resolve()
    except OSError:  # some drives on Windows cannot tell a path's final name
        return path.absolute()


def _runs_below(path: Path) -> Iterator[Path]:
    for parent, children, files in os.walk(path):
        if "sweep.json" in files and "replaced" in children:  # the earlier sweep that --force kept
            children.remove("replaced")
        children.sort(key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))  # 9, 10
        if RunFolder(Path(parent)).is_run():
            children.clear()
            yield Path(parent)


def _read_run(folder: RunFolder, name: str) -> Run:
    ours = folder.manifest.exists() or folder.summary.exists()
    run = Run(name, "rltrain" if ours else "ML-Agents")
    for behavior in sorted({path.parent for path in folder.path.glob(f"*/{EVENT_FILES}")}):
        if curves := _finite_curves(run, behavior):
            run.curves[behavior.name] = curves
    if failure := _read(run, folder.summary, _failure, ""):
        run.add_note(f"failed: {failure}")
    if not run.curves:
        empty = "has plotted nothing, so it is left out. Its first point comes at summary_freq."
        run.add_note(empty if folder.is_run() else "holds no run.")
        return run

    run.settings = _read(run, folder.configuration, _settings, None)
    run.phases = _read(run, folder.timers, _phases, {})
    run.advice = _read(run, folder.advice, _lines, [])
    if ours:
        unfinished = _read(run, folder.summary, partial(_why_unfinished, run), NEVER_ENDED)
    else:
        # ML-Agents writes its settings on leaving, and does not say why it left.
        unfinished = _short_of_max_steps(run) if folder.configuration.exists() else NEVER_ENDED
    run.finished = not unfinished
    if unfinished:
        steps = max(map(run.steps, run.curves))
        run.add_note(f"is unfinished: it {unfinished}. Its curves end at step {steps:,}.")
    if run.settings is None:
        note = "has no settings that can be read, so it is not grouped with any seed."
        if folder.configuration.exists():
            note += f" `rltrain check` on its {folder.configuration.name} gives the cause."
        run.add_note(note)
    return run


def _read(run: Run, path: Path, reader: Callable[[Path], T], absent: T) -> T:
    try:
        return reader(path) if path.exists() else absent
    except (UsageError, OSError, ValueError, LookupError, TypeError, AttributeError):
        run.add_note(f"has a {path.name} that is damaged, or from a newer version.")
        return absent


def _finite_curves(run: Run, folder: Path) -> dict[str, list[Point]]:
    curves, damaged = read_curves(folder)
    for path in damaged:
        run.add_note(f"has a damaged {folder.name}/{path.name}, which is read up to the fault.")
    if shared := {point.step: point for point in curves.pop(GROUP_REWARD, ())}:
        curves[REWARD] = [_plus(own, shared.get(own.step)) for own in curves.get(REWARD, ())]
    if curves and REWARD not in curves:
        cause = "no summary has seen an episode end. Is summary_freq above its steps?"
        run.add_note(f"has no reward for {folder.name}: {cause}")
    last = max((points[-1].step for points in curves.values() if points), default=0)
    if curves.get(REWARD) and (scored := curves[REWARD][-1].step) < last / 2:
        run.add_note(
            f"ended no episode of {folder.name} between the steps {scored:,} and {last:,}, so its "
            "final score is an early one. `rltrain eval` scores its last model."
        )
    if not all(math.isfinite(point.value) for point in curves.get(REWARD, ())):
        run.add_note(f"has NaN or infinite rewards for {folder.name}, which are left out.")
    finite = {
        tag: [point for point in points if math.isfinite(point.value)]
        for tag, points in curves.items()
    }
    return {tag: points for tag, points in finite.items() if points}


def _plus(own: Point, group: Point | None) -> Point:
    """Add the group reward to a point. The deviations are added too, which gives an upper bound."""
    if group is None:
        return own
    return own._replace(value=own.value + group.value, deviation=own.deviation + group.deviation)


def _settings(path: Path) -> RunSettings:
    """Read a run's settings as `rltrain check` does, but without logging its warnings."""
    findings = Findings()
    with suppress(UsageError):
        settings, _ = read_settings(path, {}, None, None, findings)
        findings.raise_errors()
        return settings
    # ML-Agents also runs settings that clash, which `check` refuses. They can still be compared.
    plain = read_file(path, Findings()).plain()
    for retired in ("load_model", "train_model"):  # ML-Agents still writes them
        plain["checkpoint_settings"].pop(retired, None)
    return settings_from_plain(plain)


def _lines(path: Path) -> list[str]:
    return list(dict.fromkeys(path.read_text("utf-8-sig", "replace").splitlines()))


def _phases(path: Path) -> dict[str, float]:
    """Read the seconds of each phase. A timer of no known phase counts toward its parent's."""
    seconds: Counter[str] = Counter()
    timers = [(json.loads(path.read_bytes()), "other")]
    while timers:
        timer, phase = timers.pop()
        seconds[phase] += timer["total"]
        for name, child in timer.get("children", {}).items():
            if not child.get("is_parallel"):  # as in another process
                seconds[phase] -= child["total"]
                timers.append((child, name if name in PHASES else MLAGENTS_PHASES.get(name, phase)))
    return {phase: seconds[phase] for phase in PHASES if 1e-6 < seconds[phase] < math.inf}


def _failure(path: Path) -> str:
    """The error that ended the run, without the lines of its traceback."""
    lines = (json.loads(path.read_bytes()).get("error") or "").splitlines()
    return " ".join(line for line in lines if not line.startswith((" ", "Traceback ")))


def _why_unfinished(run: Run, path: Path) -> str:
    summary = json.loads(path.read_bytes())
    if any(run.steps(name) > counts["steps"] for name, counts in summary["behaviors"].items()):
        return NEVER_ENDED  # the summary is of an earlier launch
    return CUT_SHORT.get(summary["stopped_because"], "")


def _short_of_max_steps(run: Run) -> str:
    if run.settings is None:
        return ""
    for name, entry in run.settings.behaviors.items():
        if name in run.curves and run.steps(name) + entry.summary_freq <= entry.step_limit:
            return "stopped before max_steps"
    return ""


def _match_lone_behaviors(runs: Sequence[Run]) -> None:
    """Give one name to the only behaviour of each run in the same environment."""
    names: dict[str, str] = {}
    for run in runs:
        if not run.settings or len(run.curves) != 1 or len(run.settings.behaviors) > 1:
            continue
        if env := run.settings.env_settings.env:
            [own] = run.curves
            run.rename_behavior(own, names.setdefault(env, own))
