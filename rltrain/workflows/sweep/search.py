"""A whole sweep: the trials, then the best of them against the base on fresh seeds."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

from attrs import Factory, define

from rltrain.config.space import values_at
from rltrain.config.sweep import Sweep
from rltrain.outputs.files import write_bytes, write_json
from rltrain.processes.child import Child
from rltrain.processes.cluster import Cluster
from rltrain.processes.interrupts import stop_requests
from rltrain.workflows.sweep.job import Job
from rltrain.workflows.sweep.pool import JobPool, StartChild
from rltrain.workflows.sweep.proposals import propose
from rltrain.workflows.sweep.pruner import pruning_thresholds
from rltrain.workflows.sweep.ranking import describe, finalists, one_line, results_of
from rltrain.workflows.sweep.state import Outcome, SweepFolder, SweepState, Trial

logger = logging.getLogger(__name__)

Run = tuple[Trial, int]  # a trial and a seed


def run_sweep(
    sweep: Sweep, folder: SweepFolder, *, force: bool = False, cluster: str | None = None
) -> dict[str, Any]:
    """Begin the sweep or go on with it, until it is finished or stopped, and return its results."""
    settings = sweep.settings
    with ExitStack() as stack:
        stop = stack.enter_context(stop_requests())
        start_child: StartChild = stack.enter_context(Cluster(cluster)).child if cluster else Child
        sweep_state = stack.enter_context(folder.claim(sweep, force))
        pool = JobPool(start_child, settings.parallel, settings.budget.run_minutes)
        stack.enter_context(closing(pool))
        if sweep_state.trials:
            logger.info("Going on with the %d trials in %s.", len(sweep_state.trials), folder.path)
        # A node's disk may hold the runs of an older sweep by this name.
        Search(sweep, folder, sweep_state, pool, stop, may_resume=not cluster).run()

        results = results_of(sweep_state, settings, finished=not stop.is_set())
        write_json(folder.results, results)
        if best := results["best"]:
            write_bytes(folder.best, sweep.yaml_with(best["settings"]).encode())
        return results


@define
class Search:
    """Starts a sweep's runs and records their outcomes: first the trials, then the finalists."""

    sweep: Sweep
    folder: SweepFolder
    sweep_state: SweepState
    pool: JobPool
    stop: threading.Event
    may_resume: bool
    _space_exhausted: bool = False  # every point was tried, which takes a second to find out
    _origin: float = Factory(
        lambda self: time.monotonic() - self.sweep_state.seconds, takes_self=True
    )

    def run(self) -> None:
        settings = self.sweep.settings
        self._run_all(self._next_of_search)
        best_trials = finalists(self.sweep_state, settings)
        self._run_all(lambda: self._next_of(best_trials, settings.fresh_seeds))
        self._save()

    def _run_all(self, next_run: Callable[[], Run | None]) -> None:
        # A signal that reaches the children too must not be taken for their failure.
        while not self.stop.is_set():
            for trial, seed, outcome in self.pool.ended():
                trial.add_outcome(seed, outcome)
                self._save()
                self._log_outcome(trial, seed, outcome)
            while self.pool.has_room and (run := next_run()):
                self.pool.start(*run, self._job(*run))
            if not self.pool.running:
                return
            self.pool.wait()

    def _next_of(self, trials: Sequence[Trial], seeds: Sequence[int]) -> Run | None:
        running = self.pool.running
        for trial in (each for each in trials if each.state(seeds) == "unfinished"):
            for seed in seeds:
                if seed not in trial.runs and (trial.number, seed) not in running:
                    return trial, seed
                if seed not in trial.runs and self._thresholds(seed):
                    break  # the others wait to see whether this one is pruned
        return None

    def _next_of_search(self) -> Run | None:
        settings, trials = self.sweep.settings, self.sweep_state.trials
        if run := self._next_of(trials, settings.trial_seeds):
            return run
        late = time.monotonic() - self._origin > 60 * (settings.budget.minutes or math.inf)
        if self._space_exhausted or len(trials) >= settings.budget.trials or (trials and late):
            return None
        if (point := propose(settings, trials)) is None:
            self._space_exhausted = True
            return None
        trial = self.sweep_state.add_trial(point)
        self._save()
        logger.info("%s begins: %s.", trial.name, describe(values_at(point, settings.search)))
        return trial, settings.trial_seeds[0]

    def _thresholds(self, seed: int) -> dict[int, float]:
        """The scores below which a run is pruned. Only a trial's first run has any.

        With a curriculum there are none, since scores from different lessons do not compare.
        """
        settings, parameters = self.sweep.settings, self.sweep.base.environment_parameters
        has_lessons = any(len(each.curriculum) > 1 for each in parameters.values())
        if not settings.prune or has_lessons or seed != settings.trial_seeds[0]:
            return {}
        return pruning_thresholds(
            [run.curve for each in self.sweep_state.trials for run in each.outcomes([seed])]
        )

    def _job(self, trial: Trial, seed: int) -> Job:
        settings = self.sweep.settings
        shares_cores = settings.parallel > 1 and not self.sweep.base.torch_settings.threads
        overrides = {
            **({"torch_settings.threads": 1} if shares_cores else {}),
            **values_at(trial.point, settings.search),
            "env_settings.seed": seed,
        }
        return Job(
            config=self.sweep.config,
            overrides=overrides,
            results_dir=str(self.folder.results_dir),
            run_id=self.folder.id_of(trial, seed),
            may_resume=self.may_resume,
            episodes=settings.episodes,
            behavior=settings.behavior,
            measure=self.sweep_state.measure,
            thresholds=self._thresholds(seed),
        )

    def _save(self) -> None:
        self.sweep_state.seconds = time.monotonic() - self._origin
        self.folder.save(self.sweep_state)

    def _log_outcome(self, trial: Trial, seed: int, outcome: Outcome) -> None:
        if outcome.error:
            logger.warning("%s failed on seed %d: %s", trial.name, seed, one_line(outcome.error))
        elif outcome.score is None:
            logger.info("%s is pruned.", trial.name)
        else:
            fresh = "fresh " if seed in self.sweep.settings.fresh_seeds else ""
            logger.info("%s scores %.3f on %sseed %d.", trial.name, outcome.score, fresh, seed)
