"""Matching the sensors and actions of a changed scene to those of an earlier one."""

import json
from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations, islice
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from rltrain.config.behavior import SensorChange
from rltrain.config.sensor_names import sensor_number
from rltrain.errors import UsageError
from rltrain.networks.transfer.layouts import (
    first_choices,
    is_stack,
    layout_change,
    row_labels,
    rows_of,
    stem,
)
from rltrain.specs import Array, BehaviorSpec, ObservationSpec

NEW = -1  # the source of a value that the earlier agent did not have
MOST_GUESSES = 10_000


# For the values in an earlier row and in a present one. Equal labels mark the same value.
Labels: TypeAlias = tuple[Sequence[Hashable], Sequence[Hashable]]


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
    """How the sensors and actions of `new` follow from those of `old`.

    Raises UsageError, with the `carry_over` entry to add, where a guess could lose skill.
    """

    def __init__(
        self, old: BehaviorSpec, new: BehaviorSpec, hints: Mapping[str, SensorChange], behavior: str
    ) -> None:
        self.old, self.new, self._behavior = old, new, behavior
        self.assumptions: list[str] = []  # sentences, for the log
        self._hints = {_numbered(new, name, "sensors"): hint for name, hint in hints.items()}
        self.sensors: list[SensorMatch | None] = []  # for each present sensor
        for number in range(len(new.observations)):
            self.sensors.append(self._match(number))
        self._refuse_likely_renames()

        (old_numbers, old_branches), (numbers, branches) = old.action_labels, new.action_labels
        self.continuous = _by_label(old_numbers, numbers)
        self.branches = _by_label(old_branches, branches)
        self._refuse_shifted_choices()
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

    @property
    def rescaling(self) -> tuple[Array, Array]:
        """A factor and an offset for each continuous action that was kept.

        They turn the earlier action into the present one that gives the task the same value.
        """
        kept = np.flatnonzero(self.continuous.source != NEW)
        if not (self.old.has_spaces and self.new.has_spaces and len(kept)):
            return np.ones(len(kept)), np.zeros(len(kept))
        before = np.array(self.old.action_ranges)[self.continuous.source[kept]]
        now = np.array(self.new.action_ranges)[kept]
        is_fixed = np.ptp(now, 1) == 0  # so that any action gives the same value
        width = np.where(is_fixed, 1, np.ptp(now, 1))
        factor, offset = np.ptp(before, 1) / width, (before.sum(1) - now.sum(1)) / width
        return np.where(is_fixed, 1, factor), np.where(is_fixed, 0, offset)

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
                if count:
                    words.append(_counted(count, noun))
        return {"Kept": kept, "Added": added, "Dropped": dropped}

    def _hint(self, number: int) -> SensorChange:
        return self._hints.get(number, SensorChange())

    def _match(self, number: int) -> SensorMatch | None:
        sensor, earlier = self.new.observations[number], self.old.observations
        hint = self._hint(number)
        if hint.was:
            found = [_numbered(self.old, hint.was, f"sensors.{sensor.name}.was")]
        else:
            taken = {match.number for match in self.sensors if match}
            taken |= {_numbered(self.old, x.was, "sensors") for x in self._hints.values() if x.was}
            free = [n for n in range(len(earlier)) if n not in taken]
            found = [n for n in free if earlier[n].name == sensor.name]
            found += [n for n in free if stem(earlier[n].name) == stem(sensor.name)]
        if not found:
            return None
        before = earlier[found[0]]
        if len(before.shape) == len(sensor.shape) < 3:
            values = self._match_values(found[0], number)
            return values and SensorMatch(found[0], values)
        cause = layout_change(self.old, found[0], self.new, number)
        if before.shape != sensor.shape:
            cause = f"had the shape {list(before.shape)} and now has {list(sensor.shape)}"
        if not cause:
            return SensorMatch(found[0], Axis.extending(sensor.shape[0], sensor.shape[0]))
        self._refuse_unless_new(number, f"{cause}, which its weights cannot read")
        return None

    def _match_values(self, old_number: int, number: int) -> Axis | None:
        """Match the values within a row, and the rows from the last, which is the newest frame."""
        old, new, hint = self.old, self.new, self._hint(number)
        sizes = old.observations[old_number].shape[-1], new.observations[number].shape[-1]
        rows = rows_of(old, old_number), rows_of(new, number)
        is_only_reshaped = new.has_spaces and sizes[0] == sizes[1] and min(rows) == 1
        has_frames = is_stack(new, number) or (is_stack(old, old_number) and not is_only_reshaped)
        if rows[0] != rows[1] and not has_frames:
            if not (is_only_reshaped or _has_places(hint)):
                self._refuse_other_rows(number, rows, sizes)
                return None
            rows = 1, 1
        widths = sizes[0] // rows[0], sizes[1] // rows[1]
        known = row_labels(old, old_number), row_labels(new, number)
        labels = self._labels_by_hint(number, widths)
        if labels is None and known[0] and known[1] and not set(known[0]).isdisjoint(known[1]):
            labels = known[0], known[1]
        if not (labels := labels or self._labels_by_size(number, widths)):
            return None
        before, now = (
            [(age, label) for age in range(-count, 0) for label in each]
            for count, each in zip(rows, labels, strict=True)
        )
        return Axis.matching(before, now)

    def _labels_by_hint(self, number: int, widths: tuple[int, int]) -> Labels | None:
        hint, (before, now) = self._hint(number), widths
        place = f"carry_over.sensors.{self.new.observations[number].name}"
        if hint.rays:
            if before % hint.rays or now % hint.rays:
                raise UsageError(
                    f"{place}: {before} and {now} values are not {hint.rays} rays each."
                )
            return _ray_labels(before, hint.rays), _ray_labels(now, hint.rays)
        if not _has_places(hint):
            return None
        labels = _kept_labels(before, hint.removed), _kept_labels(now, hint.inserted)
        if len({sum(isinstance(x, int) for x in each) for each in labels}) > 1:
            raise UsageError(
                f"{place}: a frame had {before} values and now has {now}, which does not agree "
                f"with inserted {list(hint.inserted or ())} and "
                f"removed {list(hint.removed or ())}. Places count from 0. If this entry is "
                "left over from an earlier change, delete it."
            )
        return labels

    def _labels_by_size(self, number: int, widths: tuple[int, int]) -> Labels | None:
        name, (before, now) = self.new.observations[number].name, widths
        has_rays = "RayPerception" in name
        if now < before or (now > before and has_rays):
            cause = f"had {before} values and now has {now}, and which are which cannot be told"
            if has_rays:
                fix = "If only its tags changed, at the end of their list", "rays: NUMBER_OF_RAYS"
            else:
                fix = "To name the values that are gone, counting from 0", "removed: [PLACES]"
            self._refuse_unless_new(number, cause, fix)
            return None
        if now > before:
            self.assumptions.append(
                f"It takes the {_counted(now - before, 'new value')} of {name} to come last in "
                f"each frame. If not, set carry_over.sensors.{name}.inserted."
            )
        return range(before), range(now)

    def _refuse_other_rows(
        self, number: int, rows: tuple[int, int], sizes: tuple[int, int]
    ) -> None:
        key = "inserted" if sizes[1] >= sizes[0] else "removed"
        at_the_end = list(range(*sorted(sizes)))
        at_the_start = list(range(abs(sizes[1] - sizes[0])))
        fixes = [("To name the places, counted through all rows", f"{key}: [PLACES]")]
        if sizes[0] // rows[0] == sizes[1] // rows[1]:
            fixes = [
                ("For a table that changed at its end", f"{key}: {at_the_end}"),
                ("For a stack of frames, of which the newest comes last", f"{key}: {at_the_start}"),
            ]
        cause = f"had {rows[0]} rows and now has {rows[1]}, and which are which cannot be told"
        self._refuse_unless_new(number, cause, *fixes)

    def _refuse_likely_renames(self) -> None:
        """A sensor that is gone may be a new one of its shape, or any new one if none was kept."""
        gone = [self.old.observations[number] for number in self.dropped_sensors]
        for number, sensor in enumerate(self.new.observations):
            alike = [x for x in gone if x.shape == sensor.shape or not any(self.sensors)]
            if alike and not self.sensors[number]:
                fix = "If it was renamed", f"was: {json.dumps(alike[0].name)}"
                self._refuse_unless_new(number, f"is new, and {alike[0].name} is gone", fix)

    def _refuse_unless_new(self, number: int, cause: str, *fixes: tuple[str, str]) -> None:
        """Each fix is a condition, and what the sensor's entry under `carry_over` then says."""
        if self._hint(number).new:
            return
        name = self.new.observations[number].name
        entries = (
            f"\n{condition}, add to the behavior:"
            f"\n  carry_over: {{sensors: {{{json.dumps(name)}: {{{entry}}}}}}}"
            for condition, entry in (*fixes, ("To learn it from scratch", "new: true"))
        )
        raise UsageError(
            f"{self._behavior} would lose what it has learned: the sensor {name} {cause}. "
            "Say what has changed, with one of these carry_over entries." + "".join(entries)
        )

    def _refuse_shifted_choices(self) -> None:
        if not (self.old.has_spaces and self.new.has_spaces):
            return
        before = first_choices(self.old)
        for source, start in zip(self.branches.source, first_choices(self.new), strict=True):
            if source != NEW and before[source] != start:
                raise UsageError(
                    f"{self._behavior} would take other actions than it has learned: a discrete "
                    f"action began at {before[source]} and now begins at {start}. Keep its start, "
                    "and add new choices at the end."
                )


