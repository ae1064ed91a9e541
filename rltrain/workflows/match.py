"""Saved models play each other in a game of two teams, and get ratings."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import chdir, closing
from itertools import combinations, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from rltrain.environments.interface import Environment, EnvironmentClosed
from rltrain.environments.manager import open_environment
from rltrain.errors import RunError, UsageError
from rltrain.maths.ratings import Tally, fit_ratings
from rltrain.networks.export.running import ExportedPolicy
from rltrain.networks.policy import ActingPolicy
from rltrain.outputs.folder import RunFolder
from rltrain.processes.interrupts import stop_requests
from rltrain.specs import BehaviorSpec, reordering
from rltrain.training.evaluation.games import Lineup, find_teams, play_games
from rltrain.training.hardware import computing
from rltrain.workflows.eval_setup import SavedModel, read_models, settings_for

logger = logging.getLogger(__name__)

TOO_FEW = (
    "A match needs two models, or a run with two checkpoints. For a run's own progress, lower "
    "checkpoint_interval and raise keep_checkpoints when you train it."
)


class Entrant(NamedTuple):
    """A model as it was typed, and its saved policies by behaviour."""

    name: str
    path: Path
    run: RunFolder | None
    saved: Mapping[str, SavedModel]


class Contender(NamedTuple):
    """What gets a rating: a model, or for unlike teams a model in one role."""

    name: str
    lineup: Lineup


def match(
    models: Sequence[str],
    *,
    games: int = 100,
    seed: int = 0,
    overrides: Mapping[str, Any] | None = None,
    imports: Collection[str] = (),
) -> dict[str, Any]:
    """Have each pair of models play at least `games` games, and return what `--json` prints."""
    entrants = _entrants(models, imports)
    if sum(len(each.saved) for each in entrants) < 2:  # said before anyone has to press Play
        raise UsageError(TOO_FEW)
    # The environment is that of the first model which knows one.
    known = [(x, saved) for x in entrants for saved in x.saved.values()]
    first, saved = next((each for each in known if each[1].origin), known[0])
    overrides = {"env_settings.seed": seed, **(overrides or {})}
    settings = settings_for(first.path, first.run, saved, overrides, 1, imports)
    random = np.random.default_rng(seed)
    onnxruntime.set_seed(seed)
    with (
        stop_requests() as stop,
        chdir(Path.cwd()),
        computing(settings.torch_settings),
        closing(open_environment(settings)) as environment,
    ):
        parameters = settings.environment_parameters.items()
        environment.set_parameters({name: each.curriculum[-1].value for name, each in parameters})
        try:
            teams = find_teams(environment)
            contenders, pairings, are_alike = _schedule(entrants, teams, environment)
            tallies = []
            for pair in pairings:
                results = Counter[int]()
                for sign in (1, -1) if are_alike else (1,):  # the second half is on the other side
                    lineups = dict(
                        zip(teams, (contenders[n].lineup for n in pair[::sign]), strict=True)
                    )
                    count = math.ceil(games / (1 + are_alike))
                    played = play_games(environment, lineups, count, random, stop.is_set)
                    results.update({sign * result: number for result, number in played.items()})
                tallies.append(Tally(*pair, results[1], results[0], results[-1]))
                logger.info("Pairing %d of %d has played.", len(tallies), len(pairings))
        except EnvironmentClosed as error:
            raise RunError("The environment was closed before the games had ended.") from error
    if not any(tally.wins or tally.losses for tally in tallies):
        logger.warning(
            "Every game was a draw. A team wins by a last reward above 0, and loses by one below."
        )
    return _results([each.name for each in contenders], tallies, are_alike)


def _entrants(models: Sequence[str], imports: Collection[str]) -> list[Entrant]:
    entrants, seen = [], Counter[str]()
    for typed in models:
        seen[typed] += 1
        name = typed if seen[typed] == 1 else f"{typed} ({seen[typed]})"
        entrants.append(Entrant(name, Path(typed), *read_models(Path(typed), imports)))
    if len(entrants) == 1 and entrants[0].path.is_dir():
        return list(_checkpoints(entrants[0], imports))
    return entrants


def _checkpoints(whole: Entrant, imports: Collection[str]) -> Iterator[Entrant]:
    """The numbered checkpoints of a run. Under self-play, all behaviours are saved together."""
    if not (run := whole.run):
        return
    files = [list(run.numbered_files(name, ".pt").values())[::-1] for name in whole.saved]
    for number, paths in enumerate(reversed(list(zip(*files, strict=False))), 1):
        saved = {k: x for path in paths for k, x in read_models(path, imports)[1].items()}
        name = f"{whole.name} at checkpoint {number}" if paths[1:] else str(run.shown(paths[0]))
        yield Entrant(name, paths[0], run, saved)


def _schedule(
    entrants: Sequence[Entrant], teams: Mapping[int, set[str]], environment: Environment
) -> tuple[list[Contender], list[tuple[int, int]], bool]:
    """The contenders, the pairs of them that are to play, and whether the teams are alike."""
    specs, (one, other) = environment.specs, teams.values()
    roles = [one] if one == other else [one, other]
    contenders, by_role = list[Contender](), [list[int]() for _ in roles]
    for entrant in entrants:
        before = len(contenders)
        for role, numbers in zip(roles, by_role, strict=True):
            if lineup := _lineup(entrant, role, specs):
                suffix = f" as {' and '.join(sorted(role))}" * (one != other)
                numbers.append(len(contenders))
                contenders.append(Contender(entrant.name + suffix, lineup))
        if len(contenders) == before:
            raise UsageError(
                f"{entrant.name} has {_listed(entrant.saved)}, but a team needs "
                f"{' or '.join(map(_listed, roles))}. Name a run's folder, or check --env."
            )
    pairings: list[Any] = list(combinations(by_role[0], 2) if one == other else product(*by_role))
    if not pairings:
        raise UsageError(TOO_FEW)
    return contenders, pairings, one == other


def _lineup(entrant: Entrant, role: set[str], specs: Mapping[str, BehaviorSpec]) -> Lineup | None:
    """The entrant's policies for a team. With one behaviour on each side, names may differ."""
    saved = entrant.saved
    if len(saved) == len(specs) == 1:
        saved = dict(zip(specs, saved.values(), strict=True))
    if not role <= saved.keys():
        return None
    return {name: _policy(entrant, saved[name], specs[name]) for name in role}


