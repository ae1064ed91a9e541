"""Scoring a saved policy, without changing it."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import combinations, product
from pathlib import Path
from typing import Any, Unpack

from attrs import Factory, define

from rltrain.config.environment_kinds import kind_of
from rltrain.config.settings import RunSettings
from rltrain.environments.interface import Environment, News
from rltrain.errors import UsageError
from rltrain.models.opponents import Opponent
from rltrain.outputs.video import check_video_path, writing_video
from rltrain.processes.interrupts import stop_requests
from rltrain.specs import Actions
from rltrain.training.evaluation.episodes import Watcher
from rltrain.training.evaluation.statistics import REWARD
from rltrain.workflows.eval_gate import Gate, Row
from rltrain.workflows.eval_play import Playthrough
from rltrain.workflows.eval_results import Performance
from rltrain.workflows.eval_setup import (
    EvaluationSetup,
    PlayOptions,
    last_lessons,
    open_for_scoring,
)

logger = logging.getLogger(__name__)

EPISODES, EPISODES_FOR_CHECKS = 10, 100  # unless the user says how many


def evaluate(
    model: str | Path,
    *,
    episodes: int | None = None,
    seed: int = 0,
    overrides: Mapping[str, Any] | None = None,
    video: str | Path | None = None,
    against: str | Path | None = None,
    measure: str | None = None,
    at_least: float | None = None,
    baseline: str | Path | None = None,
    over: Mapping[str, Sequence[float]] | None = None,
    **options: Unpack[PlayOptions],
) -> dict[str, dict[str, Any]]:
    """Play whole episodes, and return what `rltrain eval --json` prints.

    `model` is a run's folder, a `.pt` or an `.onnx`. It plays where it was trained, unless
    `overrides` (dotted paths, as for `--set`) say otherwise. `video` names a GIF or an MP4 to
    write of the first copy of the environment. The other arguments are the command's options.
    """
    rows = _rows_of(over or {})
    if video is not None:
        if over or baseline:
            raise UsageError("--video shows one evaluation. Leave out --over and --baseline.")
        check_video_path(Path(video))
        video = Path(video).absolute()  # an environment may change the working directory
    setup = EvaluationSetup(Path(model), {"env_settings.seed": seed, **(overrides or {})}, options)
    baseline_setup = None if baseline is None else setup.with_models_of(Path(baseline))
    opponent = None if against is None else setup.opponent(str(against))
    comparisons = len(rows) * len(setup.scored) if baseline_setup else 0
    gate = Gate(measure=measure, at_least=at_least, comparisons=comparisons)
    if episodes is None:
        episodes = EPISODES_FOR_CHECKS if gate.has_checks else EPISODES
    if episodes < 1:
        raise UsageError(f"An evaluation needs at least 1 episode, but got {episodes}.")
    gate.require_enough(episodes)
    settings = [setup.settings(episodes, parameters) for parameters in rows]

    results: dict[str, list[Row]] = defaultdict(list)
    summaries = [PlaySummary() for _ in rows]
    checks_own_games = gate.has_checks and not opponent and measure in (None, REWARD)
    with (
        stop_requests() as stop,
        Evaluations(episodes, opponent, video, stop.is_set) as evaluations,
    ):
        for number, (parameters, of_row, seen) in enumerate(
            zip(rows, settings, summaries, strict=True), 1
        ):
            played = evaluations.play(setup, of_row, seen)
            if checks_own_games and seen.has_mirror_games:
                _refuse_if_zero_sum(played)
            of_baseline = (
                evaluations.play(baseline_setup, of_row, PlaySummary()) if baseline_setup else {}
            )
            for name, performance in played.items():
                results[name].append(Row(parameters, performance, of_baseline.get(name)))
            if over:
                logger.info("Row %d of %d has played.", number, len(rows))
    for name in over or ():
        if all(_changes_nothing(name, each, summaries) for each in results.values()):
            logger.warning(
                "Every value of %s gave the very same episodes. Check that the game reads an "
                "environment parameter of that name.",
                name,
            )
    return gate.report(results)


@define
class PlaySummary:
    """What the agents have seen in an evaluation, in short."""

    checksum: int = 0  # of their observations, in any order
    teams: dict[str, set[int]] = Factory(lambda: defaultdict(set))  # by behaviour

    @property
    def has_mirror_games(self) -> bool:
        return any(len(each) > 1 for each in self.teams.values())

    def add(self, news: News) -> None:
        for steps in news.steps:
            self.teams[steps.behavior].add(steps.team)
            self.checksum += sum(
                zlib.crc32(each.tobytes()) for each in steps.decisions.observations
            )


class Evaluations(ExitStack):
    """Plays evaluations one after another. As a context manager, it closes their environment.

    Each gets a new environment, so that all begin from the same seed, and so that a scene which
    reads its parameters only as it starts has the right ones. The Editor can only be reset.
    """

    def __init__(
        self,
        episodes: int,
        opponent: Opponent | None,
        video: Path | None,
        stopped: Callable[[], bool],
    ) -> None:
        super().__init__()
        self._episodes, self._opponent, self._video = episodes, opponent, video
        self._stopped = stopped
        self._environment: Environment | None = None
        self._film: Watcher = lambda news, answers: None

    def play(
        self, setup: EvaluationSetup, settings: RunSettings, seen: PlaySummary
    ) -> dict[str, Performance]:
        def watch(news: News, answers: Sequence[Actions]) -> None:
            seen.add(news)
            self._film(news, answers)

        environment = self._environment_for(settings)
        playthrough = Playthrough(setup, settings, self._episodes, self._stopped, watch)
        if self._opponent:
            return playthrough.against(environment, self._opponent)
        return playthrough.alone(environment)

    def _environment_for(self, settings: RunSettings) -> Environment:
        if self._environment and not kind_of(settings.env_settings.env).has_copies:
            self._environment.set_parameters(last_lessons(settings))
            return self._environment
        self.close()
        opening = open_for_scoring(settings, rendering=bool(self._video))
        self._environment = self.enter_context(opening)
        if self._video:
            self._film = self.enter_context(_filming(self._environment, self._video))
        return self._environment


def _rows_of(over: Mapping[str, Sequence[float]]) -> list[dict[str, float]]:
    """Every combination of the parameters' values. Without parameters, there is one empty row."""
    if empty := [name for name, values in over.items() if len(values) == 0]:
        raise UsageError(f"--over needs at least one value of {empty[0]}.")
    return [dict(zip(over, map(float, row), strict=True)) for row in product(*over.values())]