def earlier_shape(spec: BehaviorSpec, number: int, hint: SensorChange) -> tuple[int, ...]:
    """The shape that a present sensor had, by the places that its hint names."""
    *leading, size = spec.observations[number].shape
    growth = len(hint.inserted or ()) - len(hint.removed or ())
    return *leading, size - growth * rows_of(spec, number)


def named_like(
    shapes: Sequence[tuple[int | None, ...]],
    present: Sequence[ObservationSpec],
    vectors: int | None,
) -> list[ObservationSpec] | None:
    """Names and sizes for the sensors of a file that has no names, or None if they are unclear.

    None in a shape is unknown, and `vectors` is the number of values in all vectors together. Unity
    sorts sensors by name, so the earlier ones are in the present order. The nearest fit is taken,
    unless another is as near, or it is unknown which of its vectors has grown.
    """
    fits: dict[int, list[list[ObservationSpec]]] = {}  # by how many values they have gained
    unknown = [n for n, shape in enumerate(shapes) if shape == (None,)]
    for chosen in islice(combinations(present, len(shapes)), MOST_GUESSES):
        if [len(shape) for shape in shapes] != [len(sensor.shape) for sensor in chosen]:
            continue
        pairs = list(zip(shapes, chosen, strict=True))
        sizes = [
            [n if size is None else size for size, n in zip(x, y.shape, strict=True)]
            for x, y in pairs
        ]
        if vectors is not None and unknown:
            sizes[unknown[-1]][0] += vectors - sum(size[0] for size in sizes if len(size) == 1)
        growth = [y.shape[-1] - size[-1] for size, y in zip(sizes, chosen, strict=True)]
        if min(growth) >= 0 and min(map(min, sizes)) >= 0:
            guess = [attrs.evolve(y, shape=tuple(x)) for x, y in zip(sizes, chosen, strict=True)]
            fits.setdefault(sum(growth), []).append(guess)
    if not fits or len(fits[min(fits)]) > 1 or (min(fits) and len(unknown) > 1):
        return None
    return fits[min(fits)][0]


def _numbered(spec: BehaviorSpec, name: str, key: str) -> int:
    return sensor_number(spec.observations, name, f"carry_over.{key}")


def _has_places(hint: SensorChange) -> bool:
    return hint.inserted is not None or hint.removed is not None


def _ray_labels(size: int, rays: int) -> list[Hashable]:
    """Each ray gives a flag for each tag, one for a miss, and a distance."""
    return [(ray, x) for ray in range(rays) for x in (*range(size // rays - 2), "miss", "distance")]


def _kept_labels(size: int, others: Sequence[int] | None) -> list[Hashable]:
    """Numbers for the values that both scenes have, and a label that matches nothing for others."""
    numbers, skipped = iter(range(size)), set(others or ())
    return [object() if place in skipped else next(numbers) for place in range(size)]


def _by_label(old: Sequence[Hashable], new: Sequence[Hashable]) -> Axis:
    """By place if the two have no label in common, as when a Box becomes part of a Dict."""
    return Axis.matching(old, new) if set(old) & set(new) else Axis.extending(len(old), len(new))


def _counted(count: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("ch") else f"{noun}s"
    return f"{count} {noun if count == 1 else plural}"
