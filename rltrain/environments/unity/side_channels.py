"""Side channels: messages that travel beside the steps. The names are those of `mlagents_envs`."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from uuid import UUID

FLOAT_PROPERTIES = UUID("60ccf7d0-4f7e-11ea-b238-784f4387d1f7")
_FRAME_HEADER = struct.Struct("<16si")  # the channel's id in .NET's order, and the body's length


class IncomingMessage:
    """Reads values in the order that Unity wrote them, and defaults once none is left."""

    def __init__(self, buffer: bytes):
        self._buffer = buffer
        self._offset = 0

    def read_bool(self, default_value: bool = False) -> bool:
        return self._read("<?") if self._has_more() else default_value

    def read_int32(self, default_value: int = 0) -> int:
        return self._read("<i") if self._has_more() else default_value

    def read_float32(self, default_value: float = 0.0) -> float:
        return self._read("<f") if self._has_more() else default_value

    def read_float32_list(self, default_value: Iterable[float] = ()) -> list[float]:
        if not self._has_more():
            return list(default_value)
        return [self._read("<f") for _ in range(self._read("<i"))]

    def read_string(self, default_value: str = "") -> str:
        if not self._has_more():
            return default_value
        return self._read(f"{self._read('<i')}s").decode(errors="replace")

    def get_raw_bytes(self) -> bytes:
        return self._buffer

    def _has_more(self) -> bool:
        return self._offset < len(self._buffer)

    def _read(self, layout: str) -> Any:
        (value,) = struct.unpack_from(layout, self._buffer, self._offset)
        self._offset += struct.calcsize(layout)
        return value


class OutgoingMessage:
    """Collects values for Unity to read in the same order."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    def write_bool(self, value: bool) -> None:
        self.buffer += struct.pack("<?", value)

    def write_int32(self, value: int) -> None:
        self.buffer += struct.pack("<i", value)

    def write_float32(self, value: float) -> None:
        self.buffer += struct.pack("<f", value)

    def write_float32_list(self, values: Sequence[float]) -> None:
        self.buffer += struct.pack(f"<i{len(values)}f", len(values), *values)

    def write_string(self, value: str) -> None:
        """Unity reads ASCII only."""
        encoded = value.encode()
        self.write_int32(len(encoded))
        self.buffer += encoded

    def set_raw_bytes(self, buffer: bytes) -> None:
        self.buffer = bytearray(buffer)


class SideChannel:
    """The trainer's end of a `SideChannel` in the scene that has the same id."""

    def __init__(self, channel_id: UUID):
        self.channel_id = channel_id
        self.message_queue: list[bytes] = []

    def on_message_received(self, message: IncomingMessage) -> None:
        """Override to take in what any player sends. It runs in the trainer's thread."""

    def first_messages(self) -> Iterable[OutgoingMessage]:
        """Override to tell each player something before its first step, also after a restart."""
        return ()

    def queue_message_to_send(self, message: OutgoingMessage) -> None:
        """Send a message to every player, with the next reply that each gets."""
        self.message_queue.append(bytes(message.buffer))


class RawBytesChannel(SideChannel):
    """Sends and receives messages as plain bytes."""

    def __init__(self, channel_id: UUID):
        super().__init__(channel_id)
        self._received: list[bytes] = []

    def on_message_received(self, message: IncomingMessage) -> None:
        self._received.append(message.get_raw_bytes())

    def get_and_clear_received_messages(self) -> list[bytes]:
        received, self._received = self._received, []
        return received

    def send_raw_data(self, data: bytes) -> None:
        self.message_queue.append(bytes(data))


class FloatPropertiesChannel(SideChannel):
    """Named numbers that either side may set. A player that starts is sent those set here."""

    def __init__(self, channel_id: UUID = FLOAT_PROPERTIES):
        super().__init__(channel_id)
        self._properties: dict[str, float] = {}
        self._sent: dict[str, OutgoingMessage] = {}

    def on_message_received(self, message: IncomingMessage) -> None:
        key = message.read_string()
        self._properties[key] = message.read_float32()

    def first_messages(self) -> Iterable[OutgoingMessage]:
        return list(self._sent.values())

    def set_property(self, key: str, value: float) -> None:
        self._properties[key], self._sent[key] = value, (message := OutgoingMessage())
        message.write_string(key)
        message.write_float32(value)
        self.queue_message_to_send(message)

    def get_property(self, key: str) -> float | None:
        return self._properties.get(key)

    def list_properties(self) -> list[str]:
        return list(self._properties)

    def get_property_dict_copy(self) -> dict[str, float]:
        return dict(self._properties)


def write_frame(channel_id: UUID, body: bytes | bytearray) -> bytes:
    return _FRAME_HEADER.pack(channel_id.bytes_le, len(body)) + body


def read_frames(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Give each message's channel, as `UUID.bytes_le`, and body. Raises `struct.error`."""
    offset = 0
    while offset < len(data):
        channel, size = _FRAME_HEADER.unpack_from(data, offset)
        offset += _FRAME_HEADER.size
        yield channel, struct.unpack_from(f"{size}s", data, offset)[0]
        offset += size
