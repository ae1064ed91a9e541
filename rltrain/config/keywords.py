"""Gives a config's keyword arguments the types that the user's function declares for them."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# Words of an annotation, in lower case, that allow a value as it is.
_TAKING_ANYTHING = {"any", "object"}
_TAKING_LISTS = {"list", "sequence", "iterable", "collection", *_TAKING_ANYTHING}
_TAKING_TEXT = {"str", "literal", *_TAKING_ANYTHING}


def keywords_for(function: Callable[..., Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """A config's keywords, with the types that the function declares for them.

    YAML cannot spell a tuple, and a number or a switch is text if it is quoted or comes from a
    variable. The values are copies, since the function may change them.
    """
    arguments = deepcopy(dict(keywords))
    for name, parameter in _parameters(function).items():
        if name in arguments:
            arguments[name] = _converted(arguments[name], _type_names(parameter))
    return arguments


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # a compiled function may have no signature
        return {}


def _type_names(parameter: inspect.Parameter) -> set[str]:
    """The words of the annotation, which is often text, or else the type of the default."""
    if parameter.annotation is not parameter.empty:
        return set(re.findall(r"\w+", str(parameter.annotation).lower()))
    return {type(parameter.default).__name__}


def _converted(value: Any, types: set[str]) -> Any:
    if isinstance(value, list) and "tuple" in types and types.isdisjoint(_TAKING_LISTS):
        return tuple(_converted(each, types) for each in value)
    if not isinstance(value, str) or types & _TAKING_TEXT:
        return value
    if types & {"int", "float", "supportsfloat"}:
        for kind in (int, float):
            with suppress(ValueError):
                return kind(value)
    if "bool" in types:  # as text, "false" would count as true
        return (BOOLEANS | {"1": True, "0": False}).get(value.lower(), value)
    return value
