"""Weakening a model until it has a wanted skill, as measured in its game."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from attrs import Factory, frozen

from rltrain.config.environment_kinds import kind_of
from rltrain.config.settings import RunSettings
from rltrain.environments.interface import EnvironmentClosed
from rltrain.environments.manager import open_environment
from rltrain.errors import RunError
from rltrain.models.opponents import Opponent, RandomPolicy
from rltrain.models.saved_model import SavedModel
from rltrain.networks.export.clumsiness import Clumsiness, Weakening
from rltrain.networks.export.exported_policy import ExportedPolicy
from rltrain.processes.interrupts import stop_requests
from rltrain.training.evaluation.skill import Measurement, SkillScale, Trial
from rltrain.training.evaluation.statistics import REWARD
from rltrain.training.hardware import computing
from rltrain.workflows.eval_setup import Players, open_for_play, settings_for
from rltrain.workflows.skill_trials import SkillTrials

logger = logging.getLogger(__name__)

LARGEST_MISS = 0.1  # of the aim, in the way of playing that `eval` takes by default
WAYS = {True: "With sampled actions", False: "With deterministic actions"}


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
    with open_trials(saved, request) as (trials, settings), TemporaryDirectory() as folder:
        path = Path(folder, "trial.onnx")

        def measure(samples: bool, clumsiness: Clumsiness) -> Measurement:
            path.write_bytes(export(Weakening(clumsiness, clumsiness)))
            policy = ExportedPolicy(path, trials.spec, is_weakened=True)
            policy.stochastic = samples  # so that its rivals may sample while it does not
            return Measurement(partial(trials.score, policy, samples), request.most_episodes)

        logger.info("Measuring the %s. This takes many episodes.", trials.score_name)
        play_randomly = partial(trials.score, RandomPolicy(trials.spec), True)
        random = Measurement(play_randomly, request.most_episodes)

        def search(samples: bool, first_level: float) -> Trial:
            scale = SkillScale(random, measure(samples, Clumsiness(0)))
            return _search(scale, request, WAYS[samples], partial(measure, samples), first_level)

        samples = kind_of(settings.env_settings.env).is_program
        usual = other = search(samples, first_level=0.5)
        try:
            other = search(not samples, usual.clumsiness.level)
        except SkillUnreachable as error:
            logger.warning("%s That way of playing is weakened like the other.", error)
    sampled, deterministic = (usual, other) if samples else (other, usual)
    return Weakening(sampled.clumsiness, deterministic.clumsiness)


class SkillUnreachable(RunError):
    """No weakening was found that has the wanted skill."""


def _search(
    scale: SkillScale,
    request: SkillRequest,
    way: str,
    measure: Callable[[Clumsiness], Measurement],
    first_level: float,
) -> Trial:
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
def open_trials(
    saved: SavedModel, request: SkillRequest
) -> Iterator[tuple[SkillTrials, RunSettings]]:
    overrides = {"env_settings.seed": 0, **request.overrides}
    if build := saved.own_build():
        overrides = {"env_settings.env": build, **overrides}
    read = partial(
        open_for_play,
        overrides=overrides,
        imports=saved.imports,
        allow_variables=saved.allow_variables,
    )
    scored = read(saved.path)
    given = {name: model for path in request.others for name, model in read(path).items()}
    opponent = None
    if request.against:
        opponent = Opponent(request.against, saved.imports, saved.allow_variables)
    settings = settings_for(scored[saved.behavior], overrides, request.most_episodes)
    with (
        stop_requests() as stop,
        chdir(Path.cwd()),  # to return here, since an environment may change the directory
        computing(settings.torch_settings),
        closing(open_environment(settings)) as environment,
    ):
        parameters = settings.environment_parameters.items()
        environment.set_parameters({name: each.curriculum[-1].value for name, each in parameters})
        players, env = Players(scored, given, environment), settings.env_settings
        try:
            yield (
                SkillTrials(environment, env, players, request.measure, opponent, stop.is_set),
                settings,
            )
        except EnvironmentClosed as error:
            raise RunError("The environment was closed before the skill was measured.") from error
