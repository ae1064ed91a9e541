"""Matching the sensors and actions of a changed scene to those of an earlier one."""

import logging
import re
from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations, islice
from typing import Any, NamedTuple

import attrs
import numpy as np

from rltrain.config.behavior import SensorChange
from rltrain.config.sensor_names import sensor_number
from rltrain.errors import UsageError
from rltrain.specs import Array, BehaviorSpec, ObservationSpec

logger = logging.getLogger(__name__)

NEW = -1  # the source of a value that the earlier agent did not have
MOST_GUESSES = 10_000
_STACKED = re.compile(r"^StackingSensor_size(\d+)_")


class Axis(NamedTuple):
    """For each place along an axis of the new network, the place in the old one, or NEW."""

    source: Array
    means: Array  # [old size] the value at which an old place is held if it is gone

    @classmethod
    def of(cls, source: Any, old_size: int) -> "Axis":
        return cls(np.array(source, np.int64), np.zeros(old_size))

    @classmethod
    def matching(cls, old: Sequence[Hashable], new: Sequence[Hashable]) -> "Axis":
        places = {label: place for place, label in enumerate(old)}
        return cls.of([places.get(label, NEW) for label in new], len(old))

    @classmethod
    def extending(cls, old_size: int, size: int) -> "Axis":
        return cls.matching(range(old_size), range(size))

    @property
    def added(self) -> int:
        return int(np.count_nonzero(self.source == NEW))

    @property
    def dropped(self) -> Array:
        """The old places that are gone."""
        return np.setdiff1d(np.arange(len(self.means)), self.source)

    def __add__(self, other: Any) -> "Axis":
        """The two axes end to end."""
        shifted = np.where(other.source == NEW, NEW, other.source + len(self.means))
        return Axis(
            np.concatenate([self.source, shifted]), np.concatenate([self.means, other.means])
        )


class SensorMatch(NamedTuple):
    """The earlier sensor that a present one continues."""

    number: int
    values: Axis  # of a vector or of one entity. For an image, of its channels, which must agree.


