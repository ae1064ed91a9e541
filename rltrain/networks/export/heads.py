"""The ONNX form of each kind of policy's `choose`.

A head builds both kinds of action. Whichever the agents lack is left out of the model.

No two outputs may be the same value: Sentis 2.1.0, the engine of package 3.0.0, merges them and
then fails to import the model. It also drops steps that plainly change nothing, such as `Identity`
and a `Reshape` to the same shape. A head that does not sample must compute its best action twice.
"""

from collections.abc import Sequence
from functools import singledispatch
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from torch import nn

from rltrain.capture.graph import Graph, Value
from rltrain.capture.messages import element_type
from rltrain.maths.distributions import FORBIDDEN
from rltrain.networks.acer_networks import LARGEST_SPREAD, LEAST_VARIANCE, ACERPolicy
from rltrain.networks.deterministic_policy import DeterministicPolicy
from rltrain.networks.export.modules import array, complement, concatenate, part, translate
from rltrain.networks.policy import ACTION_RANGE, GaussianPolicy, Policy
from rltrain.networks.q_policy import QPolicy, Stream
from rltrain.networks.squashed_gaussian_policy import LOG_STD_RANGE, SquashedGaussianPolicy
from rltrain.specs import ActionSpec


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


@head.register
def _soft(policy: SquashedGaussianPolicy, features: Value, mask: Value) -> Head:
    mean, (low, high) = translate(policy.mean, features), LOG_STD_RANGE
    std = translate(policy.log_std, features).apply("Clip", min=low, max=high).apply("Exp")
    sample = mean + _normal_like(mean) * std
    drawn, best = _choices(translate(policy.logits, features), mask, policy.spec.actions.branches)
    return Head(sample.apply("Tanh"), drawn, mean.apply("Tanh"), best)


@head.register
def _acer(policy: ACERPolicy, features: Value, mask: Value) -> Head:
    def clipped(x: Value, bound: float = 1.0) -> Value:
        return x.apply("Clip", min=-bound, max=bound)

    mean = translate(policy.mean, features)
    spread = clipped(translate(policy.spread, features), LARGEST_SPREAD)
    variance = (spread.apply("Exp") + 1.0).apply("Log") + LEAST_VARIANCE
    sample = mean + _normal_like(mean) * variance.apply("Sqrt")
    drawn, best = _choices(translate(policy.logits, features), mask, policy.spec.actions.branches)
    return Head(clipped(sample), drawn, clipped(mean), best)


@head.register
def _deterministic(policy: DeterministicPolicy, features: Value, mask: Value) -> Head:
    """Noise was only for exploring, so both kinds of output are the best action."""
    continuous = translate(policy.mean, features).apply("Tanh")
    logits = translate(policy.logits, features)
    return _without_sampling(continuous, logits, mask, policy.spec.actions.branches)


@head.register
def _greedy(policy: QPolicy, features: Value, mask: Value) -> Head:
    """Exploration is left out, so both kinds of output are the best choice."""

    def stream(layers: Stream) -> Value:  # without its noise
        x = features
        for n, layer in enumerate(layers.layers):
            x = translate(layer, translate(nn.SiLU(), x) if n else x)
        return x

    (signals, atoms), choices = policy.outputs, policy.spec.actions.mask_size
    outputs, scores = stream(policy.advantage), []  # [B, S * Z * C]
    value = stream(policy.value) if policy.value else None  # [B, S * Z]
    for signal in range(signals):
        x = part(outputs, signal * atoms * choices, atoms * choices).reshape(-1, atoms, choices)
        if value is not None:
            offset = part(value, signal * atoms, atoms).reshape(-1, atoms, 1)
            x = x + (offset - x.apply("ReduceMean", axes=[2], keepdims=1))
        x = x.apply("Transpose", perm=[0, 2, 1]).reshape(-1, atoms)
        if atoms > 1:
            x = (x.apply("Softmax", axis=1) * array(policy.atoms[None])).apply(
                "ReduceSum", axes=[1]
            )
        scores.append(x.reshape(-1, choices))
    total = sum(scores[1:], scores[0])
    return _without_sampling(features, total, mask, policy.spec.actions.branches)


def encoded_action(continuous: Value, discrete: Value, actions: ActionSpec) -> Value:
    """[B, A + C], as `previous_action.encoded_action` gives it."""
    parts = [continuous] if actions.continuous_size else []
    numbers = discrete.apply("Cast", to=element_type(np.float32))
    for branch, size in enumerate(actions.branches):
        gap = concatenate([part(numbers, branch, 1)] * size) - np.arange(size, dtype="f")[None]
        parts.append(complement(gap * gap).apply("Relu"))  # one-hot
    return concatenate(parts)


def best_allowed(scores: Value, mask: Value, branches: Sequence[int]) -> Value:
    return _best(mask.graph, _masked_branches(scores, mask, branches))


def _without_sampling(
    continuous: Value, scores: Value, mask: Value, branches: Sequence[int]
) -> Head:
    """The best action as both kinds of output: equal numbers, from different nodes."""
    by_branch = _masked_branches(scores, mask, branches)
    return Head(
        continuous,
        _best(mask.graph, by_branch),
        continuous.apply("Clip", min=-1.0, max=1.0),
        _best(mask.graph, [branch * 2 for branch in by_branch]),
    )


def _normal_like(x: Value) -> Value:
    return x.apply("RandomNormalLike", dtype=element_type(np.float32))


def _choices(logits: Value, mask: Value, branches: Sequence[int]) -> tuple[Value, Value]:
    """A draw from each branch's softmax, and each branch's best choice."""
    by_branch, drawn = _masked_branches(logits, mask, branches), []
    for branch in by_branch:
        log_prob = branch.apply("Softmax", axis=1).apply("Log")
        drawn.append(log_prob.apply("Multinomial", dtype=element_type(np.int64), sample_size=1))
    return mask.graph.apply("Concat", *drawn, axis=1), _best(mask.graph, by_branch)


def _masked_branches(scores: Value, mask: Value, branches: Sequence[int]) -> list[Value]:
    """Each branch's scores, in which a forbidden choice is far below all others."""
    allowed = scores * mask + complement(mask) * FORBIDDEN
    ends = zip(accumulate(branches), branches, strict=True)
    return [part(allowed, end - size, size) for end, size in ends]


def _best(graph: Graph, by_branch: Sequence[Value]) -> Value:
    best = [branch.apply("ArgMax", axis=1, keepdims=1) for branch in by_branch]
    return graph.apply("Concat", *best, axis=1)
