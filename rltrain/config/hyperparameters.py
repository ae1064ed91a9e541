"""Each trainer's own settings, and the table of trainers."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from itertools import pairwise
from typing import Literal

from attrs import frozen

from rltrain.config.fields import derived, setting

# A list holds (step, value) pairs, ascending from step 0.
Schedule = Literal["linear", "constant"] | tuple[tuple[int, float], ...]


def _check_schedule(schedule: Schedule) -> str | None:
    if isinstance(schedule, str):
        return None
    steps = [step for step, _ in schedule]
    if steps[:1] != [0] or any(later <= earlier for earlier, later in pairwise(steps)):
        return "its [step, value] pairs must start at step 0, and their steps must rise"
    return "its values must be at least 0" if any(value < 0 for _, value in schedule) else None


def _like_learning_rate(settings: "Hyperparameters") -> Schedule:
    # A list holds absolute values, which would mean nothing to another quantity.
    return "constant" if settings.learning_rate_schedule == "constant" else "linear"


@frozen(kw_only=True)
class Hyperparameters:
    """What every trainer has."""

    batch_size: int = setting(1024, "Steps in one gradient update.", minimum=1)
    buffer_size: int = setting(10240, "Steps gathered before each round of updates.", minimum=1)
    learning_rate: float = setting(3e-4, "Adam's step size, at the start.", minimum=0)
    learning_rate_schedule: Schedule = setting(
        "linear", "`linear` reaches 1e-10 at `max_steps`.", check=_check_schedule
    )


@frozen(kw_only=True)
class OnPolicySettings(Hyperparameters):
    """What the trainers that learn from fresh rollouts share."""

    beta: float = setting(5e-3, "Weight of the entropy bonus.", minimum=0)
    beta_schedule: Schedule = setting(
        derived(_like_learning_rate),
        "`linear` ends at 1e-5. By default `constant` if the learning rate is, else `linear`.",
        check=_check_schedule,
    )
    epsilon: float = setting(0.2, "How far an update may move the probability ratio.", minimum=0)
    epsilon_schedule: Schedule = setting(
        derived(_like_learning_rate),
        "`linear` ends at 0.1. By default `constant` if the learning rate is, else `linear`.",
        check=_check_schedule,
    )
    lambd: float = setting(0.95, "Lambda of the advantage estimate.", minimum=0, maximum=1)
    num_epoch: int = setting(3, "Passes over the buffer in each round.", minimum=1)


@frozen(kw_only=True)
class PPOSettings(OnPolicySettings):
    """Proximal policy optimisation."""

    shared_critic: bool = setting(False, "The critic shares the actor's body.")


@frozen(kw_only=True)
class POCASettings(OnPolicySettings):
    """Posthumous credit assignment, for groups of agents."""


@frozen(kw_only=True)
class ReplaySettings(Hyperparameters):
    """What the trainers that learn from a replay buffer share."""

    batch_size: int = setting(128, "Steps in one gradient update.", minimum=1)
    buffer_size: int = setting(50000, "Steps that the replay buffer holds.", minimum=1)
    learning_rate_schedule: Schedule = setting(
        "constant", "`linear` reaches 1e-10 at `max_steps`.", check=_check_schedule
    )
    buffer_init_steps: int = setting(0, "Steps gathered before the first update.", minimum=0)
    tau: float = setting(0.005, "How far targets move in an update.", minimum=0, maximum=1)
    steps_per_update: float = setting(1.0, "Steps per gradient update.", above=0)
    reward_signal_steps_per_update: float = setting(
        derived(lambda self: self.steps_per_update),
        "Steps per update of the reward models. By default `steps_per_update`.",
        above=0,
    )
    save_replay_buffer: bool = setting(False, "Keep the replay buffer with the checkpoint.")


@frozen(kw_only=True)
class SACSettings(ReplaySettings):
    """Soft actor-critic."""

    init_entcoef: float = setting(1.0, "The entropy coefficient, at the start.", minimum=0)


HYPERPARAMETERS: dict[str, type[Hyperparameters]] = {
    "ppo": PPOSettings,
    "poca": POCASettings,
    "sac": SACSettings,
}

# Known by name, so that asking for one is not taken for a typing slip. The table above wins.
PLANNED_TRAINERS = (
    *("a2c", "a3c", "acer", "dqn", "rainbow"),
    *("ddpg", "td3", "maddpg", "apex_dqn", "apex_ddpg"),
)
