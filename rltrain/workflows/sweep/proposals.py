"""Asking Optuna which settings to try next.

Its study is rebuilt from the sweep's trials each time, so it never has to be saved.
"""

import warnings
from collections.abc import Sequence

import optuna
from optuna import distributions
from optuna.trial import FrozenTrial, TrialState

from rltrain.config.space import Choices, Dimension, Point
from rltrain.config.sweep import SweepSettings
from rltrain.seeds import derive_seed
from rltrain.workflows.sweep.state import Trial

DRAWS = 2000  # of points that were all tried before, after which the space counts as used up


def propose(settings: SweepSettings, trials: Sequence[Trial]) -> Point | None:
    """Return a point of the search space that was not tried yet, or None if none is found."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed = derive_seed(settings.seed, len(trials), "sweep")
    tried = [trial.point for trial in trials]
    with warnings.catch_warnings(action="ignore"):  # of options that older versions call new
        space = {path: _distribution(each) for path, each in settings.search.items()}
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=min(10, max(4, settings.budget.trials // 3)),
            multivariate=True,
            constant_liar=True,  # keeps away from the trials that are running
            seed=seed,
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(_as_optuna_trial(trial, space, settings.trial_seeds) for trial in trials)
        at_random = optuna.samplers.RandomSampler(seed)
        for _ in range(DRAWS):
            if (point := study.ask(space).params) not in tried:
                return point
            study = optuna.create_study(sampler=at_random)
    return None


def _distribution(dimension: Dimension) -> distributions.BaseDistribution:
    if isinstance(dimension, Choices):
        return distributions.CategoricalDistribution(range(len(dimension.options)))
    low, high, log, step = dimension.min, dimension.max, dimension.log, dimension.step
    if dimension.whole:
        return distributions.IntDistribution(int(low), int(high), log, int(step or 1))
    return distributions.FloatDistribution(low, high, log, step)


def _as_optuna_trial(
    trial: Trial, space: dict[str, distributions.BaseDistribution], seeds: Sequence[int]
) -> FrozenTrial:
    # Optuna learns nothing from a failure, and would go there again. So it counts as pruned.
    state, states = trial.state(seeds), {"complete": "COMPLETE", "unfinished": "RUNNING"}
    return optuna.trial.create_trial(
        state=TrialState[states.get(state, "PRUNED")],
        params=trial.point,
        distributions=space,
        value=trial.score(seeds),
        intermediate_values=trial.outcomes(seeds)[0].curve if state == "pruned" else {},
    )
