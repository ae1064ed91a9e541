"""The settings of ACER."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from collections.abc import Iterator

from attrs import frozen

from rltrain.config.fields import redefault, setting
from rltrain.config.hyperparameters.common import (
    Behavior,
    Conflict,
    Hyperparameters,
    Schedule,
    UpdateCount,
    check_schedule,
    unshareable,
)
from rltrain.config.hyperparameters.replay import ReplaySettings


@frozen(kw_only=True)
class ACERSettings(Hyperparameters):
    """Actor-critic with experience replay. It learns from windows of `time_horizon` steps."""

    replays = asynchronous = True

    batch_size: int = setting(
        128, "Steps in one update, taken in windows of `time_horizon` steps.", minimum=1
    )
    buffer_size: int = redefault(ReplaySettings, "buffer_size", 50000)
    learning_rate: float = redefault(Hyperparameters, "learning_rate", 7e-4)
    learning_rate_schedule: Schedule = redefault(
        Hyperparameters, "learning_rate_schedule", "constant"
    )
    buffer_init_steps: int = setting(
        1000, "Steps gathered before the first update from the buffer.", minimum=0
    )
    save_replay_buffer: bool = redefault(ReplaySettings, "save_replay_buffer", False)
    on_policy: bool = setting(True, "Update on each batch of fresh windows.")
    replay_ratio: int = setting(
        4, "Updates from the buffer for each batch of fresh windows.", minimum=0, maximum=1000
    )
    beta: float = setting(
        0.01,
        "Rewards the policy for staying random. Raise it if the agent stops exploring too early.",
        minimum=0,
    )
    beta_schedule: Schedule = setting("constant", "`linear` reaches 1e-5.", check=check_schedule)
    truncation: float | None = setting(
        10.0, "Importance weights are cut off here, and the rest corrected; null never.", minimum=0
    )
    trust_region: float | None = setting(
        1.0, "Bounds how fast the policy leaves its running average; null is off.", minimum=0
    )
    tau: float = setting(0.01, "How far that average moves in an update.", minimum=0, maximum=1)
    use_q_opc: bool = setting(
        False, "The policy learns from Q(λ) returns, which have no importance weights."
    )
    shared_critic: bool = setting(
        False, "The critic shares the policy's hidden layers.", structural=True
    )

    @property
    def saves_replay(self) -> bool:
        return self.save_replay_buffer

    def conflicts(self, behavior: Behavior, env: str | None) -> Iterator[Conflict]:
        if self.shared_critic:
            yield from unshareable(behavior)
        if not (self.on_policy or self.replay_ratio):
            cause = "with replay_ratio 0 as well, nothing would be learned; turn one of them on"
            yield Conflict("hyperparameters.on_policy", cause)

    def updates_in(self, steps: int) -> UpdateCount:
        return UpdateCount(steps // self.batch_size, fewest=10, setting="batch_size")
