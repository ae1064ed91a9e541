"""Playing an environment at random, to find what is wrong with it."""

import logging
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import chdir, closing, contextmanager
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from rltrain.config.environment_kinds import kind_of
from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.diagnosis.game_errors import BuildLogs
from rltrain.diagnosis.problem import Problem
from rltrain.diagnosis.random_play import problems_in
from rltrain.environments.manager import open_environment
from rltrain.environments.survey import Survey, survey
from rltrain.errors import RunError
from rltrain.specs import BehaviorSpec

logger = logging.getLogger(__name__)

ENOUGH_STEPS, ENOUGH_EPISODES = 20_000, 100
FEW_STEPS = 1000  # in which most checks stay silent


class Diagnosis(NamedTuple):
    """Of one behaviour."""

    facts: list[str]  # sentences on how random play went
    problems: list[dict[str, str]]  # each with its kind and its message


def diagnose(settings: RunSettings, seconds: float) -> dict[str, Diagnosis]:
    """By behaviour. Play ends after `seconds`, or once there is enough of it for every check."""
    seed = max(0, settings.env_settings.seed)
    one_copy = settings.with_env(num_envs=1, num_workers=0, seed=seed)
    with (
        trial_logs() as logs,
        chdir(Path.cwd()),  # an environment may change it
        closing(open_environment(one_copy, log_folder=logs)) as environment,
    ):
        parameters = one_copy.environment_parameters.items()
        environment.set_parameters({name: each.curriculum[0].value for name, each in parameters})
        surveys = survey(environment, seed=seed, seconds=seconds, until=_has_seen_enough)
        problems = _problems(surveys, settings.env_settings, logs)
    if not surveys:
        raise RunError("The environment was closed before any agent had asked for a decision.")
    return {
        name: Diagnosis(
            list(_facts(found)),
            [
                {"kind": each.kind, "message": _sentence(each, settings.env_settings)}
                for each in problems[name]
            ],
        )
        for name, found in surveys.items()
    }


def warn_of_problems(
    surveys: Mapping[str, Survey], settings: EnvSettings, log_folder: Path | None
) -> None:
    """Log what `diagnose` would find in this play. A build's log is read from `log_folder`."""
    for name, problems in _problems(surveys, settings, log_folder).items():
        for problem in problems:
            logger.warning("%s: %s", name, _sentence(problem, settings))


@contextmanager
def trial_logs() -> Iterator[Path]:
    """A temporary folder for a build's log. After a failure it stays, since the error names it."""
    folder = Path(tempfile.mkdtemp(prefix="rltrain-"))
    try:
        yield folder
    except BaseException as error:
        if not (isinstance(error, RunError) and any(folder.iterdir())):
            shutil.rmtree(folder, ignore_errors=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)


def _has_seen_enough(found: Survey) -> bool:
    """Whether play can end. A lack of rewards or of a time limit takes longer to be sure of."""
    has_limit = found.time_limit or found.spec.time_limit or found.longest < 500
    is_long = len(found.rewards) >= ENOUGH_STEPS and len(found.returns) >= ENOUGH_EPISODES
    return bool(is_long and has_limit and any(found.rewards))


def _problems(
    surveys: Mapping[str, Survey], settings: EnvSettings, log_folder: Path | None
) -> dict[str, list[Problem]]:
    errors = list(BuildLogs(log_folder).problems()) if log_folder else []
    problems = {
        name: list(problems_in(found, settings, is_alone=len(surveys) == 1))
        for name, found in surveys.items()
    }
    # A log does not tell whose agent threw, so its exceptions are listed once, with the first.
    if problems:
        first = next(iter(problems))
        problems[first] = errors + problems[first]
    return problems


def _sentence(problem: Problem, settings: EnvSettings) -> str:
    text = problem.describe(in_unity=kind_of(settings.env).is_program)
    return f"{text[0].upper()}{text[1:]}."


def _interface(spec: BehaviorSpec) -> str:
    shapes = ", ".join("x".join(map(str, each.shape)) for each in spec.observations)
    parts = [f"Observation sizes: {shapes}."]
    if size := spec.actions.continuous_size:
        parts.append(f"Continuous actions: {size}.")
    if branches := spec.actions.branches:
        parts.append(f"Discrete branch sizes: {', '.join(map(str, branches))}.")
    return " ".join(parts)


def _facts(found: Survey) -> Iterator[str]:
    yield _interface(found.spec)
    if len(found.rewards) < FEW_STEPS:
        yield "Play was too short for most checks. Raise --seconds."
    played = f"In {len(found.rewards):,} random steps"
    if not found.lengths:
        yield f"{played}, no episode ended. The longest has lasted {found.longest:,} steps."
        return
    yield (
        f"{played}, {len(found.lengths):,} episodes ended. They lasted from {min(found.lengths):,} "
        f"to {max(found.lengths):,} steps, typically {median(found.lengths):,.0f}, and earned "
        f"{fmean(found.returns):.3g} on average."
    )
    episodes = found.outcomes.latest()
    ended = ~episodes.cut_off
    for how, chosen in {
        "ended with a reward": ended & (episodes.last > 0),
        "ended with a penalty": ended & (episodes.last < 0),
        "ended with neither reward nor penalty": ended & (episodes.last == 0),
        "ran out of time": episodes.cut_off,
    }.items():
        if chosen.any():
            yield (
                f"{chosen.mean():4.0%} {how}, after {episodes.length[chosen].mean():,.0f} steps, "
                f"and earned {episodes.total[chosen].mean():.3g} in all."
            )
    if np.isfinite(episodes.success).any():
        yield f"{found.outcomes.success_tag} was {np.nanmean(episodes.success):.0%}."
    if not any(found.rewards):
        yield "No step was rewarded, so rewards are rare or missing."
