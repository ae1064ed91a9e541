"""Environment parameters: each is a curriculum of lessons, and each lesson's value a sampler."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from attrs import NOTHING, frozen

from rltrain.config.fields import setting
from rltrain.config.measures import check_measure

Intervals = tuple[tuple[float, float], ...]


def _check_intervals(intervals: Intervals) -> str | None:
    if intervals and all(low <= high for low, high in intervals):
        return None
    return "must be one or more [min, max] pairs, each with min at most max"


@frozen(kw_only=True)
class SeededSampler:
    """The base class of the samplers, which holds their seed."""

    seed: int = setting(
        -1, "Seed of the draws; -1 takes one from the run's seed.", minimum=-1, maximum=2**31 - 1
    )


@frozen(kw_only=True)
class ConstantSampler(SeededSampler):
    """Always the same number. A bare number is short for this."""

    value: float = setting(0.0, "The number.")


@frozen(kw_only=True)
class UniformSampler(SeededSampler):
    """Any number in a range, all equally likely."""

    min_value: float = setting(0.0, "Lower end of the range.")
    max_value: float = setting(1.0, "Upper end of the range; at least `min_value`.")


@frozen(kw_only=True)
class GaussianSampler(SeededSampler):
    """A normal distribution."""

    mean: float = setting(1.0, "Its mean.")
    st_dev: float = setting(1.0, "Its standard deviation.", minimum=0)


@frozen(kw_only=True)
class MultiRangeUniformSampler(SeededSampler):
    """Any number in several ranges, all equally likely."""

    intervals: Intervals = setting(((0.0, 1.0),), "`[min, max]` pairs.", check=_check_intervals)


Sampler = ConstantSampler | UniformSampler | GaussianSampler | MultiRangeUniformSampler

SAMPLERS: dict[str, type[Sampler]] = {
    "constant": ConstantSampler,
    "uniform": UniformSampler,
    "gaussian": GaussianSampler,
    "multirangeuniform": MultiRangeUniformSampler,
}


@frozen(kw_only=True)
class CompletionCriteria:
    """When a lesson ends."""

    behavior: str = setting(NOTHING, "The behaviour to watch.")
    measure: str = setting(
        "reward",
        "`reward`, `success` or the name of a statistic that the game sends, as the mean of its "
        "latest episodes; `progress`, the share of `max_steps` that is done; or `elo`, its rating.",
        check=check_measure("reward", "success", "progress", "elo"),
    )
    min_lesson_length: int = setting(0, "Episodes that must finish first.", minimum=0)
    signal_smoothing: bool = setting(
        True, "Smooth the mean: a quarter of it is the previous value."
    )
    threshold: float = setting(0.0, "The measure must exceed this; from 0 to 1 for progress.")
    require_reset: bool = setting(False, "Reset the environment on leaving the lesson.")


@frozen(kw_only=True)
class Lesson:
    """One stage of a curriculum."""

    name: str = setting(NOTHING, "Shown when the lesson begins.")
    value: Sampler = setting(NOTHING, "A number or a sampler.")
    completion_criteria: CompletionCriteria | None = setting(
        None, "Needed by every lesson but the last."
    )


@frozen(kw_only=True)
class ParameterSettings:
    """A value that is sent to the environment. A number or a sampler is short for one lesson."""

    curriculum: tuple[Lesson, ...] = setting(
        NOTHING, "The lessons, in order.", check=lambda lessons: None if lessons else "is empty"
    )
