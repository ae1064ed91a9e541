"""The settings of FlashSAC."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from attrs import frozen

from rltrain.config.fields import derived, redefault, setting
from rltrain.config.hyperparameters.common import Schedule, check_schedule
from rltrain.config.hyperparameters.replay import ReplaySettings


@frozen(kw_only=True)
class FlashSACSettings(ReplaySettings):
    """SAC with residual networks, critics of the distribution of returns, and scaled rewards."""

    can_share_encoder = True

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
        "How many steps' rewards are added up before the rest is estimated. By default 3, or 1 "
        "with `hindsight` or with an update for every step.",
        minimum=1,
        maximum=1000,
    )
    atoms: int = setting(
        51,
        "The number of total rewards (atoms) whose chances the critics learn.",
        minimum=2,
        maximum=1000,
        structural=True,
    )
    init_entcoef: float = setting(
        0.01,
        "How much the policy is rewarded for staying random, at the start (the entropy "
        "coefficients).",
        above=0,
    )
    entcoef_learning_rate: float = setting(
        3e-3, "The learning rate of those coefficients.", minimum=0
    )
    initial_std: float = setting(
        1.0,
        "How random continuous actions are at the start, as a standard deviation. Lower it for a "
        "body with many joints.",
        above=0,
    )
    target_std: float = setting(
        0.15, "How random continuous actions stay, as a standard deviation.", above=0
    )
    branch_entropy: float = setting(
        0.6,
        "How random discrete actions stay: 0 is not at all, and 1 is fully.",
        minimum=0,
        maximum=1,
    )
    branch_entropy_schedule: Schedule = setting(
        "linear", "`linear` ends at 0.1.", check=check_schedule
    )
