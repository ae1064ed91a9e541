"""The settings of DDPG and TD3."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from typing import Literal

from attrs import frozen

from rltrain.config.fields import redefault, setting
from rltrain.config.hyperparameters.common import Schedule
from rltrain.config.hyperparameters.replay import ReplaySettings, own_rate, own_schedule


@frozen(kw_only=True)
class DDPGSettings(ReplaySettings):
    """Deep deterministic policy gradient. Noise is on the scale of actions from -1 to 1."""

    buffer_size: int = redefault(ReplaySettings, "buffer_size", 100000)
    learning_rate: float = redefault(ReplaySettings, "learning_rate", 1e-3)
    buffer_init_steps: int = redefault(ReplaySettings, "buffer_init_steps", 1000)
    critic_learning_rate: float | None = own_rate("the critics")
    critic_learning_rate_schedule: Schedule | None = own_schedule()
    noise: Literal["normal", "uniform", "clipped_normal", "ornstein_uhlenbeck"] = setting(
        "normal", "What is added to continuous actions to explore."
    )
    noise_scale: float = setting(
        0.1,
        "The size of that noise: its standard deviation, or for `uniform` its bound.",
        minimum=0,
    )
    noise_clip: float = setting(0.5, "The bound of `clipped_normal`.", minimum=0)
    noise_theta: float = setting(
        0.15, "How far `ornstein_uhlenbeck` returns to zero in a step.", minimum=0, maximum=1
    )
    q_increase_rate: float = setting(
        1.0, "Multiplies the updates that raise a critic's estimate.", minimum=0
    )
    q_decrease_rate: float = setting(
        1.0,
        "Multiplies those that lower it. Below `q_increase_rate`, agents forgive teammates' "
        "mistakes.",
        minimum=0,
    )
    twin_critics: bool = setting(
        False, "Train two critics, and trust the lower estimate.", structural=True
    )
    target_noise: float = setting(0.0, "Deviation of the noise on target actions.", minimum=0)
    target_noise_clip: float = setting(0.5, "The bound of that noise.", minimum=0)
    policy_delay: int = setting(1, "Critic updates per update of actor and targets.", minimum=1)


@frozen(kw_only=True)
class TD3Settings(DDPGSettings):
    """DDPG with twin critics, smoothed targets and a delayed actor."""

    twin_critics: bool = redefault(DDPGSettings, "twin_critics", True)
    target_noise: float = redefault(DDPGSettings, "target_noise", 0.2)
    policy_delay: int = redefault(DDPGSettings, "policy_delay", 2)
