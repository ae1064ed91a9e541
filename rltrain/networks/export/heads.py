"""The ONNX form of each kind of policy's `choose`.

A head builds both kinds of action. Whichever the agents lack is left out of the model.
"""

from collections.abc import Sequence
from functools import singledispatch
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from rltrain.capture.graph import Value, element_type
from rltrain.maths.distributions import FORBIDDEN
from rltrain.networks.export.modules import array, complement, part, translate
from rltrain.networks.policy import ACTION_RANGE, GaussianPolicy, Policy


class Head(NamedTuple):
    continuous: Value  # [B, A] in [-1, 1]
    discrete: Value  # [B, branches]
    deterministic_continuous: Value
    deterministic_discrete: Value


@singledispatch
def head(policy: Policy, features: Value, mask: Value) -> Head:
    """The mask is [B, mask_size], with 1 where the choice is allowed."""
    raise NotImplementedError(f"{type(policy).__name__} has no ONNX form")


@head.register
def _gaussian(policy: GaussianPolicy, features: Value, mask: Value) -> Head:
    def scaled(sample: Value) -> Value:
        return sample.apply("Clip", min=-ACTION_RANGE, max=ACTION_RANGE) / ACTION_RANGE

    mean = translate(policy.mean, features)
    sample = mean + _normal_like(mean) * array(policy.log_std.exp()[None])
    drawn, best = _choices(translate(policy.logits, features), mask, policy.spec.actions.branches)
    return Head(scaled(sample), drawn, scaled(mean), best)


def _normal_like(x: Value) -> Value:
    return x.apply("RandomNormalLike", dtype=element_type(np.float32))


def _choices(logits: Value, mask: Value, branches: Sequence[int]) -> tuple[Value, Value]:
    """A draw from each branch's softmax, and each branch's best choice."""
    allowed = logits * mask + complement(mask) * FORBIDDEN
    drawn, best = [], []
    for end, size in zip(accumulate(branches), branches, strict=True):
        branch = part(allowed, end - size, size)
        log_prob = branch.apply("Softmax", axis=1).apply("Log")
        drawn.append(log_prob.apply("Multinomial", dtype=element_type(np.int64), sample_size=1))
        best.append(branch.apply("ArgMax", axis=1, keepdims=1))
    return mask.graph.apply("Concat", *drawn, axis=1), mask.graph.apply("Concat", *best, axis=1)
