"""The rows of the page's tables."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from rltrain.workflows.report.configs import Config
from rltrain.workflows.report.estimates import FinalScore, final_score
from rltrain.workflows.report.runs import LESSON, PHASES, REWARD

EVALUATION, RATING = "Evaluation/Mean Reward", "Self-play/ELO"
# The curves that explain a run, each with what to look for in it.
EXPLAINING = {
    "Environment/Success Rate": "The share of episodes that succeeded.",
    "Environment/Episode Length": "Steps in an episode.",
    "Policy/Entropy": "How random the policy is. A fall before the reward rises ends exploring.",
    "Policy/Approximate KL": "How far updates move the policy. If it spikes, learn more slowly.",
    "Policy/Clipped Fraction": "The share of steps that hit PPO's limit on an update.",
    "Policy/Explained Variance": "How well the critic predicts returns. 1 is exact.",
}
OWN_PREFIXES = ("Environment/", "Evaluation/", "Losses/", "Policy/", "Self-play/", "Is Training")
MOST_CHARTS = 24  # of each kind, for one behaviour


class Result(NamedTuple):
    """A row of the results table: how a config ended, as means over its seeds."""

    config: Config
    score: FinalScore
    steps: float
    seconds: float
    evaluation: float | None
    rating: float | None


class LessonRow(NamedTuple):
    """A row of the curriculum table: when a config's seeds reached one lesson."""

    config: Config
    parameter: str
    number: int
    name: str
    arrivals: Sequence[int]  # the step at which each seed that got that far was first seen there


class Timing(NamedTuple):
    """A row of the timing table: the seconds that a config spent in each phase."""

    config: Config
    seconds: dict[str, float]  # by phase, for a mean run
    total: float


def results(configs: Sequence[Config], behavior: str) -> list[Result]:
    """The rows of the results table, best score first."""
    rows = []
    for config in configs:
        if curves := config.curves(behavior, REWARD):
            steps = fmean(curve[-1].step for curve in curves)
            seconds = fmean(curve[-1].seconds for curve in curves)
            evaluation, rating = (_last(config, behavior, tag) for tag in (EVALUATION, RATING))
            rows.append(Result(config, final_score(curves), steps, seconds, evaluation, rating))
    return sorted(rows, key=lambda row: -row.score.mean)


def _last(config: Config, behavior: str, tag: str) -> float | None:
    values = [curve[-1].value for curve in config.curves(behavior, tag)]
    return fmean(values) if values else None


def learning_tags(configs: Sequence[Config], behavior: str) -> list[str]:
    tags = _tags(configs, behavior)
    losses = [tag for tag in tags if tag.startswith("Losses/")]
    return [*(tag for tag in EXPLAINING if tag in tags), *losses[:MOST_CHARTS]]


def game_tags(configs: Sequence[Config], behavior: str) -> list[str]:
    """The tags that the environment itself reported, through a StatsRecorder or `info`."""
    return [tag for tag in _tags(configs, behavior) if not tag.startswith(OWN_PREFIXES)]


def _tags(configs: Sequence[Config], behavior: str) -> list[str]:
    return sorted(
        {tag for each in configs for run in each.runs for tag in run.curves.get(behavior, ())}
    )


def curricula(configs: Sequence[Config], behavior: str) -> list[str]:
    """The parameters that have several lessons. A constant is plotted too, always in its first."""
    found = set()
    for run in (run for config in configs for run in config.runs):
        parameters = run.settings.environment_parameters if run.settings else {}
        several = {LESSON + name for name, each in parameters.items() if len(each.curriculum) > 1}
        for tag, points in run.curves.get(behavior, {}).items():
            if tag in several or (tag.startswith(LESSON) and points[-1].value):
                found.add(tag.removeprefix(LESSON))
    return sorted(found)


def lessons(configs: Sequence[Config], behavior: str, parameter: str) -> Iterator[LessonRow]:
    for config in configs:
        settings, curves = config.runs[0].settings, config.curves(behavior, LESSON + parameter)
        if settings and curves and parameter in settings.environment_parameters:
            for number, lesson in enumerate(settings.environment_parameters[parameter].curriculum):
                steps = ([p.step for p in curve if p.value >= number] for curve in curves)
                arrivals = [each[0] if number else 0 for each in steps if each]
                yield LessonRow(config, parameter, number, lesson.name, arrivals)


def timings(configs: Sequence[Config]) -> Iterator[Timing]:
    for config in configs:
        if timed := [run.phases for run in config.runs if run.phases]:
            seconds = {phase: fmean(each.get(phase, 0) for each in timed) for phase in PHASES}
            yield Timing(config, seconds, sum(seconds.values()))
