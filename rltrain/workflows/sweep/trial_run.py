"""One run of a trial, in the process that trains it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from statistics import fmean

import attrs
import filelock

from rltrain.config.behavior import BehaviorSettings, EvaluationSettings
from rltrain.config.findings import suggest
from rltrain.config.loading import load_settings, to_source
from rltrain.config.settings import RunSettings
from rltrain.config.sweep import SEED_SPACING
from rltrain.errors import RunError, UsageError
from rltrain.logs import show_logs
from rltrain.models.trust import modules_named_by, variables_named_by
from rltrain.outputs.checkpoint import read_checkpoint
from rltrain.outputs.checkpoint_lookup import find_checkpoint
from rltrain.outputs.curve_reader import read_curves
from rltrain.outputs.files import discard, writing
from rltrain.outputs.folder import RunFolder
from rltrain.seeds import shifted
from rltrain.training.evaluation.episodes import MEAN, RATING
from rltrain.training.evaluation.evaluator import score_name
from rltrain.workflows.evaluate import evaluate
from rltrain.workflows.sweep.job import Job
from rltrain.workflows.sweep.pruner import PARTS, Pruner, entry_of
from rltrain.workflows.sweep.state import Outcome
from rltrain.workflows.train import train


class JobRunner:
    """Trains and scores one job after another, in a child process."""

    def run(self, job: Job) -> Outcome:
        folder = RunFolder(Path(job.results_dir, job.run_id))
        with writing(folder.logs):
            folder.logs.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(folder.lock, timeout=30):
                pass  # the runs of a sweep that was killed outlive it by a moment
            log = (folder.logs / "console.log").open("a", 1, "utf-8", "backslashreplace")
        with log, redirect_stdout(log), redirect_stderr(log):
            show_logs(debug=False)
            settings = _settings(job, resume=job.may_resume and folder.manifest.exists())
            outcome = _train(settings, job, folder.path)
        for replay in folder.matching("*/*.replay.npz"):  # a trial that has ended is not resumed
            discard(replay)
        return outcome

    def close(self) -> None:
        pass


def _settings(job: Job, resume: bool) -> RunSettings:
    run = load_settings(job.config, overrides=job.overrides)
    start = attrs.evolve(
        run.checkpoint_settings,
        results_dir=job.results_dir,
        run_id=job.run_id,
        initialize_from=None if resume else run.checkpoint_settings.initialize_from,
        resume=resume,
        force=not resume,
        inference=False,
    )
    return attrs.evolve(
        run,
        checkpoint_settings=start,
        default_settings=run.default_settings and _in_parts(run.default_settings),
        behaviors={name: _in_parts(each) for name, each in run.behaviors.items()},
    )


def _in_parts(behavior: BehaviorSettings) -> BehaviorSettings:
    """Evaluate and save after each fifth of the run, so that an interruption loses at most one.

    `max_steps: auto` keeps its own evaluations, on which its length and its best model depend.
    """
    part = max(1, math.ceil(behavior.planned_steps / PARTS))
    in_parts = None if behavior.is_auto else EvaluationSettings(interval=part)
    return attrs.evolve(
        behavior,
        evaluation=behavior.evaluation or in_parts,
        checkpoint_interval=min(behavior.checkpoint_interval, part),
        even_checkpoints=False,
        keep_checkpoints=2,
    )


def _train(settings: RunSettings, job: Job, folder: Path) -> Outcome:
    pruner = Pruner(settings, job.behavior, job.thresholds)
    # An evaluation has at most one of these.
    score_names = [MEAN, RATING] if job.measure == "reward" else [score_name(job.measure)]

    def should_prune(behavior: str, step: int, scores: Mapping[str, float]) -> bool:
        return any(pruner(behavior, step, scores[x]) for x in score_names if x in scores)

    if settings.checkpoint_settings.resume:
        _restore_scores(pruner, folder, [f"Evaluation/{name}" for name in score_names])
    summary = train(settings, on_evaluation=should_prune)
    if pruner.pruned:
        return Outcome(curve=pruner.curve)
    if summary["stopped_because"] == "interrupted":
        raise RunError("The run was stopped from outside, or its environment closed.")
    trained = list(summary["behaviors"])
    if job.behavior and job.behavior not in trained:
        raise UsageError(f"No behavior is named {job.behavior}; {suggest(job.behavior, trained)}")
    names = [job.behavior] if job.behavior else trained
    rated = [name for name in names if entry_of(settings, name).is_rated]
    scores = _ratings(folder, rated) or _scores(settings, folder, names, job)
    return Outcome(fmean(scores), pruner.curve)


def _restore_scores(pruner: Pruner, folder: Path, tags: Sequence[str]) -> None:
    """Give the pruner the evaluations that a resumed run had made before it was interrupted."""
    curves = {path.name: read_curves(path)[0] for path in folder.iterdir()}
    points = [(x, name) for name in curves for tag in tags for x in curves[name].get(tag, ())]
    for point, name in sorted(points, key=lambda each: each[0].seconds):
        pruner.note(name, point.step, point.value)


def _ratings(folder: Path, names: Sequence[str]) -> list[float]:
    ratings = []
    for name in names:
        league = read_checkpoint(find_checkpoint(folder, name).path).progress["self_play"]
        if league.get("rating_is_void"):
            raise RunError(
                f"The rating of {name} is void, so it cannot rank trials. End each game with "
                "rewards that say who won, or set evaluation.measure."
            )
        ratings.append(league["rating"])
    return ratings


def _scores(run: RunSettings, folder: Path, names: Sequence[str], job: Job) -> list[float]:
    """Score the models to ship on new episodes of the last lesson, reached or not."""
    env = shifted(run.env_settings, SEED_SPACING // 2)
    evaluation = entry_of(run, names[0]).evaluation
    env = attrs.evolve(env, **(evaluation.env_changes if evaluation else {}))
    lessons = {name: each.curriculum[-1].value for name, each in run.environment_parameters.items()}
    place = {
        "env_settings": env,
        "engine_settings": run.engine_settings,
        "torch_settings": run.torch_settings,
        "environment_parameters": lessons,
    }
    scores = evaluate(
        folder,
        episodes=job.episodes,
        measure=job.measure,
        overrides=to_source(place),
        imports=modules_named_by(run),  # a node may be unable to record the run as the user's
        allow_variables=variables_named_by(run),
    )
    if absent := [name for name in names if name not in scores]:
        raise RunError(f"{absent[0]} did not appear for scoring. Set `behavior` to one that does.")
    if unscored := [name for name in names if scores[name]["score"] is None]:
        raise RunError(f"The game sent no {job.measure!r} while {unscored[0]} was scored.")
    return [scores[name]["score"] for name in names]
