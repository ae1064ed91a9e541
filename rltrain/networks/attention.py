"""Attention over sets of changing size. N counts the places in a set, padding included."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rltrain.networks.layers import dense, layer_norm

HEADS = 4
ENTITY_WIDTH = 128
PADDING_BELOW = 0.01  # an entity whose sum of squares is smaller is padding
HIDDEN_SCORE = -1e6


def embedding(inputs: int, width: int, bias: bool = True) -> nn.Linear:
    return dense(inputs, width, std=math.sqrt(0.125 / width), bias=bias)


class SetAttention(nn.Module):
    """One residual block of self-attention, then the mean over the members."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.query, self.key, self.value, self.output = (embedding(width, width) for _ in range(4))

    def forward(self, members: Tensor, present: Tensor) -> Tensor:
        """[B, N, width], [B, N] bool -> [B, width], which is zero for an empty set."""
        return self.attend(*self.project(members), present)

    def project(self, members: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """What depends on each member alone: its normalised self, query, key and value."""
        x = layer_norm(members)
        return x, self.query(x), self.key(x), self.value(x)

    def attend(
        self, x: Tensor, query: Tensor, key: Tensor, value: Tensor, present: Tensor
    ) -> Tensor:
        query, key, value = (  # [B, HEADS, N, width / HEADS]
            each.unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in (query, key, value)
        )
        scores = query @ key.transpose(2, 3) / math.sqrt(self.width)
        attention = torch.where(present[:, None, None], scores, HIDDEN_SCORE).softmax(-1)
        y = layer_norm(x + self.output((attention @ value).transpose(1, 2).flatten(2)))
        weight = present[..., None].to(y.dtype)
        return (y * weight).sum(1) / (weight.sum(1) + 1e-7)


class EntityEncoder(nn.Module):
    """Encodes all of an agent's entity lists together, each entity seen beside the agent itself."""

    def __init__(self, own_size: int, entity_sizes: Sequence[int]) -> None:
        super().__init__()
        width = ENTITY_WIDTH
        self.entities = nn.ModuleList(embedding(size, width) for size in entity_sizes)
        # An embedding of (agent, entity) is a sum of two parts; the agent's is computed only once.
        self.own = nn.Sequential(embedding(own_size, width), nn.SiLU()) if own_size else None
        self.own_parts = nn.ModuleList(
            embedding(width, width, bias=False) for _ in entity_sizes if own_size
        )
        self.attention = SetAttention(width)

    def forward(self, own: Tensor, lists: Sequence[Tensor]) -> Tensor:
        """[B, own_size], and [B, N, features] for each list -> [B, ENTITY_WIDTH]"""
        members = [layer(each) for layer, each in zip(self.entities, lists, strict=True)]
        if self.own is not None:
            own = self.own(own)
            parts = zip(members, self.own_parts, strict=True)
            members = [member + part(own)[:, None] for member, part in parts]
        present = torch.cat([each.square().sum(-1) >= PADDING_BELOW for each in lists], 1)
        return self.attention(nn.functional.silu(torch.cat(members, 1)), present)
