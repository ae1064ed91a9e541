"""Training behaviours whose critics see each other's agents."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from rltrain.algorithms.base import Algorithm
from rltrain.algorithms.maddpg import MADDPG, Peers
from rltrain.config.findings import suggest
from rltrain.config.hyperparameters import MADDPGSettings
from rltrain.config.settings import RunSettings
from rltrain.errors import UsageError
from rltrain.experience.joint import JointReplay, Member
from rltrain.experience.ring import SavedReplay
from rltrain.specs import Actions, BehaviorSpec, Steps
from rltrain.training.behaviors import find_entry
from rltrain.training.trainers.base import RunContext
from rltrain.training.trainers.off_policy import ReplayTrainer


class MADDPGCoordinator:
    """What the MADDPG trainers of a run share: each other's experience, and who sees whom."""

    def __init__(self, specs: Mapping[str, BehaviorSpec], run: RunSettings) -> None:
        self.specs = specs
        self.trainers: list[MADDPGTrainer] = []
        self.algorithms: dict[str, MADDPG] = {}
        self.visible: dict[str, Mapping[str, tuple[str, ...]]] = {}  # by behaviour
        for behavior in specs:
            _, entry = find_entry(behavior, specs, run)
            if entry and isinstance(entry.hyperparameters, MADDPGSettings):
                self.visible[behavior] = entry.hyperparameters.visible
        self.joint = JointReplay(
            Member(number, name, behavior)
            for behavior in self.visible
            for name, number in self._agents(behavior).items()
        )
        for behavior in self.visible:
            self._check_lists(behavior)

    def add(self, trainer: "MADDPGTrainer") -> None:
        self.trainers.append(trainer)
        self.algorithms[trainer.behavior] = trainer.algorithm
        self.joint.add(trainer.behavior, trainer.ring)

    def others(self, agent: Member) -> list[int]:
        """The places, among all members, of the other agents that this agent's critic sees."""
        names = self.visible[agent.behavior].get(agent.name)
        return [
            place
            for place, other in enumerate(self.joint.members)
            if other != agent and (names is None or other.name in names)
        ]

    def _agents(self, behavior: str) -> Mapping[str, int]:
        agents = self.specs[behavior].agent_names
        if not agents:
            raise UsageError(
                f"Behavior {behavior!r}: maddpg has a critic for each agent, and this environment "
                "has no fixed set of named agents. Set trainer_type to poca or ddpg."
            )
        return agents

    def _check_lists(self, behavior: str) -> None:
        homes = {member.name: member.behavior for member in self.joint.members}
        place = f"Behavior {behavior!r}: hyperparameters.visible"
        for agent, names in self.visible[behavior].items():
            if unknown := [name for name in names if name not in homes]:
                raise UsageError(
                    f"{place} names {unknown[0]!r}, which is not among the agents that maddpg "
                    f"trains; {suggest(unknown[0], homes)}"
                )
            if agent not in self.visible[homes[agent]]:
                raise UsageError(
                    f"{place} has a list for {agent}, which counts only under its own behavior. "
                    f"Move it to {homes[agent]!r}."
                )


class MADDPGTrainer(ReplayTrainer):
    """Updates the agents of its behaviour in turn, one at each update."""

    algorithm: MADDPG

    def __init__(
        self,
        name: str,
        algorithm: MADDPG,
        max_episode_steps: int | None,
        behavior: str,  # the environment's name for it
        coordinator: MADDPGCoordinator,
    ) -> None:
        self.behavior, self.coordinator, self.joint = behavior, coordinator, coordinator.joint
        members = self.joint.members
        algorithm.join(len(members), coordinator.algorithms)
        super().__init__(name, algorithm, max_episode_steps)
        coordinator.add(self)

        # For each of its agents: its place among all members, and those of the others it sees.
        self._views = [
            (n, coordinator.others(x)) for n, x in enumerate(members) if x.behavior == behavior
        ]
        for _, places in self._views:
            others = [members[place] for place in places]
            algorithm.add_agent(others, [coordinator.specs[each.behavior] for each in others])
        self._turns = 0  # that its agents have had

    @classmethod
    def for_run(cls, name: str, behavior: str, algorithm: Algorithm, run: RunContext) -> Self:
        assert isinstance(algorithm, MADDPG)
        earlier = (x.coordinator for x in run.trainers.values() if isinstance(x, MADDPGTrainer))
        coordinator = next(earlier, None) or MADDPGCoordinator(run.specs, run.settings)
        max_episode_steps = run.settings.env_settings.max_episode_steps
        return cls(name, algorithm, max_episode_steps, behavior, coordinator)

    def _stop_storing(self) -> None:
        """A behaviour's rows are stored for as long as any other one learns from them."""
        trainers = self.coordinator.trainers
        if not any(each.learning for each in trainers):
            for each in trainers:
                each.actor.stop_storing()

    def act(
        self, steps: Steps, outdated: Sequence[int] = (), excess: Mapping[int, float] | None = None
    ) -> Actions:
        self.ring.catch_up(self.joint.time)
        return super().act(steps, outdated, excess)

    def learn(self) -> None:
        self.joint.link()
        super().learn()

    def _replay_batch(self) -> None:
        joint, agent = self.joint, self._turns % len(self._views)
        place, others = self._views[agent]
        self._turns += 1
        starts = joint.draw(place, others, self.hyper.batch_size, self.random)
        batch = self._transitions(starts, np.ones(len(starts), np.float32))
        batch.valid[...] *= joint.is_whole(batch.following.team, batch.following.time, others)
        if batch.valid.any():  # an agent may not have played yet
            ends = batch.rows, batch.following
            peers = Peers(*(tuple(joint.peer_rows(x, other) for other in others) for x in ends))
            with self.algorithm.training_mode():
                self._record(self.algorithm.update(batch, self.steps, agent, peers)[1])

    def state_dict(self) -> dict[str, Any]:
        updates = [critic.updates for critic in self.algorithm.critics]
        return super().state_dict() | {"turns": self._turns, "critic_updates": updates}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        super().load_state_dict(saved)
        self._turns = saved.get("turns", 0)
        updates = saved.get("critic_updates", ())
        for critic, count in zip(self.algorithm.critics, updates, strict=False):
            critic.updates = count

    def load_replay(self, replay: SavedReplay) -> None:
        super().load_replay(replay)
        self.joint.add(self.behavior, self.ring, seen=int(replay["count"]))
