"""The settings of ACER."""

from attrs import frozen

from rltrain.config.hyperparameters.common import Hyperparameters


@frozen(kw_only=True)
class ACERSettings(Hyperparameters):
    """Actor-critic with experience replay."""

    asynchronous = True
