"""A setting's default, meaning and range, declared in one place."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import attrs

# The keys are JSON Schema's.
BOUNDS = {
    "minimum": (operator.ge, "at least"),
    "exclusiveMinimum": (operator.gt, "above"),
    "maximum": (operator.le, "at most"),
}


def setting(
    default: Any,
    meaning: str,
    *,
    minimum: float | None = None,
    above: float | None = None,
    maximum: float | None = None,
    check: Callable[[Any], str | None] | None = None,
    structural: bool | Literal["shapes"] | Callable[[Any], bool] = False,
) -> Any:
    """Declare a field. `check` returns what is wrong with a value that the bounds let through.

    A `structural` setting decides which weights there are, or what they mean, so saved weights
    do not fit another value. With "shapes", any effect of the setting shows in the shapes of the
    weights, so only those are compared. A function is given the block, and says whether it is so.
    """
    bounds = {
        name: bound
        for name, bound in zip(BOUNDS, (minimum, above, maximum), strict=True)
        if bound is not None
    }

    def validate(_: object, field: "attrs.Attribute[Any]", value: Any) -> None:
        if reason := value_error(field, value):
            raise ValueError(f"{field.name}: {reason}")

    metadata = {"meaning": meaning, "bounds": bounds, "check": check, "structural": structural}
    return attrs.field(default=default, validator=validate, metadata=metadata)


def redefault(base: type, name: str, default: Any) -> Any:
    """Declare a field of a base class again, with another default."""
    field = attrs.fields_dict(base)[name]
    return attrs.field(default=default, validator=field.validator, metadata=field.metadata)


def derived(rule: Callable[[Any], Any]) -> Any:
    """A default that `rule` computes from the fields declared before it."""
    return attrs.Factory(rule, takes_self=True)


class StructuralValue(NamedTuple):
    """The value of a structural setting. That of a switch or a block is "on" or "off"."""

    value: Any
    in_shapes: bool


def structural_settings(block: Any, prefix: str = "") -> dict[str, StructuralValue]:
    """The structural settings at any depth, by dotted path. Each entry of a map counts as one."""
    found = {}
    for field in attrs.fields(type(block)):
        value, structural = getattr(block, field.name), field.metadata["structural"]
        if callable(structural):
            structural = structural(block)
        entries = {prefix + field.name: value}
        if structural and isinstance(value, Mapping):
            entries = {f"{prefix}{field.name}.{key}": each for key, each in value.items()}
        for path, each in entries.items():
            is_block = attrs.has(type(each))
            if structural:
                is_switch = is_block or each is None or isinstance(each, bool)
                shown = ("on" if each else "off") if is_switch else each
                found[path] = StructuralValue(shown, in_shapes=structural == "shapes")
            if is_block:
                found |= structural_settings(each, f"{path}.")
    return found


def describe_range(field: "attrs.Attribute[Any]") -> str:
    bounds = field.metadata["bounds"]
    return " and ".join(f"{BOUNDS[name][1]} {bound}" for name, bound in bounds.items())


def value_error(field: "attrs.Attribute[Any]", value: Any) -> str | None:
    """Say why a value of the right type does not suit the field, if it does not."""
    if value is None:
        return None
    for each in value if isinstance(value, tuple) else [value]:
        if isinstance(each, str):  # a word in place of a number
            continue
        if not all(BOUNDS[key][0](each, bound) for key, bound in field.metadata["bounds"].items()):
            return f"must be {describe_range(field)}, not {each}"
    check = field.metadata["check"]
    return check(value) if check else None
