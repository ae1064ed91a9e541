"""The specs of behaviours, and the batches that environments and trainers exchange.

Every environment follows Unity's model of agents: they come and go, decide at different times, and
may belong to a group. B counts the agents in a batch.
"""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from attrs import evolve, field, frozen
from numpy.typing import ArrayLike, NDArray

from rltrain.wording import counted

Array: TypeAlias = NDArray[Any]
Identity = TypeVar("Identity", Array, int)  # of agents, or of one

MOST_ACTIONS = 100_000  # continuous ones and choices together
MOST_OBSERVED = 100_000_000  # numbers, by one sensor
SMALLEST_PICTURE = 20  # of an image's shorter side. A smaller one is taken for a grid or a board.
FEW_JOINTS = 4  # continuous actions; an agent with more is taken for a body that can trip
# Unity does not send a sensor's kind, but these are in the names that it gives by default.
GRID_NAME = re.compile(r"(^|_)GridSensor$|-OneHot$")
CAMERA_NAME = re.compile(r"Camera|RenderTexture")


@frozen
class ObservationSpec:
    """One sensor: a vector (n,), an entity list (entities, features) or an image (C, H, W)."""

    name: str = field(eq=False)
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8"] = "float32"  # bytes stand for the values 0 to 1
    is_goal: bool = False

    @property
    def is_possible(self) -> bool:
        shape = self.shape
        return 1 <= len(shape) <= 3 and min(shape) >= 0 and math.prod(shape) <= MOST_OBSERVED

    @property
    def is_camera(self) -> bool:
        """Whether it is a picture, and no grid or board, as far as its size, type and name tell."""
        if len(self.shape) != 3 or min(self.shape[1:]) < SMALLEST_PICTURE:
            return False
        if self.dtype == "uint8":
            return not GRID_NAME.search(self.name)
        return bool(CAMERA_NAME.search(self.name))

    @property
    def has_float_channels(self) -> bool:
        """Whether it is an uncompressed image whose channels could be read in two orders."""
        return len(self.shape) == 3 and self.shape[0] > 1 and self.dtype == "float32"


@frozen
class ActionSpec:
    """A behaviour's actions: continuous numbers in [-1, 1], and one choice per discrete branch.

    Either part may be empty.
    """

    continuous_size: int = 0
    branches: tuple[int, ...] = ()

    def __str__(self) -> str:
        parts = [counted(self.continuous_size, "continuous action")] if self.continuous_size else []
        if self.branches:
            parts.append(f"branches of {list(self.branches)} choices")
        return " with ".join(parts) or "no actions"

    @property
    def mask_size(self) -> int:
        return sum(self.branches)

    @property
    def is_possible(self) -> bool:
        room = MOST_ACTIONS - self.mask_size
        return 0 <= self.continuous_size <= room and all(size > 0 for size in self.branches)


