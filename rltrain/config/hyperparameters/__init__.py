"""Each trainer's own settings, and the table of trainers."""

from rltrain.config.hyperparameters.acer import ACERSettings
from rltrain.config.hyperparameters.advantage import A2CSettings, A3CSettings
from rltrain.config.hyperparameters.apex import ApexDDPGSettings, ApexDQNSettings
from rltrain.config.hyperparameters.common import (
    Hyperparameters,
    OptimizerSettings,
    Schedule,
    check_schedule,
)
from rltrain.config.hyperparameters.proximal import OnPolicySettings, POCASettings, PPOSettings
from rltrain.config.hyperparameters.replay import (
    DDPGSettings,
    DQNSettings,
    MADDPGSettings,
    PrioritySettings,
    RainbowSettings,
    ReplaySettings,
    SACSettings,
    TD3Settings,
)

__all__ = [
    "HYPERPARAMETERS",
    "A2CSettings",
    "ACERSettings",
    "ApexDDPGSettings",
    "ApexDQNSettings",
    "DDPGSettings",
    "DQNSettings",
    "Hyperparameters",
    "MADDPGSettings",
    "OnPolicySettings",
    "OptimizerSettings",
    "POCASettings",
    "PPOSettings",
    "PrioritySettings",
    "RainbowSettings",
    "ReplaySettings",
    "SACSettings",
    "Schedule",
    "TD3Settings",
    "check_schedule",
]

HYPERPARAMETERS: dict[str, type[Hyperparameters]] = {
    "ppo": PPOSettings,
    "poca": POCASettings,
    "sac": SACSettings,
    "a2c": A2CSettings,
    "a3c": A3CSettings,
    "acer": ACERSettings,
    "dqn": DQNSettings,
    "rainbow": RainbowSettings,
    "ddpg": DDPGSettings,
    "td3": TD3Settings,
    "maddpg": MADDPGSettings,
    "apex_dqn": ApexDQNSettings,
    "apex_ddpg": ApexDDPGSettings,
}
