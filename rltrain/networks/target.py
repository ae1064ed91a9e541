"""Target networks, which keep a replay learner's goal from moving with each step."""

import copy
from typing import Generic, TypeVar

from torch import nn

from rltrain.networks.optimizer import Optimizer, flatten_weights

Network = TypeVar("Network", bound=nn.Module)


class Target(nn.Module, Generic[Network]):
    """A copy of a network that trails the weights of its optimiser."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(False)
        self.home = self.flat = flatten_weights(list(self.network.parameters()))

    def follow(self, optimizer: Optimizer, tau: float) -> None:
        self.home.lerp_(optimizer.flat, tau)
        if self.home is not self.flat:
            self.flat.copy_(self.home)