def _changes_nothing(parameter: str, rows: Sequence[Row], summaries: Sequence[PlaySummary]) -> bool:
    """Whether rows that differ only in it had the same episodes, and not just a full score."""
    alike = [
        one.model == other.model and (one.model.reward.variance or its.checksum == theirs.checksum)
        for (one, its), (other, theirs) in combinations(zip(rows, summaries, strict=False), 2)
        if dict(one.parameters.items() - other.parameters.items()).keys() == {parameter}
    ]
    return bool(alike) and all(alike)


def _refuse_if_zero_sum(played: Mapping[str, Performance]) -> None:
    for name, performance in played.items():
        lowest, highest = min(performance.returns), max(performance.returns)
        if lowest < 0 < highest or lowest == highest == 0:
            raise UsageError(
                f"{name} plays both teams, so its mean reward says nothing of its strength, and "
                "cannot be checked. Add --against, with `random` or an earlier model."
            )


@contextmanager
def _filming(environment: Environment, path: Path) -> Iterator[Watcher]:
    """Yield a function that moves the environment's latest frames into the video."""
    camera = environment.film()
    with writing_video(path, camera.frames_per_second) as add:

        def film(news: News, answers: Sequence[Actions]) -> None:
            for frame in camera.take_frames():
                add(frame)

        yield film
    logger.info("The video is %s.", path)