class SceneChange:
    """How the sensors and actions of `new` follow from those of `old`."""

    def __init__(
        self, old: BehaviorSpec, new: BehaviorSpec, hints: Mapping[str, SensorChange], behavior: str
    ) -> None:
        self.old, self.new, self._behavior = old, new, behavior
        by_number = {_numbered(new, name, "sensors"): hint for name, hint in hints.items()}
        self.sensors: list[SensorMatch | None] = []  # for each present sensor
        for number in range(len(new.observations)):
            self.sensors.append(
                self._match(number, by_number.get(number, SensorChange()), by_number)
            )
        self._warn_of_renaming()

        (old_numbers, old_branches), (numbers, branches) = map(_action_labels, (old, new))
        self.continuous = _by_label(old_numbers, numbers)
        self.branches = _by_label(old_branches, branches)
        self.choices = Axis.matching(
            [(b, choice) for b, size in enumerate(old.actions.branches) for choice in range(size)],
            [
                (source, choice)
                for source, size in zip(self.branches.source, new.actions.branches, strict=True)
                for choice in range(size)
            ],
        )

    @property
    def dropped_sensors(self) -> list[int]:
        kept = {match.number for match in self.sensors if match}
        return [number for number in range(len(self.old.observations)) if number not in kept]

    def described(self) -> dict[str, list[str]]:
        """What was kept, added and dropped, in words."""
        kept, added = list[str](), list[str]()
        dropped = [f"sensor {self.old.observations[n].name}" for n in self.dropped_sensors]
        axes = {"continuous action": self.continuous, "branch": self.branches}
        for sensor, match in zip(self.new.observations, self.sensors, strict=True):
            (kept if match else added).append(f"sensor {sensor.name}")
            if match and match.values.added:
                added.append(f"{_counted(match.values.added, 'value')} of {sensor.name}")
            if match and (gone := len(match.values.dropped)):
                dropped.append(f"{_counted(gone, 'value')} of {sensor.name}")
        for noun, axis in (axes | {"choice": self.choices}).items():
            counts = len(axis.source) - axis.added, axis.added, len(axis.dropped)
            for words, count in zip((kept, added, dropped), counts, strict=True):
                words += [_counted(count, noun)] if count else []
        return {"Kept": kept, "Added": added, "Dropped": dropped}

    def _match(
        self, number: int, hint: SensorChange, hints: Mapping[int, SensorChange]
    ) -> SensorMatch | None:
        sensor, earlier = self.new.observations[number], self.old.observations
        if hint.was:
            found = [_numbered(self.old, hint.was, f"sensors.{sensor.name}.was")]
        else:
            taken = {match.number for match in self.sensors if match}
            taken |= {_numbered(self.old, x.was, "sensors") for x in hints.values() if x.was}
            free = [n for n in range(len(earlier)) if n not in taken]
            found = [n for n in free if earlier[n].name == sensor.name]
            found += [n for n in free if _stem(earlier[n].name) == _stem(sensor.name)]
        if not found:
            return None
        before = earlier[found[0]]
        if len(before.shape) == len(sensor.shape) < 3:
            frames = _frames(self.old, found[0]), _frames(self.new, number)
            values = self._match_values(before, sensor, frames, hint)
            return values and SensorMatch(found[0], values)
        if before.shape == sensor.shape:
            return SensorMatch(found[0], Axis.extending(sensor.shape[0], sensor.shape[0]))
        return None

    def _match_values(
        self,
        old: ObservationSpec,
        new: ObservationSpec,
        frames: tuple[int, int],
        hint: SensorChange,
    ) -> Axis | None:
        """Frames are matched from the newest, which comes last."""
        before, now = old.shape[-1] // frames[0], new.shape[-1] // frames[1]
        place = f"carry_over.sensors.{new.name}"
        if hint.rays:
            if before % hint.rays or now % hint.rays:
                raise UsageError(
                    f"{place}: {before} and {now} values are not {hint.rays} rays each."
                )
            labels = [_ray_labels(size, hint.rays) for size in (before, now)]
        elif hint.inserted is not None or hint.removed is not None:
            labels = [_kept_labels(before, hint.removed), _kept_labels(now, hint.inserted)]
            if len({sum(isinstance(x, int) for x in each) for each in labels}) > 1:
                raise UsageError(
                    f"{place}: a frame had {before} values and now has {now}, which does not agree "
                    f"with inserted {list(hint.inserted or ())} and "
                    f"removed {list(hint.removed or ())}. Places count from 0. If this entry is "
                    "left over from an earlier change, delete it."
                )
        elif now == before or (now > before and "RayPerception" not in new.name):
            labels = [list(range(before)), list(range(now))]
            if now > before:
                logger.info(
                    "%s: It takes the %s of %s to be at the end%s. If not, set %s.inserted.",
                    *(self._behavior, _counted(now - before, "new value"), new.name),
                    *(" of each frame" * (frames[1] > 1), place),
                )
        else:
            key = "rays" if "RayPerception" in new.name else "removed"
            logger.warning(
                "%s: %s had %d values and now has %d, and which are which cannot be told. So it "
                "counts as a new sensor, and what was learned of it is lost. To keep that, set "
                "%s.%s and start again with --force.",
                *(self._behavior, new.name, before, now, place, key),
            )
            return None
        stacked = (
            [(age, x) for age in range(-n, 0) for x in each]
            for n, each in zip(frames, labels, strict=True)
        )
        return Axis.matching(*stacked)

    def _warn_of_renaming(self) -> None:
        added = [
            x for x, match in zip(self.new.observations, self.sensors, strict=True) if not match
        ]
        for old in (self.old.observations[number] for number in self.dropped_sensors):
            for new in added:
                if old.shape == new.shape and _stem(old.name) != _stem(new.name):
                    logger.warning(
                        "%s: The sensor %s is gone, and %s is new. If it was only renamed, set "
                        "carry_over.sensors.%s.was and start again with --force.",
                        *(self._behavior, old.name, new.name, new.name),
                    )
                    break


