"""What both schemes of self-play keep for one behaviour: snapshots of its policy, and a rating."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from attrs import define
from torch import Tensor

from rltrain.config.self_play import SelfPlaySettings
from rltrain.experience.episodes import Episodes
from rltrain.networks.policy import Policy
from rltrain.training.actor import Actor


@define(eq=False)
class Snapshot:
    """A policy's weights at some moment of training, and their Elo rating."""

    weights: Mapping[str, Tensor]  # the normaliser's too
    rating: float

    def score(self, result: float, opponent: "Snapshot", weight: float) -> None:
        """Update both Elo ratings with K = `weight`. A win is 1, a draw 0.5 and a loss 0."""
        if opponent is not self:
            expected = 1 / (1 + 10 ** min((opponent.rating - self.rating) / 400, 100))
            self.rating += weight * (result - expected)
            opponent.rating -= weight * (result - expected)


class SelfPlay:
    """One behaviour's pool of snapshots, oldest first, and the rating of its live policy."""

    def __init__(
        self, settings: SelfPlaySettings, learner: Actor, random: np.random.Generator
    ) -> None:
        assert isinstance(learner.policy, Policy)
        self.settings, self.learner, self.random = settings, learner, random
        self.policy = learner.policy
        self.latest = Snapshot(self.policy.state_dict(), settings.initial_elo)  # live weights
        self.rating_is_void = False  # it does not measure skill, so nothing may go by it
        self.pool: list[Snapshot] = []
        self.teams: set[int] = set()  # that this behaviour has been seen in
        self.saved_at = 0  # in the learner's steps

    def start_from_rating(self, rating: float) -> None:
        self.latest.rating = rating

    def void_rating(self) -> None:
        self.rating_is_void = True

    def trust_rating(self) -> None:
        self.rating_is_void = False

    def _take_snapshot(self) -> None:
        weights = {name: each.to("cpu", copy=True) for name, each in self.latest.weights.items()}
        self.pool.append(Snapshot(weights, self.latest.rating))
        self.saved_at = self.learner.steps

    def state_dict(self) -> dict[str, Any]:
        return {
            "rating": self.latest.rating,
            "rating_is_void": self.rating_is_void,
            "pool": [(dict(each.weights), each.rating) for each in self.pool],
            "saved_at": self.saved_at,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.latest.rating, self.saved_at = state["rating"], state["saved_at"]
        self.rating_is_void = state.get("rating_is_void", False)
        self.pool = [Snapshot(*each) for each in state["pool"]]


def as_opponent(learner: Actor, report: Callable[[Episodes], None]) -> Actor:
    """Make an actor with a copy of the learner's policy. It stores no experience."""
    assert isinstance(learner.policy, Policy)
    random = learner.random if learner.policy.stochastic else None
    return Actor(copy.deepcopy(learner.policy), random, report, None, learner.max_episode_steps)
