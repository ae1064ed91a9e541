"""The side channels of every scene: engine settings, environment parameters and statistics."""

import struct
import zlib
from collections.abc import Iterator, Mapping
from uuid import UUID

from rltrain.config.parameters import (
    ConstantSampler,
    GaussianSampler,
    MultiRangeUniformSampler,
    Sampler,
    UniformSampler,
)
from rltrain.config.settings import EngineSettings
from rltrain.environments.unity.side_channels import (
    IncomingMessage,
    OutgoingMessage,
    SideChannel,
    write_frame,
)
from rltrain.errors import RunError, UsageError
from rltrain.specs import SUCCESS, Aggregation, Statistic

ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400")
STATISTICS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")

_AGGREGATIONS: dict[int, Aggregation] = {0: "mean", 1: "latest", 2: "sum", 3: "histogram"}


class EngineChannel(SideChannel):
    """Sends the engine settings to each player as it starts."""

    def __init__(self, settings: EngineSettings):
        super().__init__(ENGINE)
        self._settings = settings

    def first_messages(self) -> Iterator[OutgoingMessage]:
        engine = self._settings
        for body in (  # each begins with the number of its setting
            _pack("<iii", 0, engine.width, engine.height),
            _pack("<ii", 1, engine.quality_level),
            _pack("<if", 2, engine.time_scale),
            _pack("<ii", 3, engine.target_frame_rate),
            _pack("<ii", 4, engine.capture_frame_rate),
        ):
            message = OutgoingMessage()
            message.set_raw_bytes(body)
            yield message


class StatisticsChannel(SideChannel):
    """Collects what the scene gives to its `StatsRecorder`."""

    def __init__(self) -> None:
        super().__init__(STATISTICS)
        self._statistics: list[Statistic] = []

    def on_message_received(self, message: IncomingMessage) -> None:
        tag, value, method = message.read_string(), message.read_float32(), message.read_int32()
        if method not in _AGGREGATIONS:
            raise RunError(f"Unity's statistic {tag!r} has the unknown aggregation {method}.")
        tag = SUCCESS if tag == "is_success" else tag  # as in a Gymnasium task's `info`
        self._statistics.append(Statistic(tag, value, _AGGREGATIONS[method]))

    def take(self) -> list[Statistic]:
        statistics, self._statistics = self._statistics, []
        return statistics


def parameter_frames(parameters: Mapping[str, Sampler], run_seed: int, seed_offset: int) -> bytes:
    """Encode parameters for one player. Its `seed_offset` keeps its draws apart from the rest."""
    frames = b""
    for name, sampler in parameters.items():
        seed = sampler.seed if sampler.seed >= 0 else run_seed + zlib.crc32(name.encode())
        message = OutgoingMessage()
        message.write_string(name)
        frames += write_frame(PARAMETERS, message.buffer + _encode(sampler, seed + seed_offset))
    return frames


def _encode(sampler: Sampler, seed: int) -> bytes:
    random = _pack("<ii", 1, seed % 2**31)
    match sampler:
        case ConstantSampler():
            return _pack("<if", 0, sampler.value)
        case UniformSampler():
            return random + _pack("<iff", 0, sampler.min_value, sampler.max_value)
        case GaussianSampler():
            return random + _pack("<iff", 1, sampler.mean, sampler.st_dev)
        case MultiRangeUniformSampler():
            ends = [end for interval in sampler.intervals for end in interval]
            return random + _pack(f"<ii{len(ends)}f", 2, len(ends), *ends)


def _pack(layout: str, *values: float) -> bytes:
    try:
        return struct.pack(layout, *values)
    except (struct.error, OverflowError) as error:
        raise UsageError(
            f"The engine setting or environment parameter {max(values, key=abs)} "
            "is too large for Unity, whose numbers have 32 bits."
        ) from error
