"""The settings of A2C and A3C."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from attrs import Factory, frozen

from rltrain.config.fields import derived, redefault, setting
from rltrain.config.hyperparameters.common import (
    Hyperparameters,
    OptimizerSettings,
    Schedule,
    UpdateCount,
    like_learning_rate,
)
from rltrain.config.hyperparameters.ppo import OnPolicySettings


@frozen(kw_only=True)
class A2CSettings(Hyperparameters):
    """Advantage actor-critic: one gradient step on each short rollout."""

    can_share_encoder = True
    tolerates_lag = False

    batch_size: int = setting(40, "Steps, of all agents together, between updates.", minimum=1)
    buffer_size: int = setting(
        derived(lambda self: self.batch_size), "Has no effect: a batch is used once.", minimum=1
    )
    learning_rate: float = redefault(Hyperparameters, "learning_rate", 7e-4)
    learning_rate_schedule: Schedule = redefault(
        Hyperparameters, "learning_rate_schedule", "linear"
    )
    optimizer: OptimizerSettings = redefault(
        Hyperparameters,
        "optimizer",
        Factory(lambda: OptimizerSettings(type="rmsprop", epsilon=1e-5)),
    )
    max_grad_norm: float | None = redefault(Hyperparameters, "max_grad_norm", 0.5)
    beta: float = setting(
        1e-3,
        "Rewards the policy for staying random. Raise it if the agent stops exploring too early.",
        minimum=0,
    )
    beta_schedule: Schedule = redefault(
        OnPolicySettings, "beta_schedule", derived(like_learning_rate)
    )
    lambd: float = setting(
        1.0,
        "How much to rely on the rewards received (1) rather than on the critic's estimates (0).",
        minimum=0,
        maximum=1,
    )
    value_weight: float = setting(0.5, "Weight of the critic's loss.", minimum=0)

    def updates_in(self, steps: int) -> UpdateCount:
        return UpdateCount(steps // self.batch_size, fewest=10, setting="batch_size")


@frozen(kw_only=True)
class A3CSettings(A2CSettings):
    """A2C in several workers, which apply their gradients to shared weights without waiting."""

    asynchronous = wants_workers = True
