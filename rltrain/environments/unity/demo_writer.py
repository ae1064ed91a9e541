"""Writes a `.demo` file, in the form of Unity's package 3.0, with floats in the game's order."""

from collections.abc import Sequence
from functools import partial
from io import BytesIO
from typing import BinaryIO

import numpy as np
from PIL import Image

from rltrain.environments.unity.demo_reader import HEADER_SIZE, OUR_NAMES, VERSION
from rltrain.environments.unity.image_order import read_order
from rltrain.environments.unity.messages import (
    GOAL,
    PLAIN,
    PNG,
    SPATIAL,
    VARIABLE_LENGTH,
    AgentInfoActionPair,
    BrainParameters,
    DemonstrationMeta,
    Message,
    Observation,
)
from rltrain.specs import Actions, Array, BehaviorSpec, Decisions, Endings, ObservationSpec

PROPERTIES = {1: [PLAIN], 2: [VARIABLE_LENGTH, PLAIN], 3: [PLAIN, SPATIAL, SPATIAL]}  # by rank


def encode_record(
    spec: BehaviorSpec, batch: Decisions | Endings, row: int, last: Actions | None
) -> bytes:
    """One agent's report, with the `last` action that it took, or None as its episode begins."""
    seen = [column[row] for column in batch.observations]
    pair = AgentInfoActionPair()
    record = pair.agent_info
    encode = partial(_observation, read_order(spec))
    record.observations.extend(map(encode, spec.observations, seen))
    if isinstance(batch, Endings):
        record.done, record.max_step_reached = True, bool(batch.interrupted[row])
    else:
        record.action_mask.extend((~batch.mask[row]).tolist())
    if last:
        record.reward, record.group_reward = batch.reward[row], batch.group_reward[row]
    action = last or Actions.zeros(spec.actions, 1)
    pair.action_info.continuous_actions.extend(action.continuous.ravel().tolist())
    pair.action_info.discrete_actions.extend(action.discrete.ravel().tolist())
    return pair.SerializeToString()


def write_demo(
    file: BinaryIO,
    behavior: str,
    spec: BehaviorSpec,
    episodes: Sequence[Sequence[bytes]],
    mean_reward: float,
) -> None:
    header = DemonstrationMeta(
        api_version=VERSION,
        demonstration_name=OUR_NAMES[read_order(spec)],
        number_steps=sum(map(len, episodes)),
        number_episodes=len(episodes),
        mean_reward=mean_reward,
    )
    brain, actions = BrainParameters(brain_name=f"{behavior}?team=0"), spec.actions
    brain.action_spec.continuous_size = actions.continuous_size
    brain.action_spec.branch_count = len(actions.branches)
    brain.action_spec.branch_sizes.extend(actions.branches)
    file.write(_delimited(header.SerializeToString()).ljust(HEADER_SIZE, b"\0"))
    file.write(_delimited(brain.SerializeToString()))
    file.writelines(_delimited(record) for episode in episodes for record in episode)


def _delimited(piece: bytes) -> bytes:
    length, prefix = len(piece), bytearray()
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length]) + piece


def _observation(order: str, sensor: ObservationSpec, values: Array) -> Message:
    observation = Observation(
        name=sensor.name,
        shape=sensor.shape,
        dimension_properties=PROPERTIES[values.ndim],
        observation_type=GOAL * sensor.is_goal,
    )
    if sensor.dtype == "uint8" and values.ndim == 3:
        # Three channels go in each PNG file, and the mapping marks the last file's padding -1.
        spare = -len(values) % 3
        planes = np.pad(values, [(0, spare), (0, 0), (0, 0)])
        observation.compression_type = PNG
        observation.channel_mapping.extend([*range(len(values)), *[-1] * spare])
        observation.compressed_data = b"".join(map(_png, np.split(planes, len(planes) // 3)))
    else:
        floats = values / 255 if sensor.dtype == "uint8" else values
        if values.ndim == 3 and order == "hwc":
            floats = np.moveaxis(floats, 0, -1)
        observation.float_data.data = floats.astype("<f4").tobytes()
    return observation


def _png(planes: Array) -> bytes:  # [3, H, W]
    file = BytesIO()
    Image.fromarray(planes.transpose(1, 2, 0)).save(file, "PNG")
    return file.getvalue()
