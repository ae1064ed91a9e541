"""The backward graph of a loss, as DOT text."""

import json
from typing import Any

from torch import Tensor, nn


def loss_graph(loss: Tensor, owner: nn.Module) -> str:
    """Operations are ellipses; the weights of `owner` that the loss depends on are boxes."""
    names = {weight: name for name, weight in owner.named_parameters()}
    numbers: dict[Any, int] = {loss.grad_fn: 0}
    lines, pending = ["digraph loss {"], list(numbers)
    while pending:
        node = pending.pop()
        weight = getattr(node, "variable", None)
        label = node.name() if weight is None else f"{names[weight]}\n{list(weight.shape)}"
        shape = "ellipse" if weight is None else "box"
        lines.append(f"  {numbers[node]} [label={json.dumps(label)}, shape={shape}]")
        for source in (each for each, _ in node.next_functions if each is not None):
            if source not in numbers:
                numbers[source] = len(numbers)
                pending.append(source)
            lines.append(f"  {numbers[source]} -> {numbers[node]}")
    return "\n".join([*lines, "}\n"])
