"""Converting a config's nodes to values of the types that the settings classes declare."""

import math
import re
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import reduce
from operator import or_
from types import NoneType
from typing import Any, Literal, NoReturn, TypeVar, get_args, get_origin

import attrs
import cattrs

from rltrain import formats
from rltrain.config.credentials import Concealer
from rltrain.config.fields import value_error
from rltrain.config.findings import Findings, suggest
from rltrain.config.keywords import BOOLEANS
from rltrain.config.nodes import Node
from rltrain.config.variables import Template

T = TypeVar("T")

_OTHER_BASE = re.compile(r"[-+]?(0+[1-7][0-7_]+|.*:.*)")


class Refused(Exception):
    """Raised when a value cannot be used. The reason has already been added to the findings."""


class Reader:
    """Converts nodes to typed values. After an error it goes on with the default, to find them all.

    It also cleans the tree up: scalars take their declared type, and keys that have no effect are
    removed. The cleaned tree is what `convert-config` writes.
    """

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.concealer: Concealer | None = Concealer()  # None leaves credentials as written
        self.converter = cattrs.BaseConverter()
        self.hook(attrs.has, self.block)
        self.hook(lambda kind: kind is Any, self._anything)
        self.hook(lambda kind: NoneType in get_args(kind), self._optional)
        self.hook(lambda kind: get_origin(kind) is Literal, self._literal)
        self.hook(lambda kind: get_origin(kind) is tuple, self._tuple)
        self.hook(lambda kind: get_origin(kind) is Mapping, self._mapping)
        self.converter.register_structure_hook(bool, self._boolean)
        self.converter.register_structure_hook(int, self._integer)
        self.converter.register_structure_hook(float, self._number)
        self.converter.register_structure_hook(str, self._text)

    def hook(self, applies: Callable[[Any], bool], read: Callable[[Node, Any], Any]) -> None:
        """Read the types for which `applies` holds in this way. Later hooks win."""
        self.converter.register_structure_hook_func(applies, read)

    def read(self, node: Node, kind: Any, inherited: Any = None) -> Any:
        node.inherited = inherited
        value = self.converter.structure(node, kind)
        if isinstance(value, int | float | str):
            node.value = value
        return value

    def read_or(self, node: Node | None, kind: Any, otherwise: T) -> T:
        """The node's value, or `otherwise` if there is no node or it is refused."""
        with suppress(Refused):
            if node is not None:
                return self.read(node, kind)
        return otherwise

    def conceal(self, node: Node) -> None:
        if self.concealer:
            self.concealer.conceal(node)

    def refuse(self, node: Node, cause: str) -> NoReturn:
        self.findings.error(node, cause)
        raise Refused

    def expected(self, node: Node, wanted: str) -> NoReturn:
        shapes = {dict: "a map", list: "a list", NoneType: "nothing"}
        found = shapes.get(type(node.value)) or reprlib.repr(node.text or node.value)
        self.refuse(node, f"expected {wanted}, found {found}")

    def entries(self, node: Node) -> dict[str, Node]:
        """A map's entries. A name with nothing under it is an empty map."""
        if node.value is None:
            node.value = {}
        return node.entries if node.is_map else self.expected(node, "indented `key: value` lines")

    def each(self, read: Callable[..., T], parts: Iterable[tuple[Any, ...]]) -> list[T]:
        """Read every part, and only then give up if one was refused."""
        parts, values = list(parts), []
        for part in parts:
            with suppress(Refused):
                values.append(read(*part))
        if len(values) < len(parts):
            raise Refused
        return values

    def choice(self, node: Node, names: Collection[str]) -> str:
        name: str = self.read(node, str)
        if name not in names:
            self.refuse(node, f"{reprlib.repr(name)} is not an option; {suggest(name, names)}")
        return name

    def unknown_key(self, node: Node, key: str, kind: type) -> None:
        self.findings.error(node, f"unknown key; {suggest(key, attrs.fields_dict(kind))}")

    def block(self, node: Node, kind: Any, **settled: Any) -> Any:
        """Read a map as the attrs class `kind`. `settled` holds fields that the caller has read."""
        fields, entries = attrs.fields_dict(kind), self.entries(node)
        self._rename_former_keys(entries, kind)
        values = {
            name: getattr(node.inherited, name) for name in fields if hasattr(node.inherited, name)
        }
        for key, child in list(entries.items()):
            field = fields.get(key)
            if field is None:
                self.unknown_key(entries.pop(key), key, kind)
            elif child.value is None and NoneType not in get_args(field.type):
                del entries[key]  # a key with nothing under it is as good as absent
            elif key not in settled:
                with suppress(Refused):
                    value = self.read(child, field.type, values.get(key))
                    if reason := value_error(field, value):
                        self.refuse(child, reason)
                    values[key] = value
        values |= settled
        missing = [n for n, f in fields.items() if f.default is attrs.NOTHING and n not in values]
        for name in missing:
            if name not in entries:
                self.findings.error(node, f"{name} is missing")
        if missing:
            raise Refused
        return kind(**values)

    def _rename_former_keys(self, entries: dict[str, Node], kind: type) -> None:
        for base in kind.__mro__:
            for former, present in formats.RENAMED_SETTINGS.get(base.__name__, {}).items():
                if former in entries:  # if both are written, the present key wins
                    entries.setdefault(present, entries.pop(former))

    def _optional(self, node: Node, kind: Any) -> Any:
        present = reduce(or_, (each for each in get_args(kind) if each is not NoneType))
        return None if node.value is None else self.read(node, present, node.inherited)

    def _literal(self, node: Node, kind: Any) -> str:
        return self.choice(node, get_args(kind))

    def _tuple(self, node: Node, kind: Any) -> tuple[Any, ...]:
        if not isinstance(node.value, list):
            self.expected(node, "a list, as in [a, b]")
        kinds = get_args(kind)
        if kinds[-1] is ...:
            kinds = kinds[:1] * len(node.items)
        elif len(node.items) != len(kinds):
            self.refuse(node, f"expected a list of {len(kinds)} values, found {len(node.items)}")
        return tuple(self.each(self.read, zip(node.items, kinds, strict=True)))

    def _mapping(self, node: Node, kind: Any) -> dict[str, Any]:
        item = get_args(kind)[1]
        if item is Any:  # arguments for a user's code
            self.conceal(node)
        entries = self.entries(node)
        values = self.each(self.read, [(child, item) for child in entries.values()])
        return dict(zip(entries, values, strict=True))

    def _anything(self, node: Node, kind: Any) -> Any:
        """Any data that a saved config can hold."""
        if isinstance(node.value, dict | list):
            self.each(self.read, [(child, kind) for child in node.items or node.entries.values()])
        elif isinstance(node.value, float):
            self._number(node, float)
        elif isinstance(node.value, int):
            self._require_base_ten(node)
        elif not isinstance(node.value, str | NoneType):
            self.expected(node, "numbers, text, lists or maps")
        return node.plain()

    def _boolean(self, node: Node, _: Any) -> bool:
        if isinstance(node.value, str) and node.value.lower() in BOOLEANS:
            return BOOLEANS[node.value.lower()]
        if isinstance(node.value, int) and node.value in (0, 1):
            return bool(node.value)
        self.expected(node, "true or false")

    def _number(self, node: Node, _: Any) -> float:
        self._require_base_ten(node)
        with suppress(ValueError, TypeError, OverflowError):
            if not isinstance(node.value, bool) and math.isfinite(number := float(node.value)):
                return number
        self.expected(node, "a finite number, such as 1000, 0.5 or 3e-4")

    def _require_base_ten(self, node: Node) -> None:
        """To YAML, `010` is 8 and `1:30` is 90, while `007` is the 7 that it seems."""
        if type(node.value) in (int, float) and _OTHER_BASE.fullmatch(node.text or ""):
            fix = "write the number without a leading zero or a colon, or text in quotes"
            self.refuse(node, f"YAML reads {node.text} as {node.value}; {fix}")

    def _integer(self, node: Node, _: Any) -> int:
        number = self._number(node, float)
        if not number.is_integer():
            self.expected(node, "a whole number")
        if abs(number) >= 2**63:
            self.expected(node, "a whole number of at most 18 digits")
        return node.value if isinstance(node.value, int) else int(number)

    def _text(self, node: Node, _: Any) -> str:
        if not isinstance(node.value, str | int | float) or "\0" in str(node.value):
            self.expected(node, "text")
        if node.text is not None:
            return node.text
        return node.value if isinstance(node.value, Template) else str(node.value)
