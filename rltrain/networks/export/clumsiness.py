"""The nodes that make a model play like a clumsier player.

Its play is divided into spells of a few decisions. In each spell it is attentive, or it is late and
keeps to one action for too long, or it slips and keeps to a random action. The greater the
clumsiness, the more spells are lapses and the more of those are slips. Near 1 more and more
decisions leave their spell, so that 0 is the model itself and 1 is random play.

With Deterministic Inference a model must repeat itself, and both kinds of output share one memory.
So spells are drawn by a generator of whole numbers in that memory, which the observations stir. Its
numbers stay below 2**24, where float32 is exact on every engine. Sampled actions add true
randomness at each decision, so that episodes differ even where they begin alike.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rltrain.capture.graph import Value
from rltrain.capture.messages import element_type
from rltrain.networks.export.heads import Head, best_allowed, encoded_action
from rltrain.networks.export.modules import complement, concatenate, part
from rltrain.specs import ActionSpec, BehaviorSpec

MEAN_SPELL = 4  # decisions
MODULUS = 4093  # the largest prime whose square is below 2**24
MULTIPLIER = 209  # with which the generator has its longest period, while nothing stirs it
OWN_PREFERENCE = 1e-4  # decides where the mask forbids the choice that a late player keeps to


class Clumsiness(NamedTuple):
    """How clumsy one kind of output is."""

    level: float  # from 0 to 1
    pattern: int = 0  # another pattern lapses as often, but at other moments


class Weakening(NamedTuple):
    """The clumsiness of the sampled actions and of the deterministic ones."""

    sampled: Clumsiness
    deterministic: Clumsiness


class Spell(NamedTuple):
    """The spell that each agent is in."""

    begins: Value  # [B, 1] 1 at its first decision, and else 0
    seed: Value  # [B, 1] from which its kind and its random action follow
    action: Value  # [B, A + C] the best one as it began, encoded


def weakening_memory_size(actions: ActionSpec) -> int:
    """The generator's number, then the present spell's seed and action."""
    return 2 + actions.continuous_size + actions.mask_size


def weakened(
    head: Head,
    weakening: Weakening,
    spec: BehaviorSpec,
    observations: Sequence[Value],
    mask: Value,
    memory: Value,  # [B, weakening_memory_size], which is zero as an episode begins
) -> tuple[Head, Value]:
    """The clumsy actions, and the next memory."""
    actions, previous = spec.actions, part(memory, 0, 1)
    sampled = encoded_action(head.continuous, head.discrete, actions)
    best = encoded_action(head.deterministic_continuous, head.deterministic_discrete, actions)

    number = _modulo(previous * MULTIPLIER + _digest(observations, spec))
    is_first = _below(previous, 0.5)
    begins = _below(number / MODULUS - is_first, 1 / MEAN_SPELL)
    spell = Spell(
        begins,
        _either(begins, number, part(memory, 1, 1)),
        _either(begins, best, part(memory, 2, weakening_memory_size(actions) - 2)),
    )
    uniform = number.apply("RandomUniformLike", dtype=element_type(np.float32))
    drawn = (uniform * MODULUS).apply("Floor")
    clumsy = Head(
        *_decoded(_taken(sampled, spell, drawn, weakening.sampled, actions), mask, actions),
        *_decoded(_taken(best, spell, number, weakening.deterministic, actions), mask, actions),
    )
    return clumsy, concatenate([number + 1, spell.seed, spell.action])


def _taken(
    intended: Value, spell: Spell, number: Value, clumsiness: Clumsiness, actions: ActionSpec
) -> Value:
    """The encoded action that is taken, given this decision's own random `number`."""
    (level, pattern), size = clumsiness, actions.continuous_size + actions.mask_size
    own = _draws(number, 2, [pattern, 0])
    leaves_spell = _below(part(own, 0, 1) - spell.begins, level**8)
    draws = _draws(_either(leaves_spell, number, spell.seed), 1 + size, [pattern, 1])
    # A level that wavers keeps the score from jumping, in a game that has few situations.
    wavering = (part(own, 1, 1) + -0.5) * (level * (1 - level)) + level
    lapses = _below(part(draws, 0, 1) - wavering, 0)
    slips = _below(part(draws, 0, 1) - wavering * wavering, 0)
    mistake = _either(slips, part(draws, 1, size) * 2 + -1, spell.action)
    preference = np.repeat([0, OWN_PREFERENCE], [actions.continuous_size, actions.mask_size])
    return _either(lapses, mistake, intended) + intended * preference[None].astype(np.float32)


def _decoded(action: Value, mask: Value, actions: ActionSpec) -> tuple[Value, Value]:
    continuous = part(action, 0, actions.continuous_size).apply("Clip", min=-1.0, max=1.0)
    scores = part(action, actions.continuous_size, actions.mask_size)
    return continuous, best_allowed(scores, mask, actions.branches)


def _digest(observations: Sequence[Value], spec: BehaviorSpec) -> Value:
    """[B, 1] a whole number below MODULUS, which any small change of an observation changes."""
    sizes, random = [math.prod(each.shape) for each in spec.observations], np.random.default_rng(0)
    flat = [x.reshape(-1, size) for x, size in zip(observations, sizes, strict=True) if size]
    scaled = concatenate(flat) * random.uniform(100, 200, (1, sum(sizes))).astype(np.float32)
    # Whole numbers add up to the same in any order.
    levels = min(MODULUS, 2**24 // sum(sizes))
    digits = ((scaled - scaled.apply("Floor")) * levels).apply("Floor")
    return _modulo(digits.apply("ReduceSum", axes=[1], keepdims=1))


def _draws(number: Value, count: int, seed: Sequence[int]) -> Value:
    """[B, count] numbers from 0 to 1, each from a quadratic of its own in the [B, 1] `number`."""
    a, b, c = np.random.default_rng(seed).integers(1, MODULUS, (3, 1, count)).astype(np.float32)
    repeated = concatenate([number] * count)
    return _modulo(_modulo(repeated * a + b) * repeated + c) / MODULUS


def _modulo(x: Value) -> Value:
    return x - (x / MODULUS).apply("Floor") * MODULUS


def _below(x: Value, bound: float) -> Value:
    return x.apply("Less", bound).apply("Cast", to=element_type(np.float32))


def _either(flag: Value, if_set: Value, otherwise: Value) -> Value:  # the flag is [B, 1]
    return if_set * flag + otherwise * complement(flag)
