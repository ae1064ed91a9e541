"""The settings of SAC."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from attrs import frozen

from rltrain.config.fields import setting
from rltrain.config.hyperparameters.common import Schedule
from rltrain.config.hyperparameters.replay import ReplaySettings, own_rate, own_schedule


@frozen(kw_only=True)
class SACSettings(ReplaySettings):
    """Soft actor-critic."""

    can_share_encoder = True

    init_entcoef: float = setting(
        1.0,
        "How much the policy is rewarded for staying random, at the start (the entropy "
        "coefficient).",
        minimum=0,
    )
    critic_learning_rate: float | None = own_rate("the critics")
    critic_learning_rate_schedule: Schedule | None = own_schedule()
    entcoef_learning_rate: float | None = own_rate("the entropy coefficients")
    entcoef_learning_rate_schedule: Schedule | None = own_schedule()