@frozen
class BehaviorSpec:
    """What the agents of one behaviour observe, and which actions they take."""

    observations: tuple[ObservationSpec, ...]
    actions: ActionSpec
    # Plain data that checkpoints and models carry along. Read it through the properties below.
    metadata: Mapping[str, Any] = field(factory=dict, eq=False)

    def __str__(self) -> str:
        shapes = ", ".join(str(list(sensor.shape)) for sensor in self.observations)
        return f"observations {shapes} and {self.actions}"

    @property
    def agent_names(self) -> Mapping[str, int]:
        """The id of each agent by its name. Empty unless there is a fixed set of named agents."""
        return dict(self.metadata.get("agents", {}))

    @property
    def has_spaces(self) -> bool:
        """Whether it was made from Gymnasium's spaces."""
        return "gymnasium" in self.metadata

    @property
    def is_vector(self) -> bool:
        """Whether its agents are the rows of a Gymnasium vector, which holds its own copies."""
        return bool(self.metadata.get("is_vector"))

    @property
    def is_raw_atari(self) -> bool:
        """Whether it observes an Atari game's plain screen, and can take the `atari` preset."""
        return bool(self.metadata.get("is_raw_atari"))

    @property
    def unity_package(self) -> str | None:
        """The version of com.unity.ml-agents, as the player reported it."""
        return self.metadata.get("unity_package")

    @property
    def time_limit(self) -> int | None:
        """The task's own limit, if it declares one: no episode has more steps than this."""
        return self.metadata.get("time_limit")

    @property
    def reward_threshold(self) -> float | None:
        """The mean return at which the task counts as solved, if it was registered with one."""
        return self.metadata.get("reward_threshold")

    @property
    def clips_rewards(self) -> bool:
        """Whether a trainer is to learn from rewards clipped to ±1, and report them unclipped."""
        return bool(self.metadata.get("clips_rewards"))

    @property
    def has_masks(self) -> bool:
        """Of a saved spec: whether a mask forbade some choice in training."""
        return bool(self.metadata.get("has_masks"))

    def with_masks(self, has_masks: bool) -> "BehaviorSpec":
        """The spec to save, given whether a mask has forbidden some choice in training."""
        return evolve(self, metadata={**self.metadata, "has_masks": True}) if has_masks else self

    @property
    def is_frame_stack(self) -> bool:
        """Whether the first axis of each observed Box counts frames, oldest first."""
        return "is_frame_stack" in self.metadata or "stacked_frames" in self.metadata

    @property
    def stacked_frames(self) -> int:
        """How many frames its only image holds, oldest first. 1 if it is no such stack."""
        leaves = self.leaves("observations")
        is_by_frame = len(leaves) == 1 and leaves[0].get("axes", [None])[0] == 0
        count: int = self.metadata.get("stacked_frames", 1)
        return count if is_by_frame and self.observations[0].shape[0] % count == 0 else 1

    @property
    def pads_frames_with_zeros(self) -> bool:
        """Whether an episode's first stacks are filled with zeros, and not with its first frame."""
        return bool(self.metadata.get("pads_frames_with_zeros"))

    @property
    def action_labels(self) -> tuple[list[Hashable], list[Hashable]]:
        """A label for each continuous action and each branch: its keys in Gymnasium, and place."""
        labels: dict[str, list[Hashable]] = {
            "continuous": list(range(self.actions.continuous_size)),
            "discrete": list(range(len(self.actions.branches))),
        }
        for leaf in self.leaves("actions"):
            first, end = leaf["columns"]
            labels[leaf["source"]][first:end] = [(*leaf["path"], n) for n in range(end - first)]
        return labels["continuous"], labels["discrete"]

    @property
    def action_names(self) -> list[str]:
        """The keys of each leaf of its Gymnasium action space, with the continuous leaves first."""
        leaves = sorted(self.leaves("actions"), key=lambda leaf: leaf["source"])
        return [".".join(map(str, leaf["path"])) for leaf in leaves]

    @property
    def action_ranges(self) -> list[tuple[float, float]]:
        """For each continuous action, what the task gets in place of -1 and 1."""
        if not self.has_spaces:
            return [(-1.0, 1.0)] * self.actions.continuous_size
        boxes = [leaf for leaf in self.leaves("actions") if leaf["source"] == "continuous"]
        return [pair for box in boxes for pair in zip(box["low"], box["high"], strict=True)]

    def leaves(self, part: Literal["observations", "actions"]) -> Sequence[Mapping[str, Any]]:
        """The description of each leaf of its Gymnasium space. Empty without such spaces."""
        return list(self.metadata.get("gymnasium", {}).get(part, ()))


def find_sensor(sensors: Sequence[ObservationSpec], name: str) -> int | None:
    """The number of the sensor with this name. A key stands for that part of a Dict observation."""
    names = name, f"observation[{name!r}]"
    return next((n for n, sensor in enumerate(sensors) if sensor.name in names), None)


def reordering(saved: BehaviorSpec, present: BehaviorSpec) -> str | None:
    """Say which sensors or actions have changed places, if two specs agree in all their shapes."""
    if saved != present:
        return None
    for kind, before, now in zip(
        ("sensors", "actions"), _names(saved), _names(present), strict=True
    ):
        if any(old != new and old in now for old, new in zip(before, now, strict=False)):
            return f"the {kind} were in the order {before} and are now in the order {now}"
    return None


def _names(spec: BehaviorSpec) -> tuple[list[str], list[str]]:
    """The names of the sensors, and those of the actions where a Gymnasium space gives any."""
    return [sensor.name for sensor in spec.observations], spec.action_names


def identify(copy: ArrayLike, local_id: ArrayLike) -> Array:
    """Make run-wide ids for agents or groups, from the environment copy and their int32 id."""
    return (np.asarray(copy, np.int64) << 32) | (np.asarray(local_id, np.int64) & 0xFFFFFFFF)


def copy_of(identity: Identity) -> Identity:
    return identity >> 32


class Decisions(NamedTuple):
    """A batch of agents that are waiting for an action."""

    agent: Array  # [B] int64, from `identify`
    observations: tuple[Array, ...]  # [B, *shape] for each sensor
    reward: Array  # [B] float32, earned since the agent's previous decision
    group: Array  # [B] int64, from `identify`; 0 for an agent on its own
    group_reward: Array  # [B] float32
    mask: Array  # [B, mask_size] bool, true where the choice is allowed

    @classmethod
    def empty(cls, spec: BehaviorSpec) -> "Decisions":
        return cls(*_no_agents(spec), mask=np.ones((0, spec.actions.mask_size), bool))

    @classmethod
    def of(
        cls,
        spec: BehaviorSpec,
        agent: ArrayLike,
        observations: Sequence[ArrayLike],
        reward: ArrayLike,
    ) -> "Decisions":
        """Make a batch without groups or action masks. Values are copied and converted."""
        mask = np.ones((np.size(agent), spec.actions.mask_size), bool)
        return cls(*_lone_agents(spec, agent, observations, reward), mask)


