"""A sweep's search space: the values that it may try for each setting."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
from attrs import NOTHING, frozen

from rltrain.config.fields import setting
from rltrain.config.findings import Findings, suggest
from rltrain.config.nodes import Node
from rltrain.config.reader import Reader
from rltrain.config.settings import RunSettings

MOST_SETTINGS = MOST_CHOICES = 30

# A point of the search space. By dotted path, it has a number in a range or the index of a choice.
Point = dict[str, float]


@frozen
class Choices:
    """A dimension of the search space that is a list of values."""

    options: tuple[Any, ...]

    def __contains__(self, place: float) -> bool:
        return place in range(len(self.options))

    def at(self, place: float) -> Any:
        return self.options[int(place)]

    def ends(self) -> Sequence[Any]:
        return self.options

    def samples(self) -> Sequence[Any]:
        return self.options


@frozen(kw_only=True)
class Bounds:
    """A range of numbers, as the sweep's file gives it."""

    min: float = setting(NOTHING, "The lowest value.")
    max: float = setting(NOTHING, "The highest value.")
    log: bool = setting(False, "Draw the order of magnitude evenly.")
    step: float | None = setting(None, "Draw only `min` plus multiples of this.", above=0)


@frozen(kw_only=True)
class Range(Bounds):
    """A dimension of the search space that is a range of numbers. `whole` means integers."""

    whole: bool

    def __contains__(self, place: float) -> bool:
        steps = (place - self.min) / self.step if self.step else 0
        return self.min <= place <= self.max and abs(steps - round(steps)) < 1e-8

    def at(self, place: float) -> float:
        return int(place) if self.whole else min(max(float(f"{place:.6g}"), self.min), self.max)

    def ends(self) -> Sequence[float]:
        return self.at(self.min), self.at(self.max)

    def samples(self) -> Sequence[float]:
        """Both ends and a value between them, which a setting may refuse though the ends fit."""
        step = self.step or (1 if self.whole else (self.max - self.min) / 2)
        return *self.ends(), self.at(self.min + step)


Dimension = Choices | Range
Space = Mapping[str, Dimension]


def values_at(point: Point, space: Space) -> dict[str, Any]:
    return {path: space[path].at(place) for path, place in point.items()}


def read_dimension(reader: Reader, node: Node) -> Dimension:
    if isinstance(node.value, list):
        if not 2 <= len(node.items) <= MOST_CHOICES:
            cause = f"needs from 2 to {MOST_CHOICES} choices; a fixed value belongs under `set`"
            reader.refuse(node, cause)
        return Choices(reader.read(node, tuple[Any, ...]))
    if node.entries.keys().isdisjoint(attrs.fields_dict(Bounds)):
        reader.expected(node, "a whole dotted path with choices, [a, b], or {min: a, max: b}")
    whole = not any(isinstance(each.value, float) for each in node.entries.values())
    bounds: Bounds = reader.read(node, Bounds)
    if bounds.min >= bounds.max:
        reader.refuse(node.at("min"), f"must be below max, {bounds.max:g}")
    if bounds.log and bounds.min <= 0:
        reader.refuse(node.at("min"), "must be above 0 on a log scale")
    if bounds.log and bounds.step:
        reader.refuse(node.at("step"), "cannot go with log; list the values as choices")
    if bounds.step and bounds.step > bounds.max - bounds.min:
        reader.refuse(node.at("step"), "is wider than the range")
    return Range(**attrs.asdict(bounds), whole=whole)


def fit_space(
    space: Space, block: Node, read: Callable[[Mapping[str, Node]], RunSettings], findings: Findings
) -> Space:
    """Try each dimension on the base, and give ranges the type of their settings.

    `block` is where the space was written, and `read` lays values over the base.
    """

    def vary(path: str, values: Sequence[Any]) -> list[tuple[Any, RunSettings]]:
        """Each value as it is read, with the others at their first end and then at their last."""
        tried = []
        for end in 0, -1:
            others = {each: dimension.ends()[end] for each, dimension in space.items()}
            for value in values:
                laid = (others | {path: value}).items()
                nodes = {each: block.at(each).holding(given) for each, given in laid}
                settings = read(nodes)
                tried.append((nodes[path].value, settings))
        return tried

    base, fitted, without_effect = read({}), {}, []
    for path, dimension in space.items():
        node = block.at(path)
        if path == "env_settings.seed" or path.startswith("checkpoint_settings"):
            findings.error(node, "cannot be searched, since the sweep sets it for each run")
        if isinstance(dimension, Range):
            other = float if dimension.whole else int
            if any(type(number) is other for number, _ in vary(path, dimension.ends())):
                dimension = attrs.evolve(dimension, whole=not dimension.whole)
            if dimension.whole and any(each % 1 for each in (dimension.min, dimension.step or 1)):
                findings.error(node, "is a whole number, so its min and step must be too")
        results = [settings for _, settings in vary(path, dimension.samples())]
        half = len(results) // 2
        if results == [results[0]] * half + [results[-1]] * half:
            without_effect.append(node)
        for name in results[0].behaviors.keys() - base.behaviors.keys():
            if path.startswith(f"behaviors.{name}") and not base.default_settings:
                hint = suggest(name, [*base.behaviors, "*"])
                findings.error(node, f"the base has no behaviour {name}; {hint}")
        fitted[path] = dimension
    findings.raise_errors()  # a value that was refused changes nothing either
    for node in without_effect:
        findings.error(node, "changes no setting of the base; check the path")
    return fitted
