"""The settings of Ape-X."""

from attrs import frozen

from rltrain.config.hyperparameters.replay import DDPGSettings, DQNSettings


@frozen(kw_only=True)
class ApexDQNSettings(DQNSettings):
    """DQN, fed by many actors."""


@frozen(kw_only=True)
class ApexDDPGSettings(DDPGSettings):
    """DDPG, fed by many actors."""
