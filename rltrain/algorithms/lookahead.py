"""Where a recurrent network's memory stands when it looks at what follows a sequence."""

from collections.abc import Sequence

from torch import Tensor

from rltrain.algorithms.base import Transitions
from rltrain.networks.body import Body


def following_memory(
    body: Body,
    batch: Transitions[Tensor],
    inputs: Sequence[Tensor],  # [T, B, *shape] each, of `batch.rows`
    n_step: int,
) -> Tensor:  # [B, memory_size] before the first of `batch.following`
    """The body's own memory of the steps on the way, if the sequences hold them all.

    The stored memory was written by older weights, and may lack what the body has learned to keep.
    """
    if body.lstm is None or n_step > len(inputs[0]):
        return batch.following.memory[0]
    return body([each[:n_step] for each in inputs], batch.rows.memory[0])[1]
