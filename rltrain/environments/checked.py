"""Checks a user's own `Environment` against the interface, to name a mistake where it is made."""

import logging
import reprlib
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

import numpy as np

from rltrain.config.environment_kinds import GIVEN_CLASS
from rltrain.config.parameters import Sampler
from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.environments.interface import Environment, News
from rltrain.errors import RunError, UsageError
from rltrain.specs import (
    Actions,
    ActionSpec,
    BehaviorSpec,
    Decisions,
    Endings,
    ObservationSpec,
    Statistic,
    Steps,
)

logger = logging.getLogger(__name__)


class EnvironmentFactory:
    """Creates the user's environment, once for training and again for evaluation."""

    def __init__(self, make: Callable[[], Environment]) -> None:
        if not callable(make):
            raise UsageError(
                f"`environment` must be a class, or a function that makes a new one, not a "
                f"{type(make).__name__} object: evaluation needs a copy of its own."
            )
        self._make = make
        self._made: list[Environment] = []
        name = getattr(getattr(make, "func", make), "__name__", type(make).__name__)
        self.label = f"{GIVEN_CLASS}:{name}"  # stands for `env` in the results; never imported

    def check_settings(self, settings: RunSettings) -> None:
        """Refuse settings that describe another task than the one that would be played."""
        chosen, keys = settings.env_settings, ("env_kwargs", "wrappers")
        evaluations = [each.evaluation for each in settings.entries if each.evaluation]
        unused = [f"env_settings.{key}" for key in (*keys, "agents") if getattr(chosen, key)]
        unused += [f"evaluation.{key}" for x in evaluations for key in keys if getattr(x, key)]
        if unused:
            raise UsageError(
                f"{unused[0]} cannot be applied: `environment` is called without arguments, and "
                "used as it is. Remove that setting. To give arguments, use functools.partial, "
                "or name the class in env_settings.env, as python:my_module:MyClass."
            )
        for key in ("num_envs", "num_workers"):
            if getattr(chosen, key) != getattr(EnvSettings(), key):
                logger.warning(
                    "env_settings.%s has no effect: `environment` makes its copies.", key
                )

    def __call__(self) -> Environment:
        made = self._make()
        if not isinstance(made, Environment):
            raise UsageError(
                f"{type(made).__name__} does not extend rltrain's Environment. For Gymnasium or "
                "PettingZoo, set env_settings.env in place of `environment`."
            )
        if any(made is earlier for earlier in self._made):
            raise UsageError(
                "`environment` gave the same object twice, but evaluation would disturb "
                "training in it. Make a new one at each call."
            )
        self._made.append(made)
        return CheckedEnvironment(made)


