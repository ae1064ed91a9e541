"""`${VARIABLE}` in the arguments that a config passes to environments, wrappers and callbacks.

Settings hold only the placeholder, so whatever prints or stores them is safe. The value is put in
by `revealed`, at the call that needs it.
"""

import copy
import dataclasses
import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import attrs

from rltrain.config.findings import Findings
from rltrain.config.nodes import Node
from rltrain.errors import UsageError, hide_in_messages

T = TypeVar("T")

PLACEHOLDER = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)\}")  # `$${NAME}` is the text itself
CREDENTIAL_PREFIX = "RLTRAIN_"  # of the variable that stands for a credential which was written out


class Template(str):
    """Text with placeholders. It prints and compares as that text, and carries their values."""

    values: Mapping[str, str | int]  # by variable; a pickle takes them to a worker
    place: str  # the file, line and key at which it was written

    @classmethod
    def of(cls, text: str, values: Mapping[str, str | int], place: str) -> "Template":
        template = cls(text)
        template.values, template.place = values, place
        return template

    @property
    def unfilled(self) -> list[str]:
        """The variables whose values it does not carry."""
        names = [name for escape, name in PLACEHOLDER.findall(self) if not escape]
        return [name for name in names if name not in self.values]

    def revealed(self) -> str | int:
        if names := self.unfilled:
            raise UsageError(f"{self.place}: {_refusal(names[0])}")
        for name, value in self.values.items():
            hide_in_messages(str(value), placeholder(name))
            if self == placeholder(name):
                return value  # which may be a number
        return PLACEHOLDER.sub(lambda x: x[0][1:] if x[1] else str(self.values[x[2]]), self)


def placeholder(name: str) -> str:
    return "${" + name + "}"


def revealed(arguments: T) -> T:
    """The arguments with every placeholder filled in. Pass them on, and do not keep them."""
    return _with_each_template(arguments, Template.revealed)


def unfilled_variables(settings: Any) -> list[str]:
    """The variables that `with_variables` would read for these settings."""
    names: list[str] = []

    def note(template: Template) -> Template:
        names.extend(template.unfilled)
        return template

    _with_each_template(settings, note)
    return list(dict.fromkeys(names))


def with_variables(settings: T, allowed: Collection[str] | None = None) -> T:
    """Any settings, carrying this process's values of the variables that they name.

    Settings that someone else wrote may read only the variables that the user has `allowed`.
    """
    findings = Findings()

    def filled(template: Template) -> Template:
        values, node = dict(template.values), Node(None, template.place)
        for name in template.unfilled:
            if allowed is not None and name not in allowed:
                findings.error(node, _refusal(name))
            elif name not in os.environ:
                findings.error(node, _absence(name))
            else:
                values[name] = os.environ[name]
        return Template.of(template, values, template.place)

    settings = _with_each_template(settings, filled)
    findings.raise_errors()
    return settings


def _absence(name: str) -> str:
    if name.startswith(CREDENTIAL_PREFIX):
        fix = "It stands for a credential, which is never stored. Set it to that credential."
    else:
        fix = f"Set it, or write ${placeholder(name)} for the text itself."
    return f"the environment variable {name} is not set. {fix}"


def _refusal(name: str) -> str:
    return (
        f"needs the environment variable {name}, and a saved model does not get to read your "
        f"variables. If you trust it with that one, set it and add --allow-variable {name}"
    )


def _with_each_template(value: Any, change: Callable[[Template], Any]) -> Any:
    """A copy of settings or plain data in which `change` has replaced each template."""
    if isinstance(value, Template):
        return change(value)
    if isinstance(value, Mapping):
        return {key: _with_each_template(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_with_each_template(each, change) for each in value)
    if attrs.has(type(value)):
        names = list(attrs.fields_dict(type(value)))
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        return value
    result = copy.copy(value)  # a constructor would derive some settings anew
    for name in names:
        object.__setattr__(result, name, _with_each_template(getattr(value, name), change))
    return result
