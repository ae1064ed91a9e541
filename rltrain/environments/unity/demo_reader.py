"""Reads a `.demo` file: one agent's play, as Unity's Demonstration Recorder writes it.

The file has a header of 33 bytes, then the brain's parameters and the records, each after its
length. A record is written when the agent asks for a decision, so it holds the reward and the
action that led to that observation.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from rltrain.environments.unity.decoder import Decoder
from rltrain.environments.unity.messages import (
    AgentInfoActionPair,
    BrainParameters,
    DemonstrationMeta,
    Message,
)
from rltrain.errors import RunError, UsageError
from rltrain.specs import ActionSpec, Array, BehaviorSpec

logger = logging.getLogger(__name__)

HEADER_SIZE = 33
VERSION = 1  # the newest; 0 has the same layout
# A file records no package, so those that rltrain writes tell the order of floats by their name.
OUR_NAMES = {"hwc": "rltrain", "chw": "rltrain-chw"}
MOST_RECORDS, MOST_BYTES = 1_000_000, 2_000_000_000
LIMITS = f"{MOST_RECORDS:,} records and {MOST_BYTES // 10**9} GB, on disk or decoded"


class Demo(NamedTuple):
    """The N records of a file."""

    brain_name: str  # the behaviour's, perhaps with `?team=N`
    spec: BehaviorSpec
    observations: tuple[Array, ...]  # [N, *shape]
    continuous: Array  # [N, A] the action that answered this observation, where one did
    discrete: Array  # [N, branches]
    reward: Array  # [N] earned on the way to this observation
    group_reward: Array  # [N]
    mask: Array  # [N, C] true where a choice was allowed
    done: Array  # [N] the last observation of an episode
    interrupted: Array  # [N]

    def steps(self) -> Array:
        """The records whose action and outcome are known."""
        return np.flatnonzero(~self.done[:-1])


def read_demo(path: Path, float_image_order: str = "hwc") -> Demo:
    try:
        _check_size(path, 0, path.stat().st_size)
        return _parse(path.read_bytes(), path, float_image_order)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except DecodeError as error:
        raise UsageError(f"{path} is damaged, or is not a .demo file. Record it again.") from error
    except RunError as error:
        raise UsageError(f"{path} cannot be used. {error}") from error


def _parse(data: bytes, path: Path, float_image_order: str) -> Demo:
    first = bytes(next(_delimited(memoryview(data)[:HEADER_SIZE]), b""))
    header = DemonstrationMeta.FromString(first)
    if header.api_version > VERSION:
        raise UsageError(
            f"{path} has the format version {header.api_version}, and this rltrain reads up to "
            f"{VERSION}. Upgrade rltrain."
        )
    # On closing a file, Unity fills in the header's counts and appends a copy of it.
    end = len(data) - len(first) * data.endswith(first)
    pieces = _delimited(memoryview(data)[HEADER_SIZE:end])
    brain = BrainParameters.FromString(next(pieces, b""))
    if not first or not brain.ListFields() or header.number_steps < 0:
        raise DecodeError
    promised = header.number_steps
    _check_size(path, promised, 0)
    pairs = list(map(AgentInfoActionPair.FromString, islice(pieces, promised or MOST_RECORDS + 1)))
    if not pairs:
        raise UsageError(f"{path} holds no whole record. Record it again.")
    if len(pairs) != promised:
        cause = f"is cut off before its {promised} records" if promised else "was never closed"
        logger.warning("%s %s. Reading the %d that are whole.", path, cause, len(pairs))

    records = [pair.agent_info for pair in pairs]
    orders = {name: order for order, name in OUR_NAMES.items()}
    order = orders.get(header.demonstration_name, float_image_order)
    decoder = Decoder(brain, records[0], float_image_order=order)
    _check_size(path, len(records), len(records) * decoded_size(decoder.spec))
    demo = Demo(
        brain.brain_name,
        decoder.spec,
        decoder.observations(records),
        *_answers([pair.action_info for pair in pairs], decoder.spec.actions),
        reward=np.array([each.reward for each in records], np.float32),
        group_reward=np.array([each.group_reward for each in records], np.float32),
        mask=decoder.masks(records),
        done=np.array([each.done for each in records]),
        interrupted=np.array([each.max_step_reached for each in records]),
    )
    numbers = *demo.observations, demo.continuous, demo.reward, demo.group_reward
    if not all(np.isfinite(each).all() for each in numbers):
        raise UsageError(f"{path} holds NaN or infinity. Mend the scene, and record it again.")
    return demo


def _delimited(data: memoryview) -> Iterator[memoryview]:
    """The complete messages in the data. Each follows its length, a protobuf varint."""
    position = length = shift = 0
    while position < len(data):
        byte, position = data[position], position + 1
        length, shift = length | (byte & 0x7F) << shift, shift + 7
        if shift > 35:
            raise DecodeError
        if byte < 0x80:
            if position + length > len(data):
                return
            yield data[position : position + length]
            position, length, shift = position + length, 0, 0


def _answers(stored: Sequence[Message], spec: ActionSpec) -> tuple[Array, Array]:
    """Each observation's continuous and discrete action. The last has none, and gets zeros."""
    # Files from before package 1.0 were converted to have their actions in place already.
    actions = stored[1:] if stored[-1].ListFields() else stored[:-1]
    rows = [_parts(action, spec) for action in actions]
    # The header does not count the actions of actuator components, so the records decide.
    widths = {(len(continuous), len(discrete)) for continuous, discrete in rows}
    if len(widths) > 1:
        raise DecodeError
    size, branches = widths.pop() if rows else (spec.continuous_size, len(spec.branches))
    continuous, discrete = zip(*rows, ([0] * size, [0] * branches), strict=True)
    with np.errstate(invalid="ignore"):  # a choice that is no number is out of every range
        return np.array(continuous, np.float32), np.array(discrete).astype(np.int64)


def _parts(action: Message, spec: ActionSpec) -> tuple[list[float], list[float]]:
    if action.continuous_actions or action.discrete_actions:
        return action.continuous_actions[:], action.discrete_actions[:]
    values = action.deprecated_actions[:]
    return (values, []) if spec.continuous_size else ([], values)


def decoded_size(spec: BehaviorSpec) -> int:
    """The bytes of one record's observations."""
    return sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in spec.observations)


def _check_size(path: Path, records: int, size: int) -> None:
    if records > MOST_RECORDS or size > MOST_BYTES:
        raise UsageError(
            f"{path} is too large: a .demo file may hold {LIMITS}. Record several shorter ones "
            "into one folder."
        )
