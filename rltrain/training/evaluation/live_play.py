"""Endless play with models that are exchanged for newer ones as it goes."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from statistics import fmean

import numpy as np

from rltrain.environments.interface import Environment
from rltrain.experience.episodes import Episodes
from rltrain.models.fit import shapes_of
from rltrain.models.saved_model import SavedModel
from rltrain.networks.policy import Policy
from rltrain.outputs.checkpoint import Checkpoint
from rltrain.specs import Actions, Steps
from rltrain.training.actor import Actor
from rltrain.training.nan_checks import check_steps
from rltrain.wording import counted

logger = logging.getLogger(__name__)


class LivePlay:
    """Plays every behaviour of an environment, one step at a time, and logs what it scores."""

    def __init__(
        self,
        environment: Environment,
        model_for: Callable[[str], SavedModel],  # is asked once for each behaviour
        sampling_seed: int | None,  # None takes the best actions
    ) -> None:
        self._environment, self._model_for = environment, model_for
        self._random = None if sampling_seed is None else np.random.default_rng(sampling_seed)
        self._models: dict[str, SavedModel] = {}
        self._actors: dict[str, Actor] = {}
        self._returns: dict[str, list[float]] = {}  # since they were last logged

    def step(self) -> None:
        news = self._environment.poll()
        if news.abandoned:
            for actor in self._actors.values():
                actor.abandon(news.abandoned)
        self._environment.send([self._answer(steps) for steps in news.steps])

    def renew(self, models: Mapping[str, SavedModel]) -> None:
        """Have these behaviours play on with these models."""
        for behavior, model in models.items():
            if model is not self._models[behavior]:
                self._use(behavior, model)

    def log_scores(self) -> None:
        for behavior, returns in self._returns.items():
            count = counted(len(returns), "episode")
            logger.info("%s: mean reward %.3f, over %s", behavior, fmean(returns), count)
        self._returns.clear()

    def _answer(self, steps: Steps) -> Actions:
        behavior = steps.behavior
        if behavior not in self._actors:
            self._use(behavior, self._model_for(behavior))
        actor = self._actors[behavior]
        check_steps(steps, actor.policy.spec, behavior, actor.steps)
        return actor.step(steps)

    def _use(self, behavior: str, model: SavedModel) -> None:
        if not self._load_in_place(behavior, model):
            policy = model.policy(self._environment.specs[behavior])
            score = partial(self._score, behavior)
            self._actors[behavior] = Actor(policy, self._random, score, explores=False)
        before, self._models[behavior] = self._models.get(behavior), model
        if before is None or _description(before) != _description(model):
            logger.info("%s plays with %s.", behavior, _description(model))

    def _load_in_place(self, behavior: str, model: SavedModel) -> bool:
        """Copy the weights into the present network, if it is the same. Agents keep their memory.

        It differs once `--force` has replaced the run with one of other settings.
        """
        if behavior not in self._actors:
            return False
        old, new = self._models[behavior].checkpoint, model.checkpoint
        policy = self._actors[behavior].policy
        if not (isinstance(old, Checkpoint) and isinstance(new, Checkpoint)):
            return False
        forms = [(x.spec, x.settings, shapes_of(x.state, "policy.")) for x in (old, new)]
        if forms[0] != forms[1]:
            return False
        assert isinstance(policy, Policy)
        policy.load_state_dict({key: new.state[f"policy.{key}"] for key in policy.state_dict()})
        return True

    def _score(self, behavior: str, episodes: Episodes) -> None:
        returns = (episodes.reward + episodes.group_reward).tolist()
        self._returns.setdefault(behavior, []).extend(returns)


def _description(model: SavedModel) -> str:
    return f"the weights of step {model.checkpoint.steps}" if model.checkpoint else model.path.name
