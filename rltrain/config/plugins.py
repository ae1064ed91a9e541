"""Trainers that other packages add through an entry point.

A name in a config or checkpoint only chooses among the installed entry points. Nothing is imported
until its trainer is asked for, so a slow or broken plug-in costs the others nothing.
"""

from functools import cache
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import attrs

from rltrain.config.hyperparameters import Hyperparameters
from rltrain.errors import UsageError

GROUP = "rltrain.trainers"


class Plugin(NamedTuple):
    """A trainer that another package provides. Its entry point's name is the `trainer_type`."""

    settings: type[Hyperparameters]
    algorithm: type[Any]  # an `OnPolicyAlgorithm` or a `ReplayAlgorithm`


def plugin_names() -> list[str]:
    return sorted(entry_points(group=GROUP).names)


@cache
def load_plugin(trainer: str) -> Plugin:
    points = entry_points(group=GROUP, name=trainer)
    packages = " and ".join(sorted(point.dist.name for point in points if point.dist))
    if len(points) > 1:
        raise UsageError(f"{packages} each add a trainer {trainer}; uninstall all but one")
    try:
        return _checked(points[trainer].load())
    except Exception as error:  # whatever importing another package may raise
        raise UsageError(
            f"the trainer {trainer}, from {packages}, cannot be loaded: "
            f"{type(error).__name__}: {error}"
        ) from error


def _checked(plugin: object) -> Plugin:
    if not isinstance(plugin, Plugin):
        raise TypeError("its entry point must lead to a Plugin(settings, algorithm)")
    settings = plugin.settings
    if not issubclass(settings, Hyperparameters) or "__attrs_attrs__" not in vars(settings):
        raise TypeError("its settings must be an attrs class that extends Hyperparameters")
    for field in attrs.fields(attrs.resolve_types(settings)):
        if "meaning" not in field.metadata or field.default is attrs.NOTHING:
            raise TypeError(f"declare its setting {field.name} with setting(default, meaning)")
    return plugin
