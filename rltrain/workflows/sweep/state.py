"""A sweep's folder, and its file sweep.json, which records what has been tried."""

import json
import logging
import math
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import fmean
from tempfile import mkdtemp
from typing import Any, Literal

import attrs
import cattrs
import filelock
from attrs import Factory, define, frozen

from rltrain import formats
from rltrain.config.findings import Findings
from rltrain.config.loading import read_settings, to_plain
from rltrain.config.measures import is_statistic
from rltrain.config.space import Point
from rltrain.config.sweep import Sweep
from rltrain.errors import UsageError
from rltrain.outputs.files import long_path, retry, write_json, writing
from rltrain.workflows.sweep.pruner import entry_of

logger = logging.getLogger(__name__)

State = Literal["complete", "pruned", "unfinished", "failed"]


@frozen
class Outcome:
    """How one run ended. With neither a score nor an error, it was pruned."""

    score: float | None = None
    curve: dict[int, float] = Factory(dict)  # scores on the way, by the fifths of training done
    error: str | None = None


@define
class Trial:
    """One combination of settings, and the outcomes of its runs."""

    number: int  # 0 is the base
    point: Point
    runs: dict[int, Outcome] = Factory(dict)  # those that have ended, by seed

    @property
    def name(self) -> str:
        return f"Trial {self.number}" if self.number else "The base"

    def add_outcome(self, seed: int, outcome: Outcome) -> None:
        self.runs[seed] = outcome

    def outcomes(self, seeds: Sequence[int]) -> list[Outcome]:
        return [self.runs[seed] for seed in seeds if seed in self.runs]

    def scores(self, seeds: Sequence[int]) -> list[float]:
        return [each.score for each in self.outcomes(seeds) if each.score is not None]

    def state(self, seeds: Sequence[int]) -> State:
        outcomes = self.outcomes(seeds)
        if any(each.error for each in outcomes):
            return "failed"
        if any(each.score is None for each in outcomes):
            return "pruned"
        return "complete" if len(outcomes) == len(seeds) else "unfinished"

    def score(self, seeds: Sequence[int]) -> float | None:
        """The mean score over the seeds, or None unless every seed has one."""
        return fmean(self.scores(seeds)) if self.state(seeds) == "complete" else None


@define
class SweepState:
    """The content of sweep.json: all that is needed to go on with an interrupted sweep."""

    terms: dict[str, Any]  # the settings that must stay the same for scores to be comparable
    base: Trial = Factory(lambda: Trial(0, {}))
    trials: list[Trial] = Factory(list)
    seconds: float = 0.0  # over all launches
    measure: str = "reward"  # of the scores

    def add_trial(self, point: Point) -> Trial:
        self.trials.append(Trial(len(self.trials) + 1, point))
        return self.trials[-1]


