"""Running one trainer's command, and reading its pace from ML-Agents' summary lines."""

import os
import re
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import yaml

Config = dict[str, Any]

SCRIPTS = Path(__file__).absolute().parents[1]
WORKLOADS = yaml.safe_load((SCRIPTS / "workloads.yaml").read_bytes())
RLTRAIN = [sys.executable, "-m", "rltrain", "run", "config.yaml"]
SUMMARY = re.compile(r"(\S+)\. Step: (\d+)\. Time Elapsed: ([\d.]+) s(.*)\n")
SCORE = re.compile(r"(\w[\w ]*): (-?\d+\.\d+)")
POLL_SECONDS, MEMORY_POLL_SECONDS = 0.02, 0.2


class Failed(Exception):
    """Raised when a run gives no measurement."""


class Summary(NamedTuple):
    """One summary line of a trainer's log."""

    behavior: str
    step: int
    seconds: float
    scores: dict[str, float]  # such as "Mean Reward"


def summaries_in(text: str) -> Iterator[Summary]:
    for behavior, step, seconds, rest in SUMMARY.findall(text):
        scores = {name: float(value) for name, value in SCORE.findall(rest)}
        yield Summary(behavior, int(step), float(seconds), scores)


def rate(first: Summary, last: Summary) -> float:
    return (last.step - first.step) / (last.seconds - first.seconds)


class Run(ExitStack):
    """A trainer's process, in a temporary folder with config.yaml. Leaving it removes both."""

    def __init__(
        self,
        command: list[str],
        config: Config,
        seed: int | None,
        variables: dict[str, str] | None = None,
    ) -> None:
        super().__init__()
        self.command = command if seed is None else [*command, "--seed", str(seed)]
        self.log, self.seconds, self.megabytes = "", 0.0, 0.0
        self.summaries: list[Summary] = []  # of the first behaviour to report
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        # A player may change its directory, so the files that it is to write have absolute paths.
        given = {k: v.replace("{folder}", str(folder)) for k, v in (variables or {}).items()}
        self.folder, env = folder, os.environ | given
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        self._began = self._memory_read_at = time.perf_counter()
        with (folder / "log.txt").open("wb") as file:
            try:
                self.process = psutil.Popen(
                    self.command, stdout=file, stderr=file, cwd=folder, env=env
                )
            except OSError as error:
                self.close()
                raise self.failure(str(error)) from error
        self._output = self.enter_context((folder / "log.txt").open(errors="replace"))
        self.callback(self._end)

    def wait(self, until: Callable[[], object] = lambda: False) -> bool:
        """Wait until the condition is met or the command ends. Return whether it was met."""
        while True:
            status, now = self.process.poll(), time.perf_counter()
            self.seconds = now - self._began
            self._read()
            if status:
                raise self.failure(f"its exit status is {status}")
            if (met := bool(until())) or status == 0:
                return met
            if now > self._memory_read_at + MEMORY_POLL_SECONDS:
                self._memory_read_at = now
                with suppress(psutil.Error):  # a process has just ended
                    self.megabytes = max(self.megabytes, memory_of(self.process) / 2**20)
            time.sleep(POLL_SECONDS)

    @property
    def steady(self) -> float:
        """Steps per second. Start-up and compilation lie before the first summary."""
        return rate(self.summaries[0], self.summaries[-1])

    def failure(self, cause: str) -> Failed:
        return Failed(f"{shlex.join(self.command)} failed: {cause}.\n{self.log[-2000:]}")

    def _read(self) -> None:
        last_line = self.log.rfind("\n") + 1  # which was not whole yet
        self.log += self._output.read()
        for summary in summaries_in(self.log[last_line:]):
            if not self.summaries or summary.behavior == self.summaries[0].behavior:
                self.summaries.append(summary)

    def _end(self) -> None:
        if self.process.poll() is None:
            for process in [self.process, *self.process.children(recursive=True)]:
                with suppress(psutil.Error):
                    process.kill()
            self.process.wait()


def timed(label: str, command: list[str], config: Config, seed: int) -> Run:
    """Run a command to its end, and check that it wrote enough summaries for a steady rate."""
    with Run(command, config, seed) as run:
        run.wait()
    if len({summary.seconds for summary in run.summaries}) < 2:
        raise run.failure("it is too short for two summaries")
    last = run.summaries[-1]
    note(f"{label}, seed {seed}: {last.step:,} steps, {run.steady:,.0f}/s, {run.seconds:.1f} s")
    return run


def memory_of(trainer: psutil.Process) -> int:
    """The bytes that a trainer and its children use. A child adds only its unshared pages."""
    return trainer.memory_info().rss + sum(
        each.memory_full_info().uss for each in descendants(trainer)
    )


def descendants(process: psutil.Process) -> Iterator[psutil.Process]:
    """The descendants of a process, without Unity's players and their descendants."""
    for child in process.children():
        if child.status() != psutil.STATUS_ZOMBIE and "--mlagents-port" not in child.cmdline():
            yield child
            yield from descendants(child)


def entries(config: Config) -> list[Config]:
    return list(
        filter(None, [config.get("default_settings"), *config.get("behaviors", {}).values()])
    )


def steps_of(config: Config) -> int:
    given = (entry["max_steps"] for entry in entries(config) if "max_steps" in entry)
    return int(max(map(float, given), default=500_000))


def changed(config: Config, **settings: Any) -> Config:
    """A copy in which every behaviour has these settings."""
    for entry in entries(config := deepcopy(config)):
        entry.update(settings)
    return config


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def note(text: str) -> None:
    print(f"{time.strftime('%X')} {text}", file=sys.stderr)
