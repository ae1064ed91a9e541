"""Seeded damage: to bytes, to trees of plain data, and to protobuf messages."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from random import Random
from typing import Any

NUMBERS = [0, 1, -1, 2, 3, 7, 255, 100_000, 2**31 - 1, -(2**31), 2**63, 10**400]
NUMBERS += [0.5, 1e-300, 1e38, float("nan"), float("inf")]
TEXTS = ["", "x", "..", "../x", "a\0b", "A?team=-1", "A?team=" + "9" * 5000, "é" * 300, "\ud800"]
JUNK = [*NUMBERS, *TEXTS, None, True, [], {}, [[]], [0, -1], {"x": None}, {3: 4}]
SNIPPETS = [b"\0", b"\xff\xff\xff\xff\x07", b"\n", b"\t", b": ", b"- ", b"&a ", b"*a", b"[" * 999]


def mutate_bytes(data: bytes, random: Random) -> bytes:
    start = random.randrange(len(data))
    end = start + random.choice([1, 4, 30, 1000])
    head, middle, tail = data[:start], data[start:end], data[end:]
    flipped = bytes([middle[0] ^ 1 << random.randrange(8)]) + middle[1:]
    middles = [b"", middle * 2, flipped, bytes(len(middle)), random.randbytes(len(middle))]
    middles.append(random.choice(SNIPPETS) + middle)
    return random.choice([head, *(head + each + tail for each in middles)])


def mutate_tree(tree: Any, random: Random) -> Any:
    """A copy with one value removed or replaced. Large branches get no more than their share."""
    tree = parent = copy.deepcopy(tree)
    while True:
        key = random.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if isinstance(parent[key], tuple):
            parent[key] = list(parent[key])
        if not (isinstance(parent[key], dict | list) and parent[key] and random.random() < 0.85):
            break
        parent = parent[key]
    junk = NUMBERS if isinstance(parent[key], int | float) and random.random() < 0.6 else JUNK
    if hasattr(array := parent[key], "reshape") and random.random() < 0.7:
        junk = [array.reshape(-1)[1:], array[None], array > 0]
        junk += [array * factor for factor in (0, -1, 2.0**31, float("nan"))]
    if random.random() < 0.15:
        del parent[key]
    else:
        parent[key] = random.choice(junk)
    return tree


def mutate_field(messages: list[Any], random: Random) -> None:
    """Change one field, in one place or wherever it occurs, so that the messages still agree."""
    places = [place for message in messages for place in _fields(message)]
    field = random.choice(sorted({field.full_name for _, field in places}))
    places = [place for place in places if place[1].full_name == field]
    seed = random.random()
    for message, field in random.choice([places, [random.choice(places)]]):
        _change(message, field.name, Random(seed))


def _fields(message: Any) -> Iterator[tuple[Any, Any]]:
    for field in message.DESCRIPTOR.fields:
        yield message, field
    for field, value in message.ListFields():
        if field.message_type:
            if hasattr(value, "keys"):
                value = [value[key] for key in sorted(value)]
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from _fields(each)


def _change(message: Any, name: str, random: Random) -> None:
    value = getattr(message, name)
    for junk in random.sample(JUNK, len(JUNK)):
        with suppress(TypeError, ValueError, OverflowError, AttributeError):  # not of its type
            if junk is None and random.random() < 0.5:
                message.ClearField(name)
            elif isinstance(value, bytes):
                setattr(message, name, mutate_bytes(value or b"\0" * 30, random))
            elif not hasattr(value, "extend"):
                setattr(message, name, junk)
            elif junk is True and value:
                value.extend([value[0]])
            elif junk == [] and value:
                del value[random.randrange(len(value))]
            elif value:
                value[random.randrange(len(value))] = junk
            else:
                value.append(junk)
            return
