"""Adam over one flat tensor, with computing a gradient kept apart from applying it."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


def flatten_weights(weights: list[nn.Parameter]) -> Tensor:
    """Move weights into one tensor, of which they become views."""
    flat = torch.cat([weight.detach().flatten() for weight in weights])
    for weight, part in zip(weights, flat.split([each.numel() for each in weights]), strict=True):
        weight.data = part.view_as(weight)
    return flat


class Optimizer(nn.Module):
    """A module only so that its state is saved with the networks. Make it on their device.

    torch.optim would cost more than a small network's whole update, and seconds to import.
    """

    steps: Tensor
    momentum: Tensor
    squares: Tensor

    def __init__(self, weights: Iterable[nn.Parameter]) -> None:
        super().__init__()
        self.weights = [weight for weight in weights if weight.numel()]
        self.flat = flatten_weights(self.weights)
        self.register_buffer("steps", self.flat.new_zeros((), dtype=torch.float32))
        self.register_buffer("momentum", torch.zeros_like(self.flat))
        self.register_buffer("squares", torch.zeros_like(self.flat))

    def gradient(self, loss: Tensor) -> Tensor:
        """The flat gradient for these weights alone. Pure, so that it can be captured."""
        parts = torch.autograd.grad(loss, self.weights, retain_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def apply_gradient(self, gradient: Tensor, learning_rate: float) -> None:
        torch._fused_adam_(
            [self.flat],
            [gradient],
            [self.momentum],
            [self.squares],
            [],
            [self.steps.add_(1)],
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )
