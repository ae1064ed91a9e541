"""Ranking a sweep's trials, as data for results.json and as a table for the console."""

import json
import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from rltrain import formats
from rltrain.config.space import values_at
from rltrain.config.sweep import SweepSettings
from rltrain.workflows.sweep.state import SweepState, Trial


def ranked(trials: Sequence[Trial], seeds: Sequence[int]) -> list[Trial]:
    """Complete trials by score, then the pruned by how far they got, then the rest."""

    def sort_key(trial: Trial) -> tuple[float, ...]:
        state = trial.state(seeds)
        if state == "pruned":
            return 2, *max(trial.outcomes(seeds)[0].curve.items(), default=())
        return {"complete": 3, "unfinished": 1, "failed": 0}[state], trial.score(seeds) or 0

    return sorted(trials, key=sort_key, reverse=True)  # of equals, the earlier leads


def finalists(sweep_state: SweepState, settings: SweepSettings) -> list[Trial]:
    """The base and the best trials, or an empty list if no trial is complete."""
    seeds = settings.trial_seeds
    best = [each for each in ranked(sweep_state.trials, seeds) if each.state(seeds) == "complete"]
    return [sweep_state.base, *best[: settings.finalists]] if best else []


def results_of(sweep_state: SweepState, settings: SweepSettings, finished: bool) -> dict[str, Any]:
    def rows(trials: Sequence[Trial], seeds: Sequence[int]) -> list[dict[str, Any]]:
        return [_row(trial, seeds, settings) for trial in ranked(trials, seeds)]

    final = rows(finalists(sweep_state, settings), settings.fresh_seeds) if finished else []
    return {
        "format_version": formats.SWEEP_STATE.version,
        "finished": finished,
        "seconds": sweep_state.seconds,
        "trials": rows(sweep_state.trials, settings.trial_seeds),
        "final": final,
        "best": next((row for row in final if row["state"] == "complete"), None),
    }


def _row(trial: Trial, seeds: Sequence[int], settings: SweepSettings) -> dict[str, Any]:
    outcomes, scores = trial.outcomes(seeds), trial.scores(seeds)
    return {
        "trial": trial.number,
        "state": trial.state(seeds),
        "score": fmean(scores) if scores else None,
        "standard_error": stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else None,
        "scores": {str(seed): trial.runs[seed].score for seed in seeds if seed in trial.runs},
        "curve": {str(part): score for each in outcomes[:1] for part, score in each.curve.items()},
        "settings": values_at(trial.point, settings.search),
        "error": next((each.error for each in outcomes if each.error), None),
    }


def format_results(results: Mapping[str, Any]) -> str:
    paths = list(dict.fromkeys(path for row in results["trials"] for path in row["settings"]))
    parts = [_table(results["trials"], paths)]
    if results["final"]:
        parts.append(f"On fresh seeds:\n{_table(results['final'], paths)}")
    failures = [
        f"{_label(row)}: {one_line(row['error'])}"
        for row in (*results["trials"], *results["final"])
        if row["error"]
    ]
    if failures:
        parts.append("\n".join(["Failed:", *failures]))
    return "\n\n".join(parts)


def describe(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{_short(path, [*values])} {_shown(each)}" for path, each in values.items())


def one_line(error: str) -> str:
    """Shorten an error to one line. Of a traceback, that is the last, which names the cause."""
    lines = error.splitlines()
    return lines[-1] if "Traceback" in error else " ".join(lines)


def _table(rows: Sequence[Mapping[str, Any]], paths: Sequence[str]) -> str:
    cells = [["rank", "trial", "score", *(_short(path, paths) for path in paths)]]
    for rank, row in enumerate(rows, 1):
        values = [_shown(row["settings"][path]) if row["settings"] else "" for path in paths]
        cells.append([str(rank), _label(row), _score_cell(row), *values])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def _short(path: str, paths: Sequence[str]) -> str:
    """The shortest ending of a dotted path that tells it from the other paths."""
    words = path.split(".")
    endings = (".".join(words[start:]) for start in reversed(range(len(words))))
    others = [f".{each}" for each in paths if each != path]
    return next((end for end in endings if not any(o.endswith(f".{end}") for o in others)), path)


def _label(row: Mapping[str, Any]) -> str:
    return str(row["trial"] or "base")


def _score_cell(row: Mapping[str, Any]) -> str:
    if row["state"] == "pruned" and row["curve"]:
        return f"pruned ({[*row['curve'].values()][-1]:.3f})"
    if row["state"] != "complete":
        return row["state"]
    error = row["standard_error"]
    return f"{row['score']:.3f}" + ("" if error is None else f" ± {error:.3f}")


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
