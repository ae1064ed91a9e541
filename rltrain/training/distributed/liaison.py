"""The learner's side of one behaviour that workers play."""

from collections import deque
from pathlib import Path

import attrs

from rltrain.experience.stretches import Inlet
from rltrain.training.distributed.commons import Commons
from rltrain.training.distributed.messages import Briefing, Harvest, Part, Weights, weights_of
from rltrain.training.off_policy import ReplayTrainer
from rltrain.training.self_play import Player
from rltrain.training.trainer import Trainer


class Liaison:
    """Given a path for the commons, the workers do the learning, and the trainer only keeps up."""

    def __init__(self, trainer: Trainer, workers: int, commons: Path | None) -> None:
        self.trainer, self.workers, self._path = trainer, workers, commons
        self.teams: list[int] = []
        self._commons = commons and Commons(trainer.algorithm, commons)
        trainer.learns_elsewhere = commons is not None
        self._inlets = [Inlet(trainer.ring, worker) for worker in range(workers)]
        self._versions: dict[int, tuple[int, int]] = {}  # of the weights that each worker has
        self._rivals = [deque[list[Player]]() for _ in range(workers)]  # of each pending order

    def part(self, worker: int) -> Part:
        trainer, hyper = self.trainer, self.trainer.settings.hyperparameters
        briefing = None
        if worker not in self._versions:
            own = hyper.for_worker(worker, self.workers)
            settings = attrs.evolve(trainer.settings, hyperparameters=own)
            briefing = Briefing(trainer.name, trainer.spec, settings, self._path)

        weights: Weights = {}
        version = trainer.algorithm.gradient_steps, trainer.normalized
        if briefing or (self._versions[worker] != version and not self._commons):
            needs_critics = self._commons or hyper.workers_prioritize
            weights = weights_of(trainer.algorithm, "" if needs_critics else "policy.")
        self._versions[worker] = version

        teams = {team: self._opponent(team) for team in self.teams}
        self._rivals[worker].append(trainer.self_play.rules.rivals() if trainer.self_play else [])
        quota = hyper.steps_between_reports(self.workers)
        return Part(
            briefing, weights, teams, trainer.learning, trainer.steps, trainer.ring.time, quota
        )

    def absorb(self, worker: int, harvest: Harvest, outdated: bool) -> None:
        """An `outdated` harvest was ordered before the lessons or the learning team changed."""
        trainer, rivals = self.trainer, self._rivals[worker].popleft()
        if trainer.self_play:
            trainer.self_play.faced = rivals
        trainer.actor.steps += harvest.steps
        trainer.actor.has_group_rewards |= harvest.has_group_rewards
        if len(harvest.latest.agent):
            trainer.latest = harvest.latest
        for episodes in harvest.episodes:
            if outdated:
                trainer.score.episodes += len(episodes.reward)
            else:
                trainer.actor.report(episodes)
        for team, steps in harvest.opponent_steps.items():
            assert trainer.self_play
            trainer.self_play.opponents[team].actor.steps += steps
        for team, episodes in () if outdated else harvest.opponent_episodes:
            assert trainer.self_play
            trainer.self_play.opponents[team].actor.report(episodes)
        if not trainer.learning:
            return  # its weights stay as they were when it finished
        if harvest.stretch:
            numbers = self._inlets[worker].append(harvest.stretch)
            if harvest.errors is not None and isinstance(trainer, ReplayTrainer):
                trainer.sampler.update(numbers, harvest.errors)
        if self._commons:
            self._commons.fetch()
            trainer.algorithm.gradient_steps += harvest.gradient_steps
            trainer.statistics.add_means(harvest.losses)

    def forget(self, worker: int) -> None:
        self._inlets[worker].cut_off()
        self._versions.pop(worker, None)
        self._rivals[worker].clear()

    def _opponent(self, team: int) -> Weights | None:
        self_play = self.trainer.self_play
        if self_play and self_play.opponent(team):
            return weights_of(self_play.opponents[team].policy)
        return None
