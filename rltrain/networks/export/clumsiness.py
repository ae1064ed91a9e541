"""The nodes that make a model play like a clumsier player.

Its play is divided into spells of a few decisions. In each spell it is attentive, or it is late and
keeps to one action for too long, or it slips and keeps to a random action. The greater the
clumsiness, the more spells are lapses and the more of those are slips. Near 1 the spells also
shorten, so that 0 is the model itself and 1 is random play.

With Deterministic Inference a model must repeat itself, and both kinds of output share one memory.
So spells are drawn by a generator of whole numbers in that memory, which the observations stir. Its
numbers stay below 2**24, where float32 is exact on every engine. Sampled actions add true
randomness in each spell's first decision, so that episodes differ even where they begin alike.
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


def weakening_memory_size(actions: ActionSpec) -> int:
    """The generator's number, then the present spell of each kind of output."""
    return 1 + 2 * _spell_size(actions)


def weakened(
    head: Head,
    weakening: Weakening,
    spec: BehaviorSpec,
    observations: Sequence[Value],
    mask: Value,
    memory: Value,  # [B, weakening_memory_size], which is zero as an episode begins
) -> tuple[Head, Value]:
    """The clumsy actions, and the next memory."""
    actions, size = spec.actions, _spell_size(spec.actions)
    previous = part(memory, 0, 1)
    number = _modulo(previous * MULTIPLIER + _digest(observations, spec))
    is_first = _below(previous, 0.5)
    sampled = encoded_action(head.continuous, head.discrete, actions)
    best = encoded_action(head.deterministic_continuous, head.deterministic_discrete, actions)

    def next_spell(clumsiness: Clumsiness, start: int) -> tuple[Value, Value]:
        """The spell after this decision, and whether it has just begun."""
        draws = _draws(number, size + 1, clumsiness.pattern)
        chance = 1 / MEAN_SPELL + (1 - 1 / MEAN_SPELL) * clumsiness.level**8
        begins = _below(part(draws, size, 1) - is_first, chance)
        fresh = _new_spell(draws, clumsiness.level, best, actions)
        return _either(begins, fresh, part(memory, start, size)), begins

    sampled_spell, begins = next_spell(weakening.sampled, 1)
    best_spell, _ = next_spell(weakening.deterministic, 1 + size)
    chance = number.apply("RandomUniformLike", dtype=element_type(np.float32))
    draws = _draws((chance * MODULUS).apply("Floor"), size, weakening.sampled.pattern)
    opening = _new_spell(draws, weakening.sampled.level, sampled, actions)
    clumsy = Head(
        *_actions_in(_either(begins, opening, sampled_spell), sampled, mask, actions),
        *_actions_in(best_spell, best, mask, actions),
    )
    return clumsy, concatenate([number + 1, sampled_spell, best_spell])


def _spell_size(actions: ActionSpec) -> int:
    """A spell is 1 for a lapse or else 0, then the encoded action that a lapse keeps to."""
    return 1 + actions.continuous_size + actions.mask_size


def _new_spell(draws: Value, level: float, intended: Value, actions: ActionSpec) -> Value:
    draw, random_action = part(draws, 0, 1), part(draws, 1, _spell_size(actions) - 1) * 2 + -1
    slips = _below(draw, level**2)
    return concatenate([_below(draw, level), _either(slips, random_action, intended)])


def _actions_in(
    spell: Value, intended: Value, mask: Value, actions: ActionSpec
) -> tuple[Value, Value]:
    """The continuous and discrete actions that are taken in a spell."""
    size, choices = actions.continuous_size, actions.mask_size
    taken = _either(part(spell, 0, 1), part(spell, 1, size + choices), intended)
    scores = part(taken, size, choices) + part(intended, size, choices) * OWN_PREFERENCE
    continuous = part(taken, 0, size).apply("Clip", min=-1.0, max=1.0)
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


def _draws(number: Value, count: int, pattern: int) -> Value:
    """[B, count] numbers from 0 to 1, each from a quadratic of its own in the [B, 1] `number`."""
    a, b, c = np.random.default_rng(pattern).integers(1, MODULUS, (3, 1, count)).astype(np.float32)
    repeated = concatenate([number] * count)
    return _modulo(_modulo(repeated * a + b) * repeated + c) / MODULUS


def _modulo(x: Value) -> Value:
    return x - (x / MODULUS).apply("Floor") * MODULUS


def _below(x: Value, bound: float) -> Value:
    return x.apply("Less", bound).apply("Cast", to=element_type(np.float32))


def _either(flag: Value, if_set: Value, otherwise: Value) -> Value:  # the flag is [B, 1]
    return if_set * flag + otherwise * complement(flag)