def named_like(
    shapes: Sequence[tuple[int | None, ...]],
    present: Sequence[ObservationSpec],
    vectors: int | None,
) -> list[ObservationSpec] | None:
    """Names and sizes for the sensors of a file that has no names, or None if none fit.

    None in a shape is unknown, and `vectors` is the number of values in all vectors together. Unity
    sorts sensors by name, so the earlier ones are in the present order. The nearest fit is taken.
    """
    fits = []
    for chosen in islice(combinations(present, len(shapes)), MOST_GUESSES):
        if [len(shape) for shape in shapes] != [len(sensor.shape) for sensor in chosen]:
            continue
        pairs = list(zip(shapes, chosen, strict=True))
        sizes = [
            [n if size is None else size for size, n in zip(x, y.shape, strict=True)]
            for x, y in pairs
        ]
        if vectors is not None and (unknown := [n for n, x in enumerate(shapes) if x == (None,)]):
            sizes[unknown[-1]][0] += vectors - sum(size[0] for size in sizes if len(size) == 1)
        growth = [y.shape[-1] - size[-1] for size, y in zip(sizes, chosen, strict=True)]
        if min(growth) >= 0 and min(map(min, sizes)) >= 0:
            guess = [attrs.evolve(y, shape=tuple(x)) for x, y in zip(sizes, chosen, strict=True)]
            fits.append((sum(growth), guess))
    return min(fits, key=lambda fit: fit[0])[1] if fits else None


def _numbered(spec: BehaviorSpec, name: str, key: str) -> int:
    return sensor_number(spec.observations, name, f"carry_over.{key}")


def _stem(name: str) -> str:
    """Unity writes the sizes of a vector sensor and of a stack into their names."""
    return re.sub(r"^VectorSensor_size\d+", "VectorSensor", _STACKED.sub("", name))


def _frames(spec: BehaviorSpec, number: int) -> int:
    """How many frames a vector holds. The rows of a Gymnasium Box are laid out in the same way."""
    sensor, leaves = (
        spec.observations[number],
        spec.metadata.get("gymnasium", {}).get("observations"),
    )
    count = int(found[1]) if (found := _STACKED.match(sensor.name)) else 1
    if leaves and leaves[number]["encoding"] == "flat" and leaves[number]["shape"][1:]:
        count = leaves[number]["shape"][0]
    return count if count and len(sensor.shape) == 1 and sensor.shape[0] % count == 0 else 1


def _ray_labels(size: int, rays: int) -> list[Hashable]:
    """Each ray gives a flag for each tag, one for a miss, and a distance."""
    return [(ray, x) for ray in range(rays) for x in (*range(size // rays - 2), "miss", "distance")]


def _kept_labels(size: int, others: Sequence[int] | None) -> list[Hashable]:
    """Numbers for the values that both scenes have, and a label that matches nothing for others."""
    numbers, skipped = iter(range(size)), set(others or ())
    return [object() if place in skipped else next(numbers) for place in range(size)]


def _action_labels(spec: BehaviorSpec) -> tuple[list[Hashable], list[Hashable]]:
    """A label for each continuous action and each branch: its keys in Gymnasium, and its place."""
    numbers: list[Hashable] = list(range(spec.actions.continuous_size))
    branches: list[Hashable] = list(range(len(spec.actions.branches)))
    for leaf in spec.metadata.get("gymnasium", {}).get("actions", ()):
        labels, (first, end) = (
            numbers if leaf["source"] == "continuous" else branches,
            leaf["columns"],
        )
        labels[first:end] = [(*leaf["path"], place) for place in range(end - first)]
    return numbers, branches


def _by_label(old: Sequence[Hashable], new: Sequence[Hashable]) -> Axis:
    """By place if the two have no label in common, as when a Box becomes part of a Dict."""
    return Axis.matching(old, new) if set(old) & set(new) else Axis.extending(len(old), len(new))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("es" if noun.endswith("ch") else "s") * (count != 1)
