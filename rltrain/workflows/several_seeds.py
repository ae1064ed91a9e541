"""Training one config with several seeds, each in a process of its own."""

import io
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import attrs

from rltrain.config.settings import RunSettings
from rltrain.errors import RunError, UsageError
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.folder_claim import refuse_earlier_run
from rltrain.outputs.stored_settings import LaunchInputs, initialized_from
from rltrain.processes import guard
from rltrain.processes.interrupts import stop_requests
from rltrain.processes.resources import usable_cores
from rltrain.processes.watchdog import TICK
from rltrain.workflows.chosen_config import chosen_config
from rltrain.workflows.config_layers import ConfigLayers
from rltrain.workflows.launch import has_finished, prepare_launch

logger = logging.getLogger(__name__)

Prepared = tuple[RunSettings, LaunchInputs]


def run_seeds(
    layers: ConfigLayers, seeds: Sequence[int], jobs: int, demo: Path | None = None
) -> None:
    """Train with each seed, `jobs` at a time. All settings are read before the first begins."""
    prepared = _prepare(layers, seeds, demo)
    mode = layers.preview().checkpoint_settings
    if (jobs := min(jobs, len(seeds))) > 1:
        threads = max(1, usable_cores() // jobs)
        prepared = {seed: _with_threads(run, threads) for seed, run in prepared.items()}
    with stop_requests() as stop, ThreadPoolExecutor(jobs) as pool:
        runs = {seed: pool.submit(_run, prepared[seed], seed, stop) for seed in seeds}
        for run in runs.values():
            while wait([run], TICK).not_done:  # Windows takes no Ctrl-C during an endless wait
                pass
    if failed := {seed: status for seed, run in runs.items() if (status := run.result())}:
        kind = UsageError if set(failed.values()) == {UsageError.exit_status} else RunError
        raise kind(f"The runs of these seeds failed: {', '.join(map(str, failed))}.")
    pattern = Path(mode.results_dir, f"{mode.run_id}-*")
    logger.info('To compare the runs: rltrain report "%s" -o report.html', pattern)


def _prepare(layers: ConfigLayers, seeds: Sequence[int], demo: Path | None) -> dict[int, Prepared]:
    mode = layers.preview().checkpoint_settings
    ids = {seed: f"{mode.run_id}-{seed}" for seed in seeds}
    begun = [seed for seed in seeds if any(Path(mode.results_dir, ids[seed]).glob("*/*.pt"))]

    def prepare(seed: int, run_id: str, resume: bool, may_extend: bool = False) -> Prepared:
        own: dict[str, object] = {"env_settings.seed": seed, "checkpoint_settings.run_id": run_id}
        if mode.resume and not resume:
            own["checkpoint_settings.resume"] = False
        overrides = {path: x for path, x in layers.overrides.items() if path not in own} | own
        files = layers.curriculum, layers.sampler
        return prepare_launch(layers.config, overrides, *files, demo=demo, may_extend=may_extend)

    def start_like_the_first(seed: int) -> Prepared:
        """A seed that an interrupted command never came to gets the settings of the others."""
        first = ids[begun[0]]
        settings, launch = prepare(seed, first, resume=True)
        origin = initialized_from(RunFolder(Path(mode.results_dir, first)))
        start = attrs.evolve(
            settings.checkpoint_settings, run_id=ids[seed], resume=False, initialize_from=origin
        )
        return attrs.evolve(settings, checkpoint_settings=start), launch

    if mode.resume and begun:
        # Seeds must end alike, so none goes on to a later max_steps until all have finished.
        folders = [RunFolder(Path(mode.results_dir, run_id)) for run_id in ids.values()]
        have_all_finished = len(begun) == len(seeds) and all(
            has_finished(each, ConfigLayers(each.configuration).preview()) for each in folders
        )
        return {
            seed: prepare(seed, ids[seed], resume=True, may_extend=have_all_finished)
            if seed in begun
            else start_like_the_first(seed)
            for seed in seeds
        }
    if layers.config is None:
        for run_id in ids.values():
            refuse_earlier_run(attrs.evolve(mode, run_id=run_id))
        anew = {**layers.overrides, "checkpoint_settings.resume": False}
        with chosen_config(attrs.evolve(layers, overrides=anew), demo, shares_config=True) as found:
            layers, _ = found
    return {seed: prepare(seed, ids[seed], resume=False) for seed in seeds}


def _with_threads(run: Prepared, threads: int) -> Prepared:
    settings, launch = run
    torch = attrs.evolve(
        settings.torch_settings, threads=settings.torch_settings.threads or threads
    )
    return attrs.evolve(settings, torch_settings=torch), launch


def _run(run: Prepared, seed: int, stop: threading.Event) -> int:
    """Train in a process of its own, with the seed before each line of its log. Give its status."""
    if stop.is_set():
        return 0
    command = [sys.executable, "-m", "rltrain", "run-seed"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdin and process.stderr
        guard.watch(process.pid)
        threading.Thread(target=_pass_on_stop, args=[stop, process], daemon=True).start()
        with suppress(OSError), process.stdin:  # if it has ended, its status tells
            pickle.dump(run, process.stdin)
        for line in io.TextIOWrapper(process.stderr, "utf-8", "replace"):
            sys.stderr.write(f"[seed {seed}] {line}")
    return 0 if stop.is_set() else process.returncode


def _pass_on_stop(stop: threading.Event, process: "subprocess.Popen[bytes]") -> None:
    """Ask the run to save and stop. On Windows it shares the console, and so has been asked."""
    stop.wait()
    if os.name != "nt":
        process.terminate()
