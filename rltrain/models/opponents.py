"""Fixed opponents: a saved model, random play, or a function of the user's.

Each acts like a `Policy`, so an `Actor` can run it. Give that actor a random generator: with zero
noise, random play would always take its first allowed choice.
"""

import inspect
import math
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rltrain.config.named_code import FAILURES, brief_failure, find_callable
from rltrain.config.opponents import FORMS, RANDOM, check_opponents, is_model
from rltrain.environments.spaces.masks import MASK_KEY
from rltrain.environments.spaces.members import Members
from rltrain.errors import RunError, UsageError
from rltrain.models.saved_model import SavedModel, open_models
from rltrain.networks.export.exported_policy import sampling_noise
from rltrain.outputs.files import long_path
from rltrain.specs import Actions, Array, BehaviorSpec

if TYPE_CHECKING:
    from rltrain.networks.policy import ActingPolicy

_erf = np.vectorize(math.erf, otypes=[np.float32])


def load_opponent(
    opponent: str,
    behavior: str,
    spec: BehaviorSpec,
    imports: Collection[str] = (),
    allow_variables: Collection[str] = (),
) -> "ActingPolicy":
    """The policy with which `opponent` plays a behaviour, given the environment's `spec` for it.

    A function's module is imported, so that text must be the user's own, or have their consent.
    `imports` and `allow_variables` are what a model may use, as for `open_model`.
    """
    return Opponent(opponent, imports, allow_variables).policy(behavior, spec)


class Opponent:
    """A fixed opponent, read before any environment is open, so that a wrong name shows at once."""

    def __init__(
        self, text: str, imports: Collection[str] = (), allow_variables: Collection[str] = ()
    ) -> None:
        if cause := check_opponents([text]):
            raise UsageError(f"Cannot read the opponent: {cause}.")
        self.text, self._owner = text, f"The opponent {text}"
        self.models: Mapping[str, SavedModel] = {}  # by behaviour
        self._function: Callable[..., Any] | None = None
        if is_model(text):
            if not long_path(Path(text)).exists():
                raise UsageError(f"{self._owner} does not exist. Give {FORMS}.")
            self.models = open_models(Path(text), imports, allow_variables)
            for model in self.models.values():
                model.require_consent()
        elif text != RANDOM:
            _, module, name = text.split(":")
            self._function = find_callable(module, name, self._owner)

    def policy(self, behavior: str, spec: BehaviorSpec) -> "ActingPolicy":
        """A lone model plays whichever behaviour it fits. A run's plays the one of its name."""
        if self._function:
            return FunctionPolicy(self._function, spec, self._owner)
        if not self.models:
            return RandomPolicy(spec)
        if behavior not in self.models and len(self.models) > 1:
            raise UsageError(
                f"{self._owner} has models of {', '.join(map(repr, self.models))}, but none of "
                f"{behavior!r}. Name the file of one."
            )
        model = self.models.get(behavior) or next(iter(self.models.values()))
        if model.spec and str(model.spec) != str(spec):
            raise UsageError(
                f"{self._owner} does not fit the game. It has {model.spec}, but {behavior!r} has "
                f"{spec}. Name a model that was trained in this game."
            )
        try:
            return model.policy(spec)
        except UsageError as error:
            raise UsageError(f"{self._owner} does not fit the game. {error}") from error


class ScriptedPolicy(ABC):
    """A policy without a network or a memory."""

    memory_size = state_size = 0
    stochastic = True
    has_previous_action = False

    def __init__(self, spec: BehaviorSpec) -> None:
        self.spec = spec
        self.noise_size = spec.actions.continuous_size + spec.actions.mask_size
        self.shrink_factors = [1] * len(spec.observations)
        self._branch_edges = np.cumsum([0, *spec.actions.branches])  # within a mask

    def decider(self) -> Callable[..., list[Array]]:
        return lambda count, observations, mask, state, noise: [
            state,
            *self.choose(observations, mask, noise),
        ]

    def draw_noise(self, random: np.random.Generator, previous: Array, step: int) -> Array:
        return sampling_noise(self, random, len(previous))

    @abstractmethod
    def choose(self, observations: Sequence[Array], mask: Array, noise: Array) -> Actions: ...


class RandomPolicy(ScriptedPolicy):
    """Acts uniformly at random, among the choices that the mask allows."""

    def choose(self, observations: Sequence[Array], mask: Array, noise: Array) -> Actions:
        actions = Actions.zeros(self.spec.actions, len(mask))
        normal, gumbel = np.hsplit(noise, [self.spec.actions.continuous_size])
        actions.continuous[:] = _erf(normal / math.sqrt(2))  # a sample's own CDF is uniform
        scores = np.where(mask, gumbel, -np.inf)
        for branch, (first, end) in enumerate(pairwise(self._branch_edges)):
            actions.discrete[:, branch] = scores[:, first:end].argmax(1)
        return actions


class FunctionPolicy(ScriptedPolicy):
    """Asks a function for each agent's action, and gives it the mask if it has `action_mask`."""

    def __init__(self, function: Callable[..., Any], spec: BehaviorSpec, owner: str) -> None:
        super().__init__(spec)
        self._function, self._owner, self._members = function, owner, Members(spec, owner)
        try:
            signature = inspect.signature(function)
            self._takes_mask = MASK_KEY in signature.parameters
            signature.bind(None, **({MASK_KEY: None} if self._takes_mask else {}))
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"{owner} must take one agent's observation, as in `def act(observation)` or "
                f"`def act(observation, {MASK_KEY})`."
            ) from error

    def choose(self, observations: Sequence[Array], mask: Array, noise: Array) -> Actions:
        actions = Actions.zeros(self.spec.actions, len(mask))
        for row, allowed in enumerate(mask):
            chosen = self._ask([sensor[row] for sensor in observations], allowed)
            actions.continuous[row], actions.discrete[row] = chosen
        return actions

    def _ask(self, sensors: Sequence[Array], allowed: Array) -> Actions:
        members = self._members
        observation = members.observation(sensors, allowed)
        keywords = {MASK_KEY: members.mask(allowed)} if self._takes_mask else {}
        try:
            action = self._function(observation, **keywords)
        except FAILURES as error:
            raise RunError(brief_failure(self._owner, error)) from error
        if (chosen := members.read_action(action)) is None:
            fault = f"is not in {members.action_space}. Return one agent's action"
        elif not allowed[self._branch_edges[:-1] + chosen.discrete].all():
            fault = (
                f"the mask {reprlib.repr(allowed.astype(int).tolist())} forbids. A function with "
                f"a parameter `{MASK_KEY}` is given the mask"
            )
        else:
            return chosen
        raise RunError(f"{self._owner} returned {reprlib.repr(action)}, which {fault}.")
