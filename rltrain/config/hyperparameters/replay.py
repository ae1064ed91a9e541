"""The settings of the trainers that learn from a replay buffer."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from collections.abc import Iterator
from typing import Literal

from attrs import NOTHING, Factory, frozen

from rltrain.config.environment_kinds import kind_of
from rltrain.config.fields import derived, redefault, setting
from rltrain.config.hyperparameters.common import (
    Behavior,
    Conflict,
    Hyperparameters,
    Schedule,
    UpdateCount,
    check_schedule,
)


def own_rate(of: str) -> float | None:
    return setting(None, f"The learning rate of {of}; null is `learning_rate`.", minimum=0)


def own_schedule() -> Schedule | None:
    return setting(None, "How it changes; null is `learning_rate_schedule`.", check=check_schedule)


@frozen(kw_only=True)
class PrioritySettings:
    """How prioritised replay weighs steps."""

    alpha: float = setting(
        0.6,
        "How strongly badly predicted steps are preferred; 0 draws all alike.",
        minimum=0,
        maximum=1,
    )
    beta: float = setting(
        0.4,
        "How far the bias of that preference is corrected at the start. It rises to 1 over the "
        "run.",
        minimum=0,
        maximum=1,
    )
    epsilon: float = setting(1e-6, "Added to each error, so that no step is forgotten.", above=0)


@frozen(kw_only=True)
class HindsightSettings:
    """Replay steps with goals that were reached later. `{}` serves a Gymnasium goal task."""

    goal: str | None = setting(None, "The sensor that holds the goal.")
    achieved: str | None = setting(None, "The sensor that holds what the agent has reached.")
    distance: float | None = setting(
        None, "How near the two must be for the goal to count as reached.", minimum=0
    )
    share: float = setting(0.8, "The share of steps that get another goal.", minimum=0, maximum=1)


@frozen(kw_only=True)
class DemonstrationSettings:
    """Replay recorded episodes with their rewards, beside the agent's own."""

    demo_path: str = setting(
        NOTHING, "The recordings, in any form that `behavioral_cloning` takes."
    )
    share: float = setting(0.5, "Their share of each batch.", above=0, maximum=1)


@frozen(kw_only=True)
class ReplaySettings(Hyperparameters):
    """What the trainers that learn from a replay buffer share."""

    replays = True

    batch_size: int = redefault(Hyperparameters, "batch_size", 128)
    buffer_size: int = setting(50000, "Steps that the replay buffer holds.", minimum=1)
    learning_rate_schedule: Schedule = redefault(
        Hyperparameters, "learning_rate_schedule", "constant"
    )
    buffer_init_steps: int = setting(0, "Steps gathered before the first update.", minimum=0)
    tau: float = setting(
        0.005,
        "How far the target networks, which are slowly changing copies, follow in each update.",
        minimum=0,
        maximum=1,
    )
    steps_per_update: float = setting(
        1.0,
        "Steps played for each update. Lower learns from fewer steps, but takes longer for each.",
        above=0,
    )
    reward_signal_steps_per_update: float = setting(
        derived(lambda self: self.steps_per_update),
        "Steps played for each update of curiosity, RND or GAIL. By default `steps_per_update`.",
        above=0,
    )
    save_replay_buffer: bool = setting(
        False, "Save the buffer with every checkpoint, even if that slows the run."
    )
    n_step: int = setting(
        1,
        "How many steps' rewards are added up before the rest is estimated.",
        minimum=1,
        maximum=1000,
    )
    random_shift: int = setting(
        0,
        "Replayed camera images move by up to this many pixels. Grids never do.",
        minimum=0,
        maximum=32,
    )
    prioritized_replay: bool = setting(False, "Replay badly predicted steps more often.")
    priority: PrioritySettings = setting(
        Factory(PrioritySettings), "The details of `prioritized_replay`."
    )
    hindsight: HindsightSettings | None = setting(
        None, "Also learn from each attempt as if what it reached had been its goal."
    )
    demonstrations: DemonstrationSettings | None = setting(
        None, "Also learn from recorded episodes, with their rewards."
    )
    value_loss: Literal["squared", "huber"] = setting("squared", "The loss of value estimates.")

    @property
    def saves_replay(self) -> bool:
        return self.save_replay_buffer

    @property
    def warm_up(self) -> int:
        """The steps that are gathered before the first update."""
        return max(self.buffer_init_steps, self.batch_size)

    def conflicts(self, behavior: Behavior, env: str | None) -> Iterator[Conflict]:
        memory = behavior.network_settings.memory
        if self.demonstrations and self.batch_size < 2 * (memory.sequence_length if memory else 1):
            cause = "must hold two steps or sequences: one of the demonstrations, and one played"
            yield Conflict("hyperparameters.batch_size", cause)
        if not (hindsight := self.hindsight):
            return
        given = [x is not None for x in (hindsight.goal, hindsight.achieved, hindsight.distance)]
        if not all(given) and (any(given) or not kind_of(env).has_goal_tasks):
            cause = (
                "needs all of goal, achieved and distance; only a Gymnasium goal task needs none"
            )
            yield Conflict("hyperparameters.hindsight", cause)
        elif hindsight.goal and hindsight.goal == hindsight.achieved:
            cause = "must be another sensor than goal; in Unity, add a Vector Sensor for each"
            yield Conflict("hyperparameters.hindsight.achieved", cause)
        if memory:
            cause = "the stored memory would recall the old goal; stack observations instead"
            yield Conflict("hyperparameters.hindsight", f"cannot work with memory: {cause}")
        if self.sees_other_behaviors:
            cause = "cannot change the goals that the other agents of a step had"
            yield Conflict("hyperparameters.hindsight", cause)

    def updates_in(self, steps: int) -> UpdateCount:
        count = int(max(0, steps - self.warm_up) / self.steps_per_update)
        setting = "buffer_init_steps" if 2 * self.warm_up > steps else "steps_per_update"
        return UpdateCount(count, fewest=100, setting=setting)