class SweepFolder:
    """The paths within a sweep's folder. It also loads and saves the sweep's state."""

    def __init__(self, results_dir: Path, run_id: str) -> None:
        self.results_dir, self.run_id = results_dir, run_id
        self.path = path = long_path(results_dir / run_id)
        self.state_file = path / "sweep.json"
        self.results = path / "results.json"
        self.best = path / "best.yaml"
        self.replaced = path / "replaced"  # the sweep that --force has last moved aside

    def id_of(self, trial: Trial, seed: int) -> str:
        return f"{self.run_id}/trial-{trial.number}/seed-{seed}"

    def save(self, state: SweepState) -> None:
        write_json(self.state_file, formats.SWEEP_STATE.stamped(attrs.asdict(state)))

    @contextmanager
    def claim(self, sweep: Sweep, force: bool) -> Iterator[SweepState]:
        """Lock the folder against other sweeps, and yield the saved state or a new one."""
        with ExitStack() as stack:
            with writing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(filelock.FileLock(self.path / "lock", timeout=0))
                except filelock.Timeout:
                    raise UsageError(
                        f"Another sweep is writing to {self.path}. Wait for it, or choose "
                        "another --run-id."
                    ) from None
            yield (None if force else self._earlier(sweep)) or self._begin(sweep)

    def _earlier(self, sweep: Sweep) -> SweepState | None:
        if not self._own_files():
            return None
        state, terms = self._read(), _terms(sweep)
        with suppress(KeyError, UsageError):  # reading it again renames the settings' former keys
            _, base = read_settings(dict(state.terms["base"]), {}, None, None, Findings())
            base.at("checkpoint_settings").entries.pop("force", None)
            saved_terms = state.terms | {"base": json.loads(json.dumps(base.plain()))}
            state = attrs.evolve(state, terms=saved_terms)
        failed = all(each.state(sweep.settings.trial_seeds) == "failed" for each in state.trials)
        if failed and not self._has_trained():
            return None  # the cause may have been mended since
        if changed := [key for key in terms if terms[key] != state.terms.get(key)]:
            raise UsageError(
                f"The sweep in {self.path} began with another `{changed[0]}`, so scores would not "
                "compare. Change that back, choose another --run-id, or start anew with --force."
            )
        if not _is_valid(state, sweep):
            raise self._damaged("its trials do not fit the search")
        return state

    def _begin(self, sweep: Sweep) -> SweepState:
        """Start anew. An earlier sweep that has trained takes the place of the one kept before."""
        with writing(self.path):
            is_worth_keeping = self.best.exists() or self._has_trained()
            aside = Path(mkdtemp(prefix="replacing-", dir=self.path))
            for path in self._own_files():
                retry(path.rename, aside / path.name)
            if is_worth_keeping:
                if self.replaced.exists():
                    shutil.rmtree(self.replaced)
                retry(aside.rename, self.replaced)
                logger.info("The earlier sweep is kept in %s.", self.replaced)
            else:
                shutil.rmtree(aside)
        self.save(state := SweepState(_terms(sweep), measure=_measure(sweep)))
        return state

    def _own_files(self) -> list[Path]:
        trials = [x for x in self.path.glob("trial-*") if re.fullmatch(r"trial-\d+", x.name)]
        return [*trials, *(x for x in (self.results, self.best, self.state_file) if x.exists())]

    def _has_trained(self) -> bool:
        return not all(x.stem.endswith("-0") for x in self.path.glob("trial-*/*/*/*-*.pt"))

    def _read(self) -> SweepState:
        try:
            plain = json.loads(self.state_file.read_bytes())
            return cattrs.structure(
                formats.SWEEP_STATE.upgraded(plain, self.state_file), SweepState
            )
        except OSError as error:
            raise self._damaged(error.strerror) from error
        except (ValueError, KeyError, TypeError, RecursionError, ExceptionGroup) as error:
            raise self._damaged("it is damaged") from error

    def _damaged(self, cause: str | None) -> UsageError:
        return UsageError(
            f"Cannot go on from {self.state_file}: {cause}. Choose another --run-id, or start anew "
            "with --force."
        )


def _terms(sweep: Sweep) -> dict[str, Any]:
    plain = to_plain(sweep.settings) | {"base": sweep.config}
    terms = {key: plain[key] for key in ("base", "search", "seed", "seeds", "episodes", "behavior")}
    return json.loads(json.dumps(terms))  # as it will be read back


def _measure(sweep: Sweep) -> str:
    """The statistic by which the base judges all the behaviours that count, or else the reward."""
    name = sweep.settings.behavior
    entries = [entry_of(sweep.base, name)] if name else sweep.base.behaviors.values()
    measures = {each.measure for each in entries or sweep.base.entries}
    return measures.pop() if len(measures) == 1 and all(map(is_statistic, measures)) else "reward"


def _is_valid(state: SweepState, sweep: Sweep) -> bool:
    space, trials = sweep.settings.search, [state.base, *state.trials]
    runs = [outcome for trial in trials for outcome in trial.runs.values()]
    scores = [score for each in runs for score in (each.score or 0, *each.curve.values())]
    return (
        [trial.number for trial in trials] == list(range(len(trials)))
        and not state.base.point
        and all(trial.point.keys() == space.keys() for trial in state.trials)
        and all(place in space[path] for trial in trials for path, place in trial.point.items())
        and all(map(math.isfinite, [state.seconds, *scores]))
    )
