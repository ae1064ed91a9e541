"""Building blocks, initialised as in ML-Agents, since tuned learning rates depend on that."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from rltrain.processes.resources import check_room

BYTES_PER_WEIGHT = 16  # with its gradient, and the two moments of Adam
FUSED_FROM = 4  # steps in a sequence
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "swish": nn.SiLU,
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "gelu": partial(nn.GELU, approximate="tanh"),  # not every Unity package has the exact one's Erf
}


class EmptyLayer(nn.Linear):
    """A dense layer without outputs, such as the head for a kind of action that the agents lack."""

    def forward(self, x: Tensor) -> Tensor:
        # On Apple's GPUs, torch up to 2.13 would give `x` a gradient of uninitialised memory.
        return super().forward(x.detach())


def dense(inputs: int, outputs: int, std: float | None = None, bias: bool = True) -> nn.Linear:
    """A layer with normal weights, or Xavier's without `std`. It may have no outputs."""
    check_room(
        inputs * outputs * BYTES_PER_WEIGHT,
        f"A layer of {inputs:,} by {outputs:,} weights",
        "Lower hidden_units or memory_size, or observe less.",
    )
    with warnings.catch_warnings(action="ignore"):  # torch remarks on empty layers
        layer = (nn.Linear if outputs else EmptyLayer)(inputs, outputs, bias)
    if std is None:
        nn.init.xavier_uniform_(layer.weight)
    else:
        nn.init.normal_(layer.weight, std=std)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def scaled_dense(inputs: int, outputs: int, gain: float = 1.0, bias: bool = True) -> nn.Linear:
    return dense(inputs, outputs, std=gain / math.sqrt(inputs), bias=bias)


def perceptron(
    inputs: int,
    widths: Sequence[int],
    activation: str = "swish",
    *,
    normalized: bool = False,
    gain: float = 1.0,
) -> nn.Sequential:
    """A dense layer of each width, followed by layer norm if `normalized`, and the activation."""
    layers = nn.Sequential()
    for before, width in pairwise([inputs, *widths]):
        layers.append(scaled_dense(before, width, gain))
        if normalized:
            layers.append(nn.LayerNorm(width))
        layers.append(ACTIVATIONS[activation]())
    return layers


class ExpandingBlock(nn.Module):
    """FlashSAC's residual block, which is four times wider inside, here with layer norm."""

    def __init__(self, width: int, activation: str) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs, outputs in ((width, 4 * width), (4 * width, width)):
            layer = scaled_dense(inputs, outputs, bias=False)
            self.layers.extend([layer, nn.LayerNorm(outputs), ACTIVATIONS[activation]()])

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x)

    def matrices(self) -> list[Tensor]:
        """The weights that a norm follows, and whose overall size therefore changes nothing."""
        return [layer.weight for layer in self.layers if isinstance(layer, nn.Linear)]


def residual_network(inputs: int, widths: Sequence[int], activation: str) -> nn.Sequential:
    """A residual block of each width, then layer norm. A dense layer leads to each new width."""
    layers = nn.Sequential()
    for before, width in pairwise([inputs, *widths]):
        if not layers or before != width:
            layers.append(scaled_dense(before, width))
        layers.append(ExpandingBlock(width, activation))
    return layers.append(nn.LayerNorm(widths[-1]))


def layer_norm(x: Tensor) -> Tensor:
    return nn.functional.layer_norm(x, x.shape[-1:])


class HyperLayer(nn.Module):
    """A hidden layer whose weights are made from a goal (Ha et al. 2017)."""

    def __init__(self, inputs: int, width: int, goal_size: int, activation: str = "swish") -> None:
        super().__init__()
        self.inputs, self.width = inputs, width
        self.goal_layers = perceptron(goal_size, [width, width])
        self.weights = dense(width, inputs * width)
        bound = 1 / math.sqrt(width * inputs)
        nn.init.uniform_(self.weights.weight, -bound, bound)
        self.bias = nn.Parameter(torch.zeros(width))
        self.activation: nn.Module = ACTIVATIONS[activation]()

    def forward(self, x: Tensor, goal: Tensor) -> Tensor:  # [B, inputs], [B, goal] -> [B, width]
        weights = self.weights(layer_norm(self.goal_layers(goal))).view(-1, self.inputs, self.width)
        return self.activation(torch.bmm(x[:, None], weights)[:, 0] + self.bias)


def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


class LSTM(nn.Module):
    """One layer, whose memory is the hidden state followed by the cell state.

    torch's fused form is quicker on all but the shortest sequences. It can be captured only on a
    CPU, with oneDNN and in float32, so the layer is also spelt out.
    """

    def __init__(self, inputs: int, memory_size: int) -> None:
        super().__init__()
        self.width = width = memory_size // 2
        # The gates lie in torch's order: input, forget, candidate, output.
        self.input, self.recurrent = dense(inputs, 4 * width), dense(width, 4 * width, bias=False)
        with torch.no_grad():
            for gate in (*self.input.weight.chunk(4), *self.recurrent.weight.chunk(4)):
                nn.init.xavier_uniform_(gate)
            self.input.bias[width : 2 * width] = 2  # begin by remembering

    def forward(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """[T, B, inputs], [B, memory_size] -> [T, B, width], [B, memory_size]"""
        hidden, cell = memory.split(self.width, -1)
        if len(x) >= FUSED_FROM and x.is_cpu and x.dtype == torch.float32 and _has_onednn():
            bias, state = self.input.bias, [each[None].contiguous() for each in (hidden, cell)]
            weights = [self.input.weight, self.recurrent.weight, bias, torch.zeros_like(bias)]
            flags: Any = dict.fromkeys(("train", "bidirectional", "batch_first"), False)
            y, hidden, cell = torch.lstm(x, state, weights, True, 1, dropout=0.0, **flags)
            return y, torch.cat([hidden[0], cell[0]], -1)
        outputs = []
        for gates in self.input(x).unbind():
            admit, keep, candidate, emit = (gates + self.recurrent(hidden)).split(self.width, -1)
            cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
            hidden = emit.sigmoid() * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs), torch.cat([hidden, cell], -1)
