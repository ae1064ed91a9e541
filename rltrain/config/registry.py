"""The algorithms, by `trainer_type`. To add one to the package, add a row here.

A row names its classes as text, so that reading a config does not import torch.
"""

from typing import NamedTuple

from rltrain.config.findings import suggest
from rltrain.config.hyperparameters import (
    A2CSettings,
    A3CSettings,
    ACERSettings,
    ApexDDPGSettings,
    ApexDQNSettings,
    DDPGSettings,
    DQNSettings,
    FlashSACSettings,
    Hyperparameters,
    MADDPGSettings,
    POCASettings,
    PPOSettings,
    RainbowSettings,
    SACSettings,
    TD3Settings,
)
from rltrain.config.plugins import load_plugin, plugin_names
from rltrain.errors import UsageError


class Registration(NamedTuple):
    settings: type[Hyperparameters]
    algorithm: str  # "module:Class", in rltrain.algorithms
    # "module:Class", in rltrain.training.trainers. Without it, an `OnPolicyAlgorithm` gets the
    # `OnPolicyTrainer`, and a `ReplayAlgorithm` the `ReplayTrainer`.
    trainer: str | None = None


REGISTRY = {
    "ppo": Registration(PPOSettings, "ppo:PPO"),
    "poca": Registration(POCASettings, "poca:POCA"),
    "sac": Registration(SACSettings, "sac:SAC"),
    "flash_sac": Registration(FlashSACSettings, "flash_sac:FlashSAC", "flash_sac:FlashSACTrainer"),
    "a2c": Registration(A2CSettings, "a2c:A2C", "on_policy:NStepTrainer"),
    "a3c": Registration(A3CSettings, "a2c:A2C", "on_policy:NStepTrainer"),
    "acer": Registration(ACERSettings, "acer:ACER", "acer:ACERTrainer"),
    "dqn": Registration(DQNSettings, "dqn:DQN"),
    "rainbow": Registration(RainbowSettings, "dqn:DQN"),
    "ddpg": Registration(DDPGSettings, "ddpg:DDPG"),
    "td3": Registration(TD3Settings, "ddpg:DDPG"),
    "maddpg": Registration(MADDPGSettings, "maddpg:MADDPG", "maddpg:MADDPGTrainer"),
    "apex_dqn": Registration(ApexDQNSettings, "dqn:DQN"),
    "apex_ddpg": Registration(ApexDDPGSettings, "ddpg:DDPG"),
}

DEFAULT_TRAINER = "ppo"
GROUP_TRAINER = "poca"  # which rltrain recommends for agents that cooperate in groups
FEWEST_STEPS_TRAINER = "flash_sac"  # and where steps are costly


def trainer_names() -> list[str]:
    """The built-in trainer types, then those of installed plug-ins."""
    return list(dict.fromkeys([*REGISTRY, *plugin_names()]))


def settings_class(trainer_type: str) -> type[Hyperparameters]:
    if trainer_type in REGISTRY:
        return REGISTRY[trainer_type].settings
    if trainer_type not in (names := trainer_names()):
        listing = f"choose from {', '.join(names)}, or install the package that adds it"
        hint = suggest(trainer_type, names, listing)
        raise UsageError(f"{trainer_type[:50]!r} is not an option; {hint}")
    return load_plugin(trainer_type).settings
