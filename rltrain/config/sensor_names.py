"""Finding the sensor that a config names."""

from collections.abc import Sequence

from rltrain.config.findings import suggest
from rltrain.errors import UsageError
from rltrain.specs import ObservationSpec, find_sensor


def sensor_number(specs: Sequence[ObservationSpec], name: str, place: str) -> int:
    """The number of the sensor that a config names at this place."""
    if (number := find_sensor(specs, name)) is None:
        hint = suggest(name, [spec.name for spec in specs])
        raise UsageError(f"{place}: there is no sensor {name!r}; {hint}")
    return number