class CheckedEnvironment(Environment):
    """Wraps the user's environment, and raises `RunError` if its specs or steps are malformed."""

    def __init__(self, inner: Environment) -> None:
        self._inner, self._name = inner, type(inner).__name__
        self.specs = {}
        self._blanks: dict[str, tuple[Endings, Decisions]] = {}  # empty, with the right types
        try:
            self._check_new_behaviors()
        except BaseException:
            self.close()
            raise

    def reset(self) -> None:
        self._inner.reset()

    def poll(self) -> News:
        news = self._inner.poll()
        self._check_new_behaviors()
        self._expect("the result of poll", news, News)
        self._expect_all("news.steps", news.steps, Steps)
        self._expect_all("news.statistics", news.statistics, Statistic)
        for steps in news.steps:
            if steps.behavior not in self.specs:
                raise self._fault(f"{steps.behavior!r} is not among specs, {list(self.specs)}")
            endings, decisions = self._blanks[steps.behavior]
            self._check_batch(f"{steps.behavior}'s endings", steps.endings, endings)
            self._check_batch(f"{steps.behavior}'s decisions", steps.decisions, decisions)
            self._check_mask(steps)
        if len({(steps.behavior, steps.team) for steps in news.steps}) < len(news.steps):
            raise self._fault("two Steps are of one behavior and team; join them into one")
        return news

    def send(self, actions: Sequence[Actions]) -> None:
        # Copies, since the environment may keep or change what it is given.
        self._inner.send([Actions(*map(np.copy, each)) for each in actions])

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._inner.set_parameters(dict(parameters))

    def close(self) -> None:
        self._inner.close()

    def _check_new_behaviors(self) -> None:
        self._expect("specs", getattr(self._inner, "specs", None), Mapping)
        for name, spec in self._inner.specs.items():
            if name not in self.specs:
                self._expect("each key of specs", name, str)
                self._check_spec(f"specs[{name!r}]", spec)
                self.specs[name] = spec
                self._blanks[name] = Endings.empty(spec), Decisions.empty(spec)

    def _check_spec(self, place: str, spec: BehaviorSpec) -> None:
        self._expect(place, spec, BehaviorSpec)
        self._expect(f"{place}.observations", spec.observations, tuple)
        self._expect_all(f"{place}.observations", spec.observations, ObservationSpec)
        self._expect(f"{place}.actions", spec.actions, ActionSpec)
        self._expect(f"{place}.actions.continuous_size", spec.actions.continuous_size, int)
        self._check_sizes(f"{place}.actions.branches", spec.actions.branches)
        for sensor in spec.observations:
            self._check_sizes(f"the shape of {sensor.name!r}", sensor.shape)
            if not 1 <= len(sensor.shape) <= 3 or sensor.dtype not in ("float32", "uint8"):
                raise self._fault(f"{sensor.name!r} needs 1 to 3 axes, of 'float32' or 'uint8'")

    def _check_sizes(self, place: str, sizes: object) -> None:
        if not (isinstance(sizes, tuple) and all(type(n) is int and n > 0 for n in sizes)):
            raise self._fault(f"{place} must be a tuple of ints above 0, as in (3,), not {sizes!r}")

    def _check_batch(
        self, place: str, batch: Endings | Decisions, blank: Endings | Decisions
    ) -> None:
        self._expect(place, batch, type(blank))
        self._expect(f"{place}.observations", batch.observations, tuple)
        if len(batch.observations) != len(blank.observations):
            raise self._fault(
                f"{place}.observations must hold an array for each of the spec's "
                f"{len(blank.observations)} sensors, not {len(batch.observations)}"
            )
        count, wanted = np.size(batch.agent), _columns(blank)
        for name, array in _columns(batch).items():
            self._expect(f"{place}.{name}", array, np.ndarray)
            shape, dtype = (count, *wanted[name].shape[1:]), wanted[name].dtype
            if (array.shape, array.dtype) != (shape, dtype):
                raise self._fault(
                    f"{place}.{name} must be {dtype} of shape {shape}, with a row for each agent, "
                    f"but is {array.dtype} of shape {array.shape}"
                )
        if len(set(batch.agent.tolist())) < count:
            raise self._fault(f"{place} hold an agent twice; give each an id of its own")

    def _check_mask(self, steps: Steps) -> None:
        starts = [0, *accumulate(self.specs[steps.behavior].actions.branches)][:-1]
        if starts and not np.logical_or.reduceat(steps.decisions.mask, starts, 1).all():
            raise self._fault(
                f"{steps.behavior}'s decisions.mask leaves a branch no choice; true means allowed"
            )

    def _expect(self, place: str, value: object, kind: type) -> None:
        if not isinstance(value, kind):
            found = f"{type(value).__name__}: {reprlib.repr(value)}"
            raise self._fault(f"{place} must be of type {kind.__name__}, but is {found}")

    def _expect_all(self, place: str, values: Sequence[object], kind: type) -> None:
        self._expect(place, values, Sequence)
        for value in values:
            self._expect(f"each entry of {place}", value, kind)

    def _fault(self, cause: str) -> RunError:
        return RunError(f"The environment {self._name}: {cause}.")


def _columns(batch: Endings | Decisions) -> dict[str, np.ndarray]:
    columns = batch._asdict()
    sensors = enumerate(columns.pop("observations"))
    return columns | {f"observations[{number}]": array for number, array in sensors}
