"""The settings of FlashSAC."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from attrs import frozen

from rltrain.config.fields import derived, redefault, setting
from rltrain.config.hyperparameters.common import Schedule, check_schedule
from rltrain.config.hyperparameters.replay import ReplaySettings


@frozen(kw_only=True)
class FlashSACSettings(ReplaySettings):
    """SAC with residual networks, critics of the distribution of returns, and scaled rewards."""

    batch_size: int = redefault(ReplaySettings, "batch_size", 256)
    buffer_size: int = redefault(ReplaySettings, "buffer_size", 200000)
    learning_rate: float = redefault(ReplaySettings, "learning_rate", 1e-3)
    learning_rate_schedule: Schedule = redefault(ReplaySettings, "learning_rate_schedule", "linear")
    buffer_init_steps: int = redefault(ReplaySettings, "buffer_init_steps", 1000)
    tau: float = redefault(ReplaySettings, "tau", 0.05)
    # Further steps carry rewards back in fewer updates, but they were taken by an older policy,
    # and not for a relabelled goal.
    n_step: int = setting(
        derived(lambda self: 1 if self.hindsight or self.steps_per_update <= 1 else 3),
        "Rewards summed before bootstrapping. By default 3, or 1 with `hindsight` or with an "
        "update for every step.",
        minimum=1,
        maximum=1000,
    )
    atoms: int = setting(
        51,
        "Points on which the critics' distributions lie.",
        minimum=2,
        maximum=1000,
        structural=True,
    )
    init_entcoef: float = setting(0.01, "Each entropy coefficient, at the start.", above=0)
    entcoef_learning_rate: float = setting(3e-3, "Step size of their logarithms.", minimum=0)
    target_std: float = setting(
        0.15, "Continuous actions keep the entropy of a Gaussian with this deviation.", above=0
    )
    branch_entropy: float = setting(
        0.6,
        "Each branch keeps this share of the most entropy that it can have.",
        minimum=0,
        maximum=1,
    )
    branch_entropy_schedule: Schedule = setting(
        "linear", "`linear` ends at 0.1.", check=check_schedule
    )
