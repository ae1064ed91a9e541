"""Writes the requests for one behaviour that workers play, and takes in their results."""

from collections import deque
from pathlib import Path

import attrs

from rltrain.training.distributed.messages import BehaviorRequest, Weights, WorkerConfig, weights_of
from rltrain.training.distributed.shared_weights import SharedWeights
from rltrain.training.self_play.base import Snapshot
from rltrain.training.trainers.base import RolloutResult, Trainer


class Collector:
    """Tells each worker how to play the behaviour, and hands the results to its trainer.

    With `shared_weights`, the path of a file, the workers update the weights in that file. The
    trainer then makes no updates, and only copies their result.
    """

    def __init__(self, trainer: Trainer, workers: int, shared_weights: Path | None) -> None:
        self.trainer, self.workers, self._path = trainer, workers, shared_weights
        self._teams: list[int] = []
        self._shared = shared_weights and SharedWeights(trainer.algorithm, shared_weights)
        if self._shared:
            trainer.leave_learning_to_workers()
        self._versions: dict[int, tuple[int, int]] = {}  # of the weights that each worker has
        # By worker, the self-play opponents of each request that it has yet to answer.
        self._rivals = [deque[list[Snapshot]]() for _ in range(workers)]

    def add_team(self, team: int) -> None:
        if team not in self._teams:
            self._teams.append(team)

    def request(self, worker: int) -> BehaviorRequest:
        trainer, hyper = self.trainer, self.trainer.settings.hyperparameters
        config = None
        if worker not in self._versions:
            own = hyper.for_worker(worker, self.workers)
            settings = attrs.evolve(trainer.settings, hyperparameters=own)
            is_first_learner = self._shared and not trainer.algorithm.gradient_steps
            protection = trainer.algorithm.protection() if is_first_learner else None
            earlier_steps = trainer.actor.earlier_steps
            fixed = list(trainer.simultaneous_play.fixed) if trainer.simultaneous_play else []
            config = WorkerConfig(
                trainer.name, trainer.spec, settings, self._path, earlier_steps, protection, fixed
            )

        weights: Weights = {}
        version = trainer.algorithm.gradient_steps, trainer.rows_normalized
        if config or (self._versions[worker] != version and not self._shared):
            needs_critics = self._shared or hyper.workers_prioritize
            weights = weights_of(trainer.algorithm, "" if needs_critics else "policy.")
        self._versions[worker] = version

        teams = {team: self._opponent(team) for team in self._teams}
        play = trainer.alternating_play
        self._rivals[worker].append(play.rules.rivals() if play else [])
        quota = hyper.steps_between_reports(self.workers)
        return BehaviorRequest(
            config,
            weights,
            teams,
            trainer.learning,
            trainer.steps,
            trainer.ring.time,
            quota,
            attrs.astuple(trainer.algorithm.annealing),
        )

    def add_result(self, worker: int, result: RolloutResult, *, outdated: bool) -> None:
        self.trainer.ingest(worker, result, self._rivals[worker].popleft(), outdated=outdated)
        if self._shared and self.trainer.learning:  # a finished trainer keeps its last weights
            self._shared.fetch()

    def forget(self, worker: int) -> None:
        """Drop what is known of a worker that has failed, so that another can take its index."""
        self.trainer.abandon_worker(worker)
        self._versions.pop(worker, None)
        self._rivals[worker].clear()

    def _opponent(self, team: int) -> Weights | None:
        self_play = self.trainer.alternating_play
        if self_play and self_play.opponent(team):
            return weights_of(self_play.opponents[team].policy)
        return None
