"""Let the disk fail under a run: it must say so, and keep or use its last good checkpoint."""

import errno
import io
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count, product
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

import yaml
from click.testing import CliRunner

from rltrain.cli.main import main
from scripts.drills.results import DrillResults
from tests.workflows.runs import Run, behavior

SMALL = 50_000_000  # bytes
A_WHILE, FOR_GOOD = 3, 10**9  # tries that fail
SETTINGS = behavior(
    trainer_type="dqn",
    hyperparameters={"batch_size": 8, "buffer_init_steps": 70, "save_replay_buffer": True},
    evaluation={"interval": 50, "episodes": 1},
    checkpoint_interval=50,
    keep_checkpoints=2,
)
# Files that another program holds, and whether the run can do without changing them.
HELD = {
    "checkpoint.pt": True,
    "training_status.json": True,
    "A.onnx": True,
    "A-50.pt": True,  # which is due for removal
    "timers.json": True,
    "A-150.pt": False,
    "A-150.replay.npz": True,
    "configuration.yaml": False,
    "manifest.json": False,
    "summary.json": True,
    "events.out.tfevents.*": True,
}
DAMAGES: dict[str, Callable[[bytes, bytes], bytes]] = {  # of a file, given one of its tensors
    "emptied": lambda data, _: b"",
    "cut in half": lambda data, _: data[: len(data) // 2],
    "with a weight zeroed": lambda data, tensor: data.replace(tensor, bytes(4) + tensor[4:]),
}

Refusal = Callable[[Path], int]  # gives an error number for a change to this file, or 0


def drill(folder: Path, random: Random, results: DrillResults, moments: int) -> None:
    """Each case resumes a run of 100 steps. Each kind of fault gets at most `moments` cases."""
    original, numbers = short_run(folder, "original"), count()
    original.train()

    def cases(kind: str, choices: list[Any]) -> Iterator[tuple[Run, Any]]:
        for choice in random.sample(choices, min(moments, len(choices))):
            run = short_run(folder, str(next(numbers)))
            shutil.copytree(original.path, run.path)
            results.counts[kind] += 1
            yield run, choice

    for kind, number in (("full disks", errno.ENOSPC), ("unwritable folders", errno.EACCES)):
        for run, changes in cases(kind, list(range(60))):
            with results.case(f"{kind}, after {changes} changes"):
                _fail_after(run, changes, number)
    for kind, tries in (("files held for a while", A_WHILE), ("files held for good", FOR_GOOD)):
        for run, name in cases(kind, list(HELD)):
            with results.case(f"{kind}: {name}"):
                hold(run, name, tries)
    copies = [("A-100.pt",), ("A-100.pt", "checkpoint.pt")]
    for run, (damage, names) in cases("damaged checkpoints", list(product(DAMAGES, copies))):
        with results.case(f"{' and '.join(names)} {damage}"):
            _damage(run, names, DAMAGES[damage])


def fill(folder: Path, random: Random, results: DrillResults) -> None:
    """Train with less and less room on a real disk, and then free it."""
    if shutil.disk_usage(folder).total > SMALL:
        raise SystemExit(f"The disk of {folder} is too large to fill.")
    run, ballast = short_run(folder, "run"), folder / "ballast"
    run.train()
    for room in [*sorted(random.choices(range(150_000), k=9), reverse=True), 0]:
        with results.case(f"{room} bytes free"):
            _configure(run)
            ballast.write_bytes(bytes(max(0, shutil.disk_usage(folder).free - room)))
            status, said = _resume(run, max_steps=10**6)
            ballast.unlink()
            assert status == 1 and os.strerror(errno.ENOSPC) in said, said
            _check_kept(run)
            results.counts["full disks"] += 1


def _fail_after(run: Run, changes: int, number: int) -> None:
    made = count()
    _configure(run)
    with _refusing(run, lambda _: number * (next(made) >= changes)):
        status, said = _resume(run)
    assert status == 1, said
    assert re.search(rf"\[ERROR\] Cannot write .*{os.strerror(number)}", said), said
    _check_kept(run)


def hold(run: Run, name: str, tries: int) -> None:
    tried = count()
    _configure(run)
    with _refusing(run, lambda path: errno.EACCES * (path.match(name) and next(tried) < tries)):
        status, said = _resume(run)
    assert next(tried), "the run never touched it"
    if tries == A_WHILE:
        assert status == 0 and "Cannot" not in said, said
    else:
        assert status == (0 if HELD[name] else 1), said
        assert re.search(rf"Cannot (write|remove) .*{name}", said), said
    _check_kept(run, least=100 if status else 200)


def _damage(run: Run, names: tuple[str, ...], damage: Callable[[bytes, bytes], bytes]) -> None:
    tensor = run.checkpoint().state["policy.body.layers.0.weight"].numpy().tobytes()
    for path in (run.path / "A" / name for name in names):
        path.write_bytes(damage(path.read_bytes(), tensor))
    _configure(run)
    status, said = _resume(run)
    assert status == 0 and ("A-100.pt is damaged" in said) == ("checkpoint.pt" in names), said
    assert (run.path / "run_logs" / "backup" / "A" / "A-100.pt").exists()
    assert f"from step {50 if 'checkpoint.pt' in names else 100}." in said, said
    _check_kept(run, least=200)


def _check_kept(run: Run, least: int = 100) -> None:
    """With the disk mended, the run goes on from its last commit and its curve is whole."""
    steps = run.log("manifest")["checkpoints"]["A"][-1]["steps"]
    assert run.checkpoint(file=f"A-{steps}.pt").progress["steps"] >= least
    last = steps // 50 * 50 + 50
    status, said = _resume(run, last)
    assert status == 0 and f"from step {steps}." in said and "fills again" not in said, said
    assert [step for step, _ in run.curve()] == list(range(50, last + 1, 50)), run.curve()
    assert not list(run.path.rglob("*.partial"))
    assert len(list(run.path.glob("A/*.npz"))) == 1


def short_run(folder: Path, name: str) -> Run:
    run = Run(folder, name, branches=1, step_size=1)
    run.config["behaviors"]["A"] = SETTINGS
    return run


def _configure(run: Run) -> None:
    run.path.with_suffix(".yaml").write_text(yaml.safe_dump(run.config), "utf-8")


def _resume(run: Run, max_steps: int = 200) -> tuple[int, str]:
    words = ["run", str(run.path.with_suffix(".yaml")), "--resume"]
    words += ["--set", f"behaviors.A.max_steps={max_steps}"]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    return result.exit_code, result.stderr


@contextmanager
def _refusing(run: Run, refusal: Refusal) -> Iterator[None]:
    """Make file operations in the run's folder fail as `refusal` says, and skip all pauses."""
    replace, unlink, open_file = Path.replace, Path.unlink, Path.open

    def ask(path: Path, needs_room: bool = False) -> None:
        number = refusal(path) if path.is_relative_to(run.path) else 0
        if number and (number == errno.ENOSPC) == needs_room:
            raise OSError(number, os.strerror(number), str(path))

    class File(io.FileIO):
        def write(self, data: Any) -> int:
            half = super().write(bytes(data)[: len(data) // 2])
            ask(Path(self.name), needs_room=True)
            return half + super().write(bytes(data)[half:])

    def opening(path: Path, mode: str = "r", *others: Any, **named: Any) -> Any:
        if mode not in ("wb", "ab"):
            return open_file(path, mode, *others, **named)
        ask(path)
        return io.BufferedWriter(File(path, mode))

    def replacing(path: Path, target: Path) -> Path:
        ask(target)
        return replace(path, target)

    def unlinking(path: Path, missing_ok: bool = False) -> None:
        with suppress(*[FileNotFoundError] * missing_ok):
            path.stat()
            ask(path)
            unlink(path)

    with (
        patch.multiple(Path, open=opening, replace=replacing, unlink=unlinking),
        patch("time.sleep"),
    ):
        yield
