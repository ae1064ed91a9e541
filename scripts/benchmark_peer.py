"""One of benchmark.py's jobs in Stable-Baselines3 or SBX. It runs in the peers' interpreter."""

import argparse
import importlib
import json
import os
import time
from collections import deque
from statistics import fmean

import torch  # which SBX imports too, through Stable-Baselines3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env


class Summaries(BaseCallback):
    """Prints a line after the update that follows each multiple of `period` steps."""

    def __init__(self, period: int) -> None:
        super().__init__()
        self.period, self.due, self.began = period, period, time.perf_counter()

    def _on_rollout_start(self) -> None:
        if (steps := self.model.num_timesteps) >= self.due:
            print(f"Peer. Step: {steps}. Time Elapsed: {time.perf_counter() - self.began:.3f} s.")
            self.due = (steps // self.period + 1) * self.period

    _on_training_end = _on_rollout_start

    def _on_step(self) -> bool:
        return True


class StopWhenSolved(BaseCallback):
    """Stops training by the same rule as rltrain's `stop: {reward: mark}`."""

    def __init__(self, mark: float) -> None:
        super().__init__()
        self.mark, self.returns = mark, deque[float](maxlen=100)

    def _on_step(self) -> bool:
        ended = [info["episode"]["r"] for info in self.locals["infos"] if "episode" in info]
        self.returns.extend(ended)
        if ended and len(self.returns) == 100 and (mean := fmean(self.returns)) >= self.mark:
            print(f"Peer has reached a reward of {mean:.3f}.", flush=True)
            return False
        return True


def limit_threads(library: str, threads: int) -> None:
    if library != "sbx":
        torch.set_num_threads(threads)
    elif hasattr(os, "sched_setaffinity"):  # JAX has no setting: it takes all the cores it may use
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("job", type=json.loads)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    job, seed = options.job, options.seed

    os.environ["JAX_PLATFORMS"] = "cpu"
    limit_threads(options.library, options.threads)
    algorithm = getattr(importlib.import_module(options.library), job["algorithm"])
    falling = {
        name: lambda remaining, start=start: start * remaining
        for name, start in job.get("falling_to_zero", {}).items()
    }
    environment = make_vec_env(job["env"], job["copies"], seed=seed)
    model = algorithm(
        "MlpPolicy", environment, seed=seed, device="cpu", **job["settings"], **falling
    )
    watcher = StopWhenSolved(job["mark"]) if "mark" in job else Summaries(job["summary_freq"])
    model.learn(job["steps"], watcher)


if __name__ == "__main__":
    main()
