"""A setting's default, meaning and range, declared in one place."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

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
    structural: bool = False,
) -> Any:
    """Declare a field. `check` returns what is wrong with a value that the bounds let through.

    A `structural` setting decides which weights there are, or what they mean.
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


def structural_settings(settings: Any, prefix: str = "") -> dict[str, Any]:
    """The structural settings at any depth, by dotted path. Switches and blocks are on or off."""
    if isinstance(settings, Mapping):
        entries = [(key, value, True) for key, value in settings.items()]
    elif attrs.has(type(settings)):
        fields = attrs.fields(type(settings))
        entries = [(x.name, getattr(settings, x.name), x.metadata["structural"]) for x in fields]
    else:
        return {}
    found = {}
    for name, value, is_structural in entries:
        if is_structural and not isinstance(value, Mapping):
            is_switch = value is None or isinstance(value, bool) or attrs.has(type(value))
            found[prefix + name] = ("on" if value else "off") if is_switch else value
        if is_structural or not isinstance(value, Mapping):
            found |= structural_settings(value, f"{prefix}{name}.")
    return found


def describe_range(field: "attrs.Attribute[Any]") -> str:
    bounds = field.metadata["bounds"]
    return " and ".join(f"{BOUNDS[name][1]} {bound}" for name, bound in bounds.items())


def value_error(field: "attrs.Attribute[Any]", value: Any) -> str | None:
    """Say why a value of the right type does not suit the field, if it does not."""
    if value is None:
        return None
    for each in value if isinstance(value, tuple) else [value]:
        if not all(BOUNDS[key][0](each, bound) for key, bound in field.metadata["bounds"].items()):
            return f"must be {describe_range(field)}, not {each}"
    check = field.metadata["check"]
    return check(value) if check else None
