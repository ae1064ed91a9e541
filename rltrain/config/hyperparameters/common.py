"""The settings that every trainer has."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from collections.abc import Iterator
from itertools import pairwise
from typing import ClassVar, Literal, NamedTuple, Protocol, Self

from attrs import Factory, astuple, frozen

from rltrain.config.fields import setting
from rltrain.config.network import NetworkSettings

# A list holds (step, value) pairs, ascending from step 0.
Schedule = Literal["linear", "constant"] | tuple[tuple[int, float], ...]


def check_schedule(schedule: Schedule) -> str | None:
    if isinstance(schedule, str):
        return None
    steps = [step for step, _ in schedule]
    if steps[:1] != [0] or any(later <= earlier for earlier, later in pairwise(steps)):
        return "its [step, value] pairs must start at step 0, and their steps must rise"
    return "its values must be at least 0" if any(value < 0 for _, value in schedule) else None


def _below_one(value: float) -> str | None:
    return None if value < 1 else f"must be below 1, not {value}"


class Behavior(Protocol):
    """What hyperparameters may know of the behaviour that holds them."""

    @property
    def network_settings(self) -> NetworkSettings: ...

    @property
    def self_play(self) -> object: ...

    @property
    def behavioral_cloning(self) -> object: ...


class Conflict(NamedTuple):
    """A setting that cannot work together with the others."""

    path: str  # dotted, from the behaviour
    cause: str


class UpdateCount(NamedTuple):
    """How many updates a run has time for."""

    updates: int
    fewest: int  # from which an algorithm of this kind can learn anything
    setting: str  # the hyperparameter to lower for more updates


@frozen(kw_only=True)
class OptimizerSettings:
    """The optimiser of every network of a trainer."""

    type: Literal["adam", "rmsprop"] = setting("adam", "The method.")
    beta1: float = setting(
        0.9, "How slowly Adam's average of the gradient changes.", minimum=0, check=_below_one
    )
    beta2: float = setting(
        0.999, "The same for its average of the squared gradient.", minimum=0, check=_below_one
    )
    decay: float = setting(
        0.99,
        "How slowly RMSprop's average of the squared gradient changes.",
        minimum=0,
        check=_below_one,
    )
    epsilon: float = setting(1e-8, "Keeps the optimiser from dividing by zero.", above=0)


@frozen(kw_only=True)
class Hyperparameters:
    """What every trainer has."""

    # What the rest of the package may know about an algorithm, without importing it.
    replays: ClassVar[bool] = False  # it draws its batches from a replay buffer
    asynchronous: ClassVar[bool] = False  # its workers learn, on weights that they share
    wants_workers: ClassVar[bool] = False  # it has several, unless told otherwise
    workers_prioritize: ClassVar[bool] = False  # they give each step its first priority
    tolerates_lag: ClassVar[bool] = True  # it can learn from workers whose weights are behind
    can_share_encoder: ClassVar[bool] = False  # between its policy and its critics
    sees_other_behaviors: ClassVar[bool] = False  # its critics read their experience

    batch_size: int = setting(1024, "Steps that one update of the weights learns from.", minimum=1)
    buffer_size: int = setting(10240, "Steps gathered before each round of updates.", minimum=1)
    learning_rate: float = setting(
        3e-4,
        "How far an update moves the weights, at the start. Lower it if the reward is unstable.",
        minimum=0,
    )
    learning_rate_schedule: Schedule = setting(
        "linear",
        "How that rate changes; `linear` falls to nearly 0 at `max_steps`.",
        check=check_schedule,
    )
    optimizer: OptimizerSettings = setting(Factory(OptimizerSettings), "Adam or RMSprop.")
    max_grad_norm: float | None = setting(
        None, "Gradients larger than this are scaled down to it; null is no limit.", above=0
    )

    @property
    def saves_replay(self) -> bool:
        """Whether the replay buffer is saved with every checkpoint, however long that takes."""
        return False

    def conflicts(self, behavior: Behavior, env: str | None) -> Iterator[Conflict]:
        """What this algorithm cannot work with in the behaviour's settings or the environment."""
        yield from ()

    def updates_in(self, steps: int) -> UpdateCount:
        return UpdateCount(steps // self.buffer_size, fewest=10, setting="buffer_size")

    def has_workers(self, num_workers: int | None) -> bool:
        """Whether `num_workers` means processes with their own copy of the policy."""
        if num_workers is None:
            return self.wants_workers
        return num_workers > 0 and (self.wants_workers or self.asynchronous)

    def for_worker(self, index: int, count: int) -> Self:
        """As they are for one of several workers."""
        return self

    def steps_between_reports(self, workers: int) -> int:
        """The steps that each of so many workers plays between two reports."""
        return 128


def like_learning_rate(settings: Hyperparameters) -> Schedule:
    # A list holds absolute values, which would mean nothing to another quantity.
    return "constant" if settings.learning_rate_schedule == "constant" else "linear"


def unshareable(behavior: Behavior) -> Iterator[Conflict]:
    """The settings that `shared_critic` cannot work with."""
    network = behavior.network_settings
    cause = "a critic that shares the actor's body has none of its own; drop shared_critic"
    if any(each is not None for each in astuple(network.critic_settings)):
        yield Conflict("network_settings.critic_settings", cause)
    if network.critic_only:
        yield Conflict("network_settings.critic_only", cause)
