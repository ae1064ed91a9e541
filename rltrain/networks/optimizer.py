"""Optimising one flat tensor of weights, with computing a gradient apart from applying it."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from rltrain.config.hyperparameters import Hyperparameters
from rltrain.errors import RunError

logger = logging.getLogger(__name__)


def flatten_weights(weights: list[nn.Parameter]) -> Tensor:
    """Move weights into one tensor, of which they become views."""
    flat = torch.cat([weight.detach().flatten() for weight in weights])
    for weight, part in zip(weights, flat.split([each.numel() for each in weights]), strict=True):
        weight.data = part.view_as(weight)
    return flat


def keep_weights_in_place(network: nn.Module) -> None:
    """Turn `flatten_parameters` off, which on CUDA would move weights out of their flat tensor."""
    for module in network.modules():
        if isinstance(module, nn.RNNBase):
            vars(module)["flatten_parameters"] = lambda: None
            # cuDNN then copies them at each call, and advises calling that method.
            warnings.filterwarnings("ignore", "RNN module weights are not part of single")


class Optimizer(nn.Module):
    """Adam or RMSprop. Make it on the device of the weights.

    It is a module so that its state is saved with the networks.
    torch.optim would cost more than a small network's whole update, and seconds to import.
    """

    fused = True  # until torch's private kernel fails, which then holds for the whole process

    steps: Tensor
    momentum: Tensor
    squares: Tensor

    def __init__(self, weights: Iterable[nn.Parameter], hyper: Hyperparameters) -> None:
        super().__init__()
        self.max_norm, constants = hyper.max_grad_norm, hyper.optimizer
        self.betas, self.epsilon = (constants.beta1, constants.beta2), constants.epsilon
        self._loss_listener: Callable[[Tensor], None] | None = None
        self.weights = [weight for weight in weights if weight.numel()]
        self.flat = flatten_weights(self.weights)
        self._updated = self.flat
        self.register_buffer("steps", self.flat.new_zeros((), dtype=torch.float32))
        if constants.type == "rmsprop":  # Adam without momentum, and long past its bias correction
            self.betas = 0.0, constants.decay
            self.steps.fill_(1e9)
        self.register_buffer("momentum", torch.zeros_like(self.flat))
        self.register_buffer("squares", torch.zeros_like(self.flat))
        self._ramp_step = self._ramp_steps = 0
        self._anchor: Tensor | None = None
        self._anchor_strength = 0.0
        # Where the weights lie. The first step checks that they still do.
        self._addresses = [weight.data_ptr() for weight in self.weights]
        self._one = torch.ones_like(self.steps)
        self._state = self.steps, self.momentum, self.squares  # a module is slow to look them up

    def share(self, weights: Tensor) -> None:
        """From now on, update these weights, which other processes update too, and copy them."""
        self._updated = weights

    def ramp_up(self, steps: int) -> None:
        """Raise the learning rate from zero over so many steps, while the moments settle."""
        self._ramp_step, self._ramp_steps = 0, steps

    def anchor(self, strength: float) -> None:
        """Penalise the squared distance from the present weights (L2-SP, Li et al. 2018)."""
        self._anchor, self._anchor_strength = self.flat.clone(), strength

    def protection(self) -> dict[str, Any]:
        """The ramp and the anchor, for a checkpoint. Most optimisers have neither."""
        state: dict[str, Any] = {}
        if self._ramp_steps:
            state["ramp"] = self._ramp_step, self._ramp_steps
        if self._anchor is not None:
            state["anchor"] = self._anchor.cpu()
        return state

    def load_protection(self, state: Mapping[str, Any], anchor_strength: float) -> None:
        self._ramp_step, self._ramp_steps = state.get("ramp", (0, 0))
        if "anchor" in state:
            self._anchor, self._anchor_strength = state["anchor"].to(self.flat), anchor_strength

    def show_next_loss(self, listener: Callable[[Tensor], None]) -> None:
        self._loss_listener = listener

    def gradient(self, loss: Tensor) -> Tensor:
        """The flat gradient for these weights alone. Pure, so that it can be captured."""
        listener, self._loss_listener = self._loss_listener, None
        if listener:
            listener(loss)
        parts = torch.autograd.grad(loss, self.weights, retain_graph=True, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def apply_gradient(self, gradient: Tensor, learning_rate: float) -> None:
        if self._addresses:
            self._check_addresses()
        if self._ramp_step < self._ramp_steps:
            self._ramp_step += 1
            learning_rate *= self._ramp_step / self._ramp_steps
        if self.max_norm is not None:
            excess = torch.linalg.vector_norm(gradient).div_(self.max_norm).clamp_(min=1)
            gradient = gradient / excess
        if self._anchor is not None:
            gradient = gradient.add(self.flat - self._anchor, alpha=self._anchor_strength)
        steps, momentum, squares = self._state
        tensors: Any = [self._updated], [gradient], [momentum], [squares], [], [steps]
        constants: dict[str, Any] = {
            "lr": learning_rate,
            "beta1": self.betas[0],
            "beta2": self.betas[1],
            "eps": self.epsilon,
            "weight_decay": 0.0,
            "amsgrad": False,
            "maximize": False,
        }
        if fused := Optimizer.fused:
            steps.add_(self._one)
            try:
                # Called through torch's public `adam`, a small network's step takes twice as long.
                torch._fused_adam_(*tensors, **constants)
            except Exception as error:
                steps.sub_(self._one)  # `adam` counts the step itself
                Optimizer.fused = fused = False
                logger.warning(
                    "torch's fused Adam failed (%s), so training uses its slower, plain Adam.",
                    error,
                )
        if not fused:
            with torch.no_grad():
                adam(*tensors, **constants)
        if self._updated is not self.flat:
            self.flat.copy_(self._updated)

    def _check_addresses(self) -> None:
        if self._addresses != [weight.data_ptr() for weight in self.weights]:
            raise RunError(
                "A network replaces a weight's data as it runs, so that weight would never learn. "
                "In place of `weight.data = values`, write `weight.data.copy_(values)`."
            )
        self._addresses = []


Network = TypeVar("Network", bound=nn.Module)


class Target(nn.Module, Generic[Network]):
    """A target network: a copy whose weights follow those that an optimiser updates."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(False).eval()
        self._updated = self.flat = flatten_weights(list(self.network.parameters()))
        # A user's batch norms, each with the one whose statistics it takes.
        pairs = zip(self.network.modules(), network.modules(), strict=True)
        self._norms = [pair for pair in pairs if getattr(pair[0], "track_running_stats", False)]

    def share(self, weights: Tensor) -> None:
        """From now on, update these weights, which other processes update too, and copy them."""
        self._updated = weights

    def follow(self, optimizer: Optimizer, tau: float) -> None:
        """The network's weights are the optimiser's first. Those of a shared encoder follow."""
        self._updated.lerp_(optimizer.flat[: len(self.flat)], tau)
        for own, followed in self._norms:
            for name in ("running_mean", "running_var"):
                own.get_buffer(name).lerp_(followed.get_buffer(name), tau)
        if self._updated is not self.flat:
            self.flat.copy_(self._updated)
