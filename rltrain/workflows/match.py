"""Saved models play each other in a game of two teams, and get ratings."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import combinations, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rltrain.config.opponents import is_model
from rltrain.environments.interface import Environment
from rltrain.errors import UsageError
from rltrain.maths.ratings import Tally, fit_ratings
from rltrain.models.opponents import Opponent
from rltrain.models.saved_model import SavedModel, open_models
from rltrain.networks.policy import ActingPolicy
from rltrain.outputs.files import long_path
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.manifest import own_files, read_manifest
from rltrain.processes.interrupts import stop_requests
from rltrain.specs import BehaviorSpec
from rltrain.training.evaluation.games import Lineup, find_teams, play_games
from rltrain.workflows.eval_setup import (
    consent_of,
    open_for_scoring,
    settings_for,
    settings_without_model,
)

logger = logging.getLogger(__name__)

TOO_FEW = (
    "A match needs two models, or a run with two checkpoints. For a run's own progress, lower "
    "checkpoint_interval and raise keep_checkpoints when you train it."
)

Reader = Callable[[Path], Mapping[str, SavedModel]]


class Entrant(NamedTuple):
    """A player as it was typed: a model, random play or a function."""

    name: str
    saved: Mapping[str, SavedModel]  # a model's policies, by behaviour
    scripted: Opponent | None = None  # which plays any behaviour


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
    allow_variables: Collection[str] = (),
) -> dict[str, Any]:
    """Have each pair of models play at least `games` games, and return what `--json` prints."""
    overrides = {"env_settings.seed": seed, **(overrides or {})}
    consent = consent_of(overrides, imports, allow_variables)
    entrants = _entrants(models, lambda path: open_models(path, *consent))
    saved = [model for each in entrants for model in each.saved.values()]
    # Both refusals come before anyone has to press Play.
    if len(entrants) < 2 and len(saved) < 2:
        raise UsageError(TOO_FEW)
    for model in saved:
        model.require_consent()
    # The environment is that of the first model which knows one.
    first = max(saved, key=lambda model: bool(model.task), default=None)
    settings = settings_for(first, overrides, 1) if first else settings_without_model(overrides)
    random = np.random.default_rng(seed)
    with stop_requests() as stop, open_for_scoring(settings) as environment:
        teams = find_teams(environment)
        contenders, pairings, are_alike = _schedule(entrants, teams, environment)
        signs = (1, -1) if are_alike else (1,)  # alike teams change sides halfway
        tallies = []
        for pair in pairings:
            results = Counter[int]()
            for sign in signs:
                lineups = dict(
                    zip(teams, (contenders[n].lineup for n in pair[::sign]), strict=True)
                )
                count = math.ceil(games / len(signs))
                played = play_games(environment, lineups, count, random, stop.is_set)
                results.update({sign * result: number for result, number in played.items()})
            tallies.append(Tally(*pair, results[1], results[0], results[-1]))
            logger.info("Pairing %d of %d has played.", len(tallies), len(pairings))
    if not any(tally.wins or tally.losses for tally in tallies):
        logger.warning("Every game was a draw. A team wins by having the higher return.")
    return _results([each.name for each in contenders], tallies, are_alike)


def _entrants(models: Sequence[str], read: Reader) -> list[Entrant]:
    entrants, seen = [], Counter[str]()
    for typed in models:
        seen[typed] += 1
        name = typed if seen[typed] == 1 else f"{typed} ({seen[typed]})"
        if is_model(typed):
            entrants.append(Entrant(name, read(Path(typed))))
        else:
            entrants.append(Entrant(name, {}, Opponent(typed)))
    if len(entrants) == 1 and entrants[0].saved and long_path(Path(models[0])).is_dir():
        return list(_checkpoints(entrants[0], read))
    return entrants


def _checkpoints(whole: Entrant, read: Reader) -> Iterator[Entrant]:
    """The checkpoints that a run lists. Under self-play, all behaviours are saved together."""
    if not (run := next(iter(whole.saved.values())).run):
        return
    # A file is named by its path from the typed folder, which is the run's or a behaviour's.
    depth = 2 if RunFolder(Path(whole.name)).is_run() else 1
    own = own_files(run, read_manifest(run))
    files = [
        [path for path in reversed(run.numbered_files(name, ".pt").values()) if path in own]
        for name in whole.saved
    ]
    for number, paths in enumerate(reversed(list(zip(*files, strict=False))), 1):
        saved = {name: model for path in paths for name, model in read(path).items()}
        if len(paths) > 1:
            yield Entrant(f"{whole.name} at checkpoint {number}", saved)
        else:
            yield Entrant(str(Path(whole.name, *paths[0].parts[-depth:])), saved)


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
                suffix = "" if one == other else f" as {' and '.join(sorted(role))}"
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
    if entrant.scripted:
        return {name: entrant.scripted.policy(name, specs[name]) for name in role}
    saved = entrant.saved
    if len(saved) == len(specs) == 1:
        saved = dict(zip(specs, saved.values(), strict=True))
    if not role <= saved.keys():
        return None
    return {name: _policy(entrant, saved[name], specs[name]) for name in role}


def _policy(entrant: Entrant, model: SavedModel, spec: BehaviorSpec) -> ActingPolicy:
    try:
        return model.policy(spec)
    except UsageError as error:
        raise UsageError(f"{entrant.name}: {error}") from error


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
