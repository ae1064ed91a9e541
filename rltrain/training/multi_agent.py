"""Training behaviours whose critics see each other's agents."""

import logging
from collections.abc import Mapping
from itertools import cycle

import attrs
import numpy as np

from rltrain.algorithms.maddpg import MADDPG, Company
from rltrain.config.findings import suggest
from rltrain.config.hyperparameters import MADDPGSettings
from rltrain.config.settings import RunSettings
from rltrain.errors import UsageError
from rltrain.experience.cast import Cast, Member
from rltrain.experience.saving import SavedReplay
from rltrain.specs import Actions, BehaviorSpec, Steps
from rltrain.training.behaviors import find_entry
from rltrain.training.off_policy import ReplayTrainer

logger = logging.getLogger(__name__)


class Troupe:
    """All the behaviours of a run that MADDPG trains."""

    def __init__(self, specs: Mapping[str, BehaviorSpec], run: RunSettings) -> None:
        self.specs = specs
        self.trainers: list[CastTrainer] = []
        self.algorithms: dict[str, MADDPG] = {}
        self.visible: dict[str, Mapping[str, tuple[str, ...]]] = {}  # by behaviour
        for behavior in specs:
            _, entry = find_entry(behavior, specs, run)
            if entry and isinstance(entry.hyperparameters, MADDPGSettings):
                self.visible[behavior] = entry.hyperparameters.visible
        self.cast = Cast(
            Member(number, name, behavior)
            for behavior in self.visible
            for name, number in self._agents(behavior).items()
        )
        for behavior in self.visible:
            self._check_lists(behavior)

    def with_all_sensors(self, behavior: str) -> BehaviorSpec:
        """What to choose a behaviour's device by, so that those who see each other share one."""
        seen = self.visible if behavior in self.visible else [behavior]
        sensors = tuple(sensor for each in seen for sensor in self.specs[each].observations)
        return attrs.evolve(self.specs[behavior], observations=sensors)

    def others(self, agent: Member) -> list[int]:
        """The places of those whom an agent's critic sees."""
        names = self.visible[agent.behavior].get(agent.name)
        return [
            place
            for place, other in enumerate(self.cast.members)
            if other != agent and (names is None or other.name in names)
        ]

    def _agents(self, behavior: str) -> Mapping[str, int]:
        agents: Mapping[str, int] | None = self.specs[behavior].metadata.get("agents")
        if not agents:
            raise UsageError(
                f"Behavior {behavior!r}: maddpg has a critic for each agent, and this environment "
                "has no fixed cast of agents. Set trainer_type to poca or ddpg."
            )
        return agents

    def _check_lists(self, behavior: str) -> None:
        homes = {member.name: member.behavior for member in self.cast.members}
        place = f"Behavior {behavior!r}: hyperparameters.visible"
        for agent, names in self.visible[behavior].items():
            for name in (each for each in names if each not in homes):
                raise UsageError(
                    f"{place} names {name!r}, which is not among the agents that maddpg trains; "
                    f"{suggest(name, homes)}"
                )
            if agent not in self.visible[homes[agent]]:
                logger.warning(
                    "%s has a list for %s, which counts only under its own behavior, %r.",
                    *(place, agent, homes[agent]),
                )


class CastTrainer(ReplayTrainer):
    """The agents of its behaviour take turns at the updates."""

    algorithm: MADDPG

    def __init__(
        self,
        name: str,
        algorithm: MADDPG,
        max_episode_steps: int | None,
        behavior: str,  # the environment's name for it
        troupe: Troupe,
    ) -> None:
        self.behavior, self.troupe, self.cast = behavior, troupe, troupe.cast
        members = self.cast.members
        algorithm.team_size, algorithm.peers = len(members), troupe.algorithms
        super().__init__(name, algorithm, max_episode_steps)
        troupe.trainers.append(self)
        troupe.algorithms[behavior] = algorithm
        self.cast.add(behavior, self.ring)

        lists = [(n, troupe.others(x)) for n, x in enumerate(members) if x.behavior == behavior]
        for _, places in lists:
            others = [members[place] for place in places]
            algorithm.add_agent(others, [troupe.specs[each.behavior] for each in others])
        self._turns = cycle(enumerate(lists))
        self._learning = True

    @property
    def learning(self) -> bool:
        return self._learning

    def stop_learning(self) -> None:
        """Its rows are still written for as long as another behaviour learns from them."""
        super().stop_learning()
        self._learning = False
        watched = any(each.learning for each in self.troupe.trainers)
        for each in self.troupe.trainers:
            each.actor.ring = each.ring if watched else None

    def act(self, steps: Steps) -> Actions:
        self.ring.time = self.cast.time
        return super().act(steps)

    def learn(self) -> None:
        self.cast.link()
        super().learn()

    def _replay_batch(self) -> None:
        cast, (agent, (place, others)) = self.cast, next(self._turns)
        starts = cast.draw(place, others, self.hyper.batch_size, self.random)
        batch = self._transitions(starts, np.ones(len(starts), np.float32))
        batch.valid[...] *= cast.is_whole(batch.following.team, batch.following.time, others)
        if batch.valid.any():  # an agent may not have played yet
            ends = batch.rows, batch.following
            company = Company(*(tuple(cast.sight(x, other) for other in others) for x in ends))
            self._record(self.algorithm.update(batch, self.steps, agent, company)[1])

    def load_replay(self, replay: SavedReplay) -> None:
        super().load_replay(replay)
        self.cast.add(self.behavior, self.ring, seen=int(replay["count"]))
