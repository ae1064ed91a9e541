"""The `hyperparameters` block of each algorithm."""

from rltrain.config.hyperparameters.a2c import A2CSettings, A3CSettings
from rltrain.config.hyperparameters.acer import ACERSettings
from rltrain.config.hyperparameters.apex import ApexDDPGSettings, ApexDQNSettings
from rltrain.config.hyperparameters.common import (
    Conflict,
    Hyperparameters,
    OptimizerSettings,
    Schedule,
    check_schedule,
)
from rltrain.config.hyperparameters.ddpg import DDPGSettings, TD3Settings
from rltrain.config.hyperparameters.dqn import DQNSettings, RainbowSettings
from rltrain.config.hyperparameters.flash_sac import FlashSACSettings
from rltrain.config.hyperparameters.maddpg import MADDPGSettings
from rltrain.config.hyperparameters.ppo import OnPolicySettings, POCASettings, PPOSettings
from rltrain.config.hyperparameters.replay import (
    HindsightSettings,
    PrioritySettings,
    ReplaySettings,
)
from rltrain.config.hyperparameters.sac import SACSettings

__all__ = [
    "A2CSettings",
    "A3CSettings",
    "ACERSettings",
    "ApexDDPGSettings",
    "ApexDQNSettings",
    "Conflict",
    "DDPGSettings",
    "DQNSettings",
    "FlashSACSettings",
    "HindsightSettings",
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
