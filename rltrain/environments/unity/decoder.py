"""Decodes one behaviour's records, from a player or a demonstration, into specs and batches."""

import logging
from collections.abc import Sequence

import numpy as np

from rltrain.environments.unity.messages import Message
from rltrain.environments.unity.sensors import Sensor
from rltrain.errors import RunError
from rltrain.specs import ActionSpec, Array, BehaviorSpec, Decisions, Endings, Steps, identify

logger = logging.getLogger(__name__)


def split_brain_name(brain_name: str) -> tuple[str, int]:
    """Split `Striker?team=1` into the behaviour and its team."""
    behavior, separator, team = brain_name.rpartition("?team=")
    if separator and team.removeprefix("-").isdecimal():
        return behavior, int(team)
    return brain_name, 0


def read_action_spec(brain: Message) -> ActionSpec:
    spec = brain.action_spec
    if spec.continuous_size or spec.branch_count:
        return ActionSpec(spec.continuous_size, tuple(spec.branch_sizes))
    if brain.deprecated_is_continuous:
        return ActionSpec(continuous_size=sum(brain.deprecated_action_sizes))
    return ActionSpec(branches=tuple(brain.deprecated_action_sizes))


class Decoder:
    """Learns a behaviour's spec from its `BrainParameters` and one `AgentInfo` record.

    `package_major` settles an image's layout only where the record leaves it open.
    """

    def __init__(
        self,
        brain: Message,
        first: Message,
        *,
        package_major: int = 3,
        float_image_order: str = "hwc",
    ):
        self.behavior, self.team = split_brain_name(brain.brain_name)
        actions = read_action_spec(brain)
        if not actions.is_possible:
            raise RunError(
                f"Behaviour {self.behavior!r} has {actions}. Correct its Behavior Parameters."
            )
        self._sensors = []
        for index, observation in enumerate(first.observations):
            name = observation.name or f"observation {index}"
            try:
                self._sensors.append(Sensor(observation, name, package_major, float_image_order))
            except ValueError as error:
                raise self._sensor_error(name, error) from error
        self.spec = BehaviorSpec(tuple(sensor.spec for sensor in self._sensors), actions)
        self._branch_starts = np.cumsum((0, *actions.branches))[:-1]
        self._warned_of_mask = False

    def steps(
        self, endings: list[Message], decisions: list[Message], copies: Sequence[int]
    ) -> Steps:
        """Batch one record or more. `copies` tells where each came from, the endings first."""
        records, split = endings + decisions, len(endings)
        local_ids = np.array([[each.id for each in records], [each.group_id for each in records]])
        identities = identify(copies, local_ids)
        agent, group = identities[0], identities[1] * (local_ids[1] != 0)
        reward = np.array([each.reward for each in records], np.float32)
        group_reward = np.array([each.group_reward for each in records], np.float32)
        observations = self.observations(records)

        def part(rows: slice) -> tuple[Array, tuple[Array, ...], Array, Array, Array]:
            seen = tuple([sensor[rows] for sensor in observations])
            return agent[rows], seen, reward[rows], group[rows], group_reward[rows]

        interrupted = np.array([each.max_step_reached for each in endings], bool)
        return Steps(
            self.behavior,
            self.team,
            Endings(*part(slice(split)), interrupted),
            Decisions(*part(slice(split, None)), self.masks(decisions)),
        )

    def observations(self, records: Sequence[Message]) -> tuple[Array, ...]:
        """The observations of one record or more, as [B, *shape] for each sensor."""
        rows = [record.observations[:] for record in records]
        if counts := set(map(len, rows)) - {len(self._sensors)}:
            raise RunError(
                f"Behaviour {self.behavior!r} has agents with {len(self._sensors)} sensors and "
                f"with {min(counts)}. Give agents that differ a Behavior Name of their own."
            )
        batches = []
        for sensor, column in zip(self._sensors, zip(*rows, strict=True), strict=True):
            try:
                batches.append(sensor.decode(column))
            except ValueError as error:
                raise self._sensor_error(sensor.spec.name, error) from error
        return tuple(batches)

    def masks(self, records: Sequence[Message]) -> Array:  # [B, mask_size], true where allowed
        size = self.spec.actions.mask_size
        if not size:
            return np.ones((len(records), 0), bool)
        # Unity sends no mask until an agent first forbids something.
        rows = (bytes(record.action_mask[:]) for record in records)
        forbidden = b"".join(row if len(row) == size else bytes(size) for row in rows)
        allowed = ~np.frombuffer(forbidden, bool).reshape(-1, size)
        has_choice = np.logical_or.reduceat(allowed, self._branch_starts, axis=1)
        if not has_choice.all():
            allowed |= ~has_choice.repeat(self.spec.actions.branches, axis=1)
            if not self._warned_of_mask:
                self._warned_of_mask = True
                logger.warning(
                    "An agent of %r forbade every action of a branch. All of them are allowed "
                    "whenever that happens; check its WriteDiscreteActionMask.",
                    self.behavior,
                )
        return allowed

    def _sensor_error(self, sensor: str, error: Exception) -> RunError:
        return RunError(f"Behaviour {self.behavior!r}: sensor {sensor!r} {error}.")
