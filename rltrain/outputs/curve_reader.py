"""Reading a behaviour's TensorBoard files, rltrain's or ML-Agents', as one unbroken history."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from rltrain.outputs.curves import EVENT_FILES
from rltrain.outputs.event_files import SESSION_START, events_in


class Point(NamedTuple):
    """One point of a TensorBoard curve."""

    step: int
    seconds: float  # of training, over all launches
    value: float
    samples: int = 0  # how many values it is the mean of; 0 if there is no histogram
    deviation: float = 0.0  # of those samples


def read_curves(folder: Path) -> tuple[dict[str, list[Point]], list[Path]]:
    """The points of each tag, and the files that could be read only in part."""
    curves: dict[str, dict[int, Point]] = defaultdict(dict)
    damaged = []
    for path in event_files(folder):  # one for each launch
        events, whole = _read_events(path)
        if not whole:
            damaged.append(path)
        _add_launch(curves, events)
    return {tag: sorted(points.values()) for tag, points in curves.items() if points}, damaged


def event_files(folder: Path) -> list[Path]:
    """The folder's event files, oldest first. Below Assets, Unity puts a .meta beside each."""
    return sorted(path for path in folder.glob(EVENT_FILES) if path.suffix != ".meta")


def _read_events(path: Path) -> tuple[list[Any], bool]:
    events = []
    with suppress(OSError, ValueError, DecodeError):
        for event in events_in(path.read_bytes()):
            events.append(event)
        return events, True
    return events, False


def _add_launch(curves: dict[str, dict[int, Point]], events: Sequence[Any]) -> None:
    """Add one file's events. They replace earlier points past the step that it resumed from."""
    # rltrain marks that step. For ML-Agents, the first point has to tell.
    marks = [event.step for event in events if event.session_log.status == SESSION_START]
    values = [(event, value) for event in events for value in event.summary.value]
    scalars = [(event, value) for event, value in values if value.HasField("simple_value")]
    if not (marks or scalars):
        return
    first_step = marks[0] if marks else scalars[0][0].step
    for tag, points in curves.items():
        curves[tag] = {step: point for step, point in points.items() if step < first_step}

    kept = (point for points in curves.values() for point in points.values())
    last = max(kept, default=Point(0, 0.0, 0.0))
    # From the last point to the checkpoint, the run is taken to have kept its mean speed.
    before = last.seconds * ((first_step - 1) / last.step if marks and last.step else 1)
    for event, value in scalars:
        seconds = before + event.wall_time - events[0].wall_time
        curves[value.tag][event.step] = Point(event.step, seconds, value.simple_value)
    for event, value in values:
        points, samples = curves[value.tag.removesuffix("_hist")], value.histo
        if samples.num and event.step in points:
            variance = samples.sum_squares / samples.num - (samples.sum / samples.num) ** 2
            points[event.step] = points[event.step]._replace(
                samples=int(samples.num), deviation=max(0.0, variance) ** 0.5
            )