class Endings(NamedTuple):
    """Agents whose episode is over, with their last observation. Fields are as in `Decisions`."""

    agent: Array
    observations: tuple[Array, ...]
    reward: Array
    group: Array
    group_reward: Array
    interrupted: Array  # [B] bool, true where the episode was cut off rather than ended

    @classmethod
    def empty(cls, spec: BehaviorSpec) -> "Endings":
        return cls(*_no_agents(spec), interrupted=np.zeros(0, bool))

    @classmethod
    def of(
        cls,
        spec: BehaviorSpec,
        agent: ArrayLike,
        observations: Sequence[ArrayLike],
        reward: ArrayLike,
        interrupted: ArrayLike,
    ) -> "Endings":
        """Make a batch without groups. Values are copied and converted."""
        return cls(*_lone_agents(spec, agent, observations, reward), np.array(interrupted, bool))


def _no_agents(spec: BehaviorSpec) -> tuple[Array, tuple[Array, ...], Array, Array, Array]:
    identities, rewards = np.zeros(0, np.int64), np.zeros(0, np.float32)
    observations = tuple(np.zeros((0, *each.shape), each.dtype) for each in spec.observations)
    return identities, observations, rewards, identities, rewards


def _lone_agents(
    spec: BehaviorSpec, agent: ArrayLike, observations: Sequence[ArrayLike], reward: ArrayLike
) -> tuple[Array, tuple[Array, ...], Array, Array, Array]:
    if len(observations) != len(spec.observations):
        raise ValueError(
            f"Expected a list with a batch for each of the {len(spec.observations)} sensors, "
            f"but found {len(observations)} entries."
        )
    agents, rewards = np.array(agent, np.int64), np.array(reward, np.float32)
    sensors = zip(spec.observations, observations, strict=True)
    # Pixels keep their type, to be refused if it is wrong: as bytes, fractions would all be 0.
    batches = [np.array(x, np.float32 if each.dtype == "float32" else None) for each, x in sensors]
    return agents, tuple(batches), rewards, np.zeros_like(agents), np.zeros_like(rewards)


class Steps(NamedTuple):
    """The endings and decisions that an environment reports for one team of one behaviour.

    Endings come first in time: an agent in both batches ended an episode and began the next. No
    agent is twice in one batch. An ending of an agent that never decided is ignored.
    """

    behavior: str
    team: int
    endings: Endings
    decisions: Decisions


class Actions(NamedTuple):
    """The actions for a batch of decisions, in the same order."""

    continuous: Array  # [B, continuous_size] float32 in [-1, 1]
    discrete: Array  # [B, branches] int64

    @classmethod
    def zeros(cls, spec: ActionSpec, count: int) -> "Actions":
        continuous = np.zeros((count, spec.continuous_size), np.float32)
        return cls(continuous, np.zeros((count, len(spec.branches)), np.int64))

    @classmethod
    def first_allowed(cls, spec: ActionSpec, mask: Array) -> "Actions":
        """Zeros, and in each branch the first choice that the [B, mask_size] mask allows."""
        return cls.zeros(spec, len(mask))._replace(discrete=_best_in_branches(spec, mask))

    @classmethod
    def random(
        cls, spec: ActionSpec, count: int, random: np.random.Generator, mask: Array | None = None
    ) -> "Actions":
        """Draw actions uniformly, among those that the [B, mask_size] mask allows."""
        actions = cls.zeros(spec, count)
        actions.continuous[:] = random.uniform(-1, 1, actions.continuous.shape)
        scores = random.random((count, spec.mask_size)) + (0 if mask is None else mask)
        return actions._replace(discrete=_best_in_branches(spec, scores))


def _best_in_branches(spec: ActionSpec, scores: Array) -> Array:  # [B, mask_size] -> [B, branches]
    best = np.zeros((len(scores), len(spec.branches)), np.int64)
    for branch, end in enumerate(accumulate(spec.branches)):
        best[:, branch] = scores[:, end - spec.branches[branch] : end].argmax(1)
    return best


Aggregation: TypeAlias = Literal["mean", "latest", "sum", "histogram"]


class Statistic(NamedTuple):
    """A value that an environment wants plotted."""

    tag: str
    value: float
    aggregation: Aggregation
    behavior: str | None = None  # None if it is about the whole environment
    agent: int | None = None  # whose episode it sums up, which ends in the same news


SUCCESS = "Environment/Success Rate"  # the tag of a statistic that is 1 for a success, and else 0
