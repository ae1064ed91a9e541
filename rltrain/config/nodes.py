"""A config as a tree in which every value remembers where it was written.

Upgrades and overrides move nodes about, and a message still points at the user's own line.
"""

import numbers
import os
from collections.abc import Mapping
from typing import Any

from attrs import define

from rltrain.errors import UsageError

MAX_DEPTH = 32


@define(eq=False)
class Node:
    """One value of a config, with the file, line and path at which it was written."""

    value: Any  # a scalar, a list of nodes, or a dict of nodes by name
    source: str  # a file or a flag
    line: int = 0  # 0 where the source has no lines
    path: str = ""  # dotted, in the source's own layout
    text: str | None = None  # a scalar as it was typed, for the settings that are names
    number_keys: frozenset[str] = frozenset()  # a map's keys that were whole numbers
    inherited: Any = None  # the value that it inherits from `default_settings`

    @property
    def place(self) -> str:
        where = f"{self.source}:{self.line}" if self.line else self.source
        return f"{where}: {self.path}" if self.path else where

    @property
    def is_map(self) -> bool:
        return isinstance(self.value, dict)

    @property
    def entries(self) -> dict[str, "Node"]:
        return self.value if self.is_map else {}

    @property
    def items(self) -> list["Node"]:
        return self.value if isinstance(self.value, list) else []

    def get(self, key: str) -> "Node | None":
        """The entry for `key`, unless it is absent or null."""
        child = self.entries.get(key)
        return None if child is None or child.value is None else child

    def at(self, *keys: str) -> "Node":
        """The node at the end of `keys`; if it was not written, a null where it would go."""
        if not keys:
            return self
        return (self.entries.get(keys[0]) or self.below(keys[0])).at(*keys[1:])

    def below(self, key: object, line: int = 0) -> "Node":
        """An empty node, placed one level down."""
        name = str(key) if str(key).isprintable() else repr(key)
        path = f"{self.path}.{name}" if self.path else name
        return Node(None, self.source, line or self.line, path)

    def holding(self, value: Any, depth: int = 0) -> "Node":
        """Plain data as a tree at this node's place. Nodes inside it keep their own places."""
        if isinstance(value, Node):
            return value
        if depth > MAX_DEPTH:
            raise UsageError(f"{self.place}: nested more than {MAX_DEPTH} deep")
        node = Node(None, self.source, self.line, self.path)
        match value:
            case Mapping():
                node.number_keys = frozenset(str(key) for key in value if type(key) is int)
                value = {str(k): self.below(k).holding(v, depth + 1) for k, v in value.items()}
            case list() | tuple():
                value = [self.below(i).holding(v, depth + 1) for i, v in enumerate(value)]
            case os.PathLike():
                value = os.fspath(value)
            case numbers.Real() if not isinstance(value, bool):  # NumPy's too
                value = int(value) if isinstance(value, numbers.Integral) else float(value)
        node.value = value
        return node

    def plain(self) -> Any:
        if self.is_map:
            return {
                int(key) if key in self.number_keys else key: child.plain()
                for key, child in self.entries.items()
            }
        return [item.plain() for item in self.items] if isinstance(self.value, list) else self.value
