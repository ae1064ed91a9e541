"""TensorBoard's file format: events as protobuf messages, each between two checksums.

TensorBoard has no public way to read its files, and its writer's thread hides a full disk. The
format itself cannot change without losing every old run, so it is used here directly.
"""

import struct
from collections.abc import Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

SESSION_START = 1  # a `SessionLog.status`
STRING_TYPE = 7  # a `Tensor.dtype`

# The fields in use, with the numbers and types that TensorBoard's .proto files give them.
_MESSAGES = {
    "Event": {
        "wall_time": (1, "double"),
        "step": (2, "int64"),
        "file_version": (3, "string"),
        "summary": (5, "Summary"),
        "session_log": (7, "SessionLog"),
    },
    "SessionLog": {"status": (1, "int32")},
    "Summary": {"value": (1, "repeated Value")},
    "Value": {
        "tag": (1, "string"),
        "simple_value": (2, "float"),
        "histo": (5, "Histogram"),
        "tensor": (8, "Tensor"),
        "metadata": (9, "Metadata"),
    },
    "Histogram": {
        "min": (1, "double"),
        "max": (2, "double"),
        "num": (3, "double"),
        "sum": (4, "double"),
        "sum_squares": (5, "double"),
        "bucket_limit": (6, "repeated double"),
        "bucket": (7, "repeated double"),
    },
    "Tensor": {"dtype": (1, "int32"), "string_val": (8, "repeated bytes")},
    "Metadata": {"plugin_data": (1, "PluginData")},
    "PluginData": {"plugin_name": (1, "string")},
}
_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")


def _event_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="events.proto")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declaration) in fields.items():
            field, kind = message.field.add(name=name, number=number), declaration.split()[-1]
            field.label = field.LABEL_OPTIONAL if kind == declaration else field.LABEL_REPEATED
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = field.Type.Value(f"TYPE_{kind.upper()}")
            if declaration == "repeated double":
                field.options.packed = True
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)  # Castagnoli's polynomial
    return crc


Event = _event_class()
_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def _checksum(data: bytes) -> bytes:
    """CRC-32C, rotated and offset as TFRecord files have it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return _CHECKSUM.pack((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


def framed(record: bytes) -> bytes:
    """A serialised event as it stands in a file."""
    length = _LENGTH.pack(len(record))
    return length + _checksum(length) + record + _checksum(record)


def events_in(content: bytes) -> Iterator[Any]:
    """Give a file's events in order. Raise `ValueError` on reaching a cut or damaged one."""
    start, header = 0, _LENGTH.size + _CHECKSUM.size
    while start < len(content):
        length = int.from_bytes(content[start : start + _LENGTH.size], "little")
        whole = framed(record := content[start + header : start + header + length])
        if not content.startswith(whole, start):
            raise ValueError(f"the event at byte {start} is cut off or damaged")
        yield Event.FromString(record)
        start += len(whole)
