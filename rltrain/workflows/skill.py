"""Weakening a model until it has a wanted skill, as measured in its game."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from attrs import Factory, frozen

from rltrain.config.environment_kinds import kind_of
from rltrain.errors import RunError
from rltrain.models.opponents import Opponent, RandomPolicy
from rltrain.models.saved_model import SavedModel, open_models
from rltrain.networks.export.clumsiness import Clumsiness, Weakening
from rltrain.networks.export.exported_policy import ExportedPolicy
from rltrain.processes.interrupts import stop_requests
from rltrain.training.evaluation.skill import MeasuredSkill, Measurement, SkillScale
from rltrain.training.evaluation.statistics import REWARD
from rltrain.workflows.eval_setup import Players, consent_of, open_for_scoring, settings_for
from rltrain.workflows.skill_trials import SkillTrials

logger = logging.getLogger(__name__)

LARGEST_MISS = 0.1  # of the aim, in the way of playing that `eval` takes by default
WAYS = {True: "With sampled actions", False: "With deterministic actions"}


class SkillUnreachable(RunError):
    """No weakening was found that has the wanted skill."""


@frozen(kw_only=True)
class SkillRequest:
    """A skill, and where and how to measure it."""

    skill: float
    overrides: Mapping[str, Any] = Factory(dict)
    measure: str = REWARD
    against: str | None = None
    others: Sequence[Path] = ()  # models of the game's other behaviours
    most_episodes: int = 2000  # in one measurement


def find_weakening(
    saved: SavedModel, export: Callable[[Weakening], bytes], request: SkillRequest
) -> Weakening:
    """Measure the models that `export` gives, first as `eval` plays them and then the other way."""
    with open_trials(saved, request) as trials, TemporaryDirectory() as folder:
        path = Path(folder, "trial.onnx")

        def measure(samples: bool, clumsiness: Clumsiness) -> Measurement:
            path.write_bytes(export(Weakening(clumsiness, clumsiness)))
            policy = ExportedPolicy(path, trials.spec, is_weakened=True)
            policy.stochastic = samples  # so that its rivals may sample while it does not
            return Measurement(partial(trials.score, policy, samples), request.most_episodes)

        logger.info("Measuring the %s. This takes many episodes.", trials.score_name)
        play_randomly = partial(trials.score, RandomPolicy(trials.spec), True)
        random = Measurement(play_randomly, request.most_episodes)

        def search(samples: bool, first_level: float) -> MeasuredSkill:
            scale = SkillScale(random, measure(samples, Clumsiness(0)))
            return _search(scale, request, WAYS[samples], partial(measure, samples), first_level)

        samples = kind_of(trials.settings.env).is_program
        usual = other = search(samples, first_level=0.5)
        try:
            other = search(not samples, usual.clumsiness.level)
        except SkillUnreachable as error:
            logger.warning("%s That way of playing is weakened like the other.", error)
    sampled, deterministic = (usual, other) if samples else (other, usual)
    return Weakening(sampled.clumsiness, deterministic.clumsiness)


def _search(
    scale: SkillScale,
    request: SkillRequest,
    way: str,
    measure: Callable[[Clumsiness], Measurement],
    first_level: float,
) -> MeasuredSkill:
    ends = f"{way}, the full model scores {scale.full.mean:.3g}"
    ends += f" and random play {scale.random.mean:.3g}"
    # A statistic may count faults, so that less is better.
    if not scale.has_distinct_ends or (scale.width < 0 and request.measure == REWARD):
        raise SkillUnreachable(
            f"{ends}, so it is not clearly better. Train it for longer, or check --env."
        )
    logger.info("%s.", ends)
    trial = scale.search(request.skill, measure, first_level)
    found = f"{trial.skill:.2f} ± {2 * trial.error:.2f}"
    if abs(trial.skill - request.skill) > LARGEST_MISS:
        raise SkillUnreachable(
            f"{way}, the nearest skill was {found}. The game's episodes are too alike for a score "
            "in between. Vary how they begin, or choose another --skill."
        )
    if trial.error > LARGEST_MISS:
        raise SkillUnreachable(
            f"{way}, skill can be measured only as {found}, since scores vary so much. Raise "
            "--episodes."
        )
    logger.info("%s, the weakened model has skill %s.", way, found)
    return trial


@contextmanager
def open_trials(saved: SavedModel, request: SkillRequest) -> Iterator[SkillTrials]:
    overrides = {"env_settings.seed": 0, **request.overrides}
    if build := saved.own_build():
        overrides = {"env_settings.env": build, **overrides}
    consent = consent_of(overrides, saved.imports, saved.allow_variables)
    scored, given = open_models(saved.path, *consent), dict[str, SavedModel]()
    for path in request.others:
        given |= open_models(path, *consent)
    opponent = Opponent(request.against, *consent) if request.against else None
    settings = settings_for(scored[saved.behavior], overrides, request.most_episodes)
    with stop_requests() as stop, open_for_scoring(settings) as environment:
        players, env = Players(scored, given, environment), settings.env_settings
        yield SkillTrials(environment, env, players, request.measure, opponent, stop.is_set)