def _policy(entrant: Entrant, model: SavedModel, spec: BehaviorSpec) -> ActingPolicy:
    policy = model.policy_for(spec)
    if policy.spec != spec or (model.spec and reordering(model.spec, spec)):
        raise UsageError(
            f"{entrant.name} was trained with other sensors or actions: {policy.spec}. The "
            f"environment has {spec}. Carry it over with `rltrain run --initialize-from` first."
        )
    if isinstance(policy, ExportedPolicy):
        policy.samples = True  # as it does in Unity, and so that no two games are the same
    return policy


def _listed(names: Collection[str]) -> str:
    return " and ".join(map(repr, sorted(names)))


def _results(names: Sequence[str], tallies: Sequence[Tally], are_alike: bool) -> dict[str, Any]:
    ratings = fit_ratings(len(names), tallies)
    order = np.argsort(-ratings.values, kind="stable").tolist()
    firsts = {tally.first for tally in tallies}
    comparable = [
        (a, b) for a, b in combinations(order, 2) if are_alike or (a in firsts) == (b in firsts)
    ]
    return {
        "ratings": {names[n]: float(ratings.values[n]) for n in order},
        "margins": {names[n]: float(ratings.margins[n]) for n in order},
        "within_chance": [[names[a], names[b]] for a, b in comparable if not ratings.differ(a, b)],
        "games": [
            tally._asdict() | {"first": names[tally.first], "second": names[tally.second]}
            for tally in tallies
        ],
    }
