"""Settings that change over a run."""

from collections.abc import Sequence

# Where linear schedules end, as in ML-Agents.
LEARNING_RATE_FLOOR, EPSILON_FLOOR, BETA_FLOOR = 1e-10, 0.1, 1e-5


def scheduled(
    start: float,
    schedule: str | Sequence[tuple[int, float]],
    step: int,
    max_steps: int,
    floor: float = LEARNING_RATE_FLOOR,
) -> float:
    """The value at `step`. A linear schedule that starts below its floor stays where it is."""
    if not isinstance(schedule, str):
        return next(value for first_step, value in reversed(schedule) if first_step <= step)
    if schedule == "constant" or start <= floor:
        return start
    return floor + (start - floor) * max(0.0, 1 - step / max(1, max_steps))
