"""Training one config with several seeds, each as a `rltrain run` of its own."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from rltrain.config.settings import RunSettings
from rltrain.errors import RunError, UsageError
from rltrain.processes.interrupts import stop_requests
from rltrain.processes.resources import usable_cores
from rltrain.processes.watchdog import TICK

logger = logging.getLogger(__name__)


def run_seeds(
    arguments: Sequence[str], settings: RunSettings, seeds: Sequence[int], jobs: int
) -> None:
    """Repeat `rltrain run` with these arguments for each seed, `jobs` at a time."""
    shared = []
    if settings.torch_settings.threads is None and (jobs := min(jobs, len(seeds))) > 1:
        shared = ["--set", f"torch_settings.threads={max(1, usable_cores() // jobs)}"]
    mode = settings.checkpoint_settings
    end = arguments.index("--") if "--" in arguments else len(arguments)

    def command(seed: int) -> list[str]:
        run_id = f"{mode.run_id}-{seed}"
        # A seed that an interrupted command never came to has nothing to resume.
        has_begun = any(Path(mode.results_dir, run_id).glob("*/*.pt"))
        options = [each for each in arguments[:end] if has_begun or each != "--resume"]
        own = ["--seeds=", f"--seed={seed}", f"--run-id={run_id}", *shared]  # the last one counts
        return [sys.executable, "-m", "rltrain", "run", *options, *own, *arguments[end:]]

    with stop_requests() as stop, ThreadPoolExecutor(jobs) as pool:
        runs = {seed: pool.submit(_run, command(seed), seed, stop) for seed in seeds}
        for run in runs.values():
            while wait([run], TICK).not_done:  # Windows takes no Ctrl-C during an endless wait
                pass
    if failed := {seed: status for seed, run in runs.items() if (status := run.result())}:
        kind = UsageError if set(failed.values()) == {UsageError.exit_status} else RunError
        raise kind(f"The runs of these seeds failed: {', '.join(map(str, failed))}.")
    pattern = Path(mode.results_dir, f"{mode.run_id}-*")
    logger.info('To compare the runs: rltrain report "%s" -o report.html', pattern)


def _run(command: list[str], seed: int, stop: threading.Event) -> int:
    """Run the command, showing its log with the seed before each line, and return its status."""
    if stop.is_set():
        return 0
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, encoding="utf-8", errors="replace"
    ) as process:
        threading.Thread(target=_pass_on, args=[stop, process], daemon=True).start()
        for line in process.stderr or ():
            sys.stderr.write(f"[seed {seed}] {line}")
    return 0 if stop.is_set() else process.returncode


def _pass_on(stop: threading.Event, process: "subprocess.Popen[str]") -> None:
    """Ask the run to save and stop. On Windows it shares the console, and so has been asked."""
    stop.wait()
    if os.name != "nt":
        process.terminate()
