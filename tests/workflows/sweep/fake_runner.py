"""Runs that train nothing. Their score is the `x` of the environment's arguments."""

import os
import time

from rltrain.config.loading import load_settings
from rltrain.errors import RunError
from rltrain.workflows.sweep.pruner import Pruner
from rltrain.workflows.sweep.state import Outcome

LUCKY = 7  # scores 100 on the seed 0, and nothing on any other


class FakeRunner:
    def run(self, job):
        run = load_settings(job.config, overrides=job.overrides)
        x = run.env_settings.env_kwargs["x"]
        if x == "raise":
            raise RunError("It broke.")
        if x == "die":
            os._exit(9)
        if x in ("hang", "sleep"):
            time.sleep(60)
        score = 100.0 * (run.env_settings.seed == 0) if x == LUCKY else float(x)
        pruner = Pruner(run, job.behavior, job.thresholds)
        pruned = any(pruner("Walk", step, score) for step in range(20, 101, 20))
        return Outcome(None if pruned else score, pruner.curve)

    def close(self):
        pass
