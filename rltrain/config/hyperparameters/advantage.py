"""The settings of A2C and A3C."""

from attrs import frozen

from rltrain.config.hyperparameters.common import Hyperparameters


@frozen(kw_only=True)
class A2CSettings(Hyperparameters):
    """Advantage actor-critic: one gradient step on each short rollout."""
