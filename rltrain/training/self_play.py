"""One behaviour's side of self-play: its past selves, their ratings, and who plays as opponent."""

import copy
from collections import deque
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from attrs import define
from torch import Tensor

from rltrain.config.behavior import SelfPlaySettings
from rltrain.networks.policy import Policy
from rltrain.specs import Array, Endings
from rltrain.training.actor import Actor


@define(eq=False)
class Player:
    weights: Mapping[str, Tensor]  # the normaliser's too
    rating: float


class Rules(Protocol):
    """What is decided across behaviours."""

    def learns(self, team: int) -> bool: ...

    def opponents(self) -> list[Player]: ...


class SelfPlay:
    def __init__(
        self, settings: SelfPlaySettings, learner: Actor, random: np.random.Generator, rules: Rules
    ) -> None:
        assert isinstance(learner.policy, Policy)
        self.settings, self.learner, self.policy, self.rules = (
            settings,
            learner,
            learner.policy,
            rules,
        )
        self.random = random
        self.latest = Player(self.policy.state_dict(), settings.initial_elo)  # live weights
        self.pool: deque[Player] = deque(maxlen=settings.window)
        self.teams: set[int] = set()  # that this behaviour has been seen in
        self.playing: dict[int, Player] = {}  # for the teams that do not learn now
        self.saved_at = self.led_from = 0  # in the learner's steps
        self._swapped_at = 0  # in the opponents' steps
        self._actors: dict[int, Actor] = {}
        self._copies: dict[int, Policy] = {}

    @property
    def actors(self) -> list[Actor]:
        return list(self._actors.values())

    def opponent(self, team: int) -> Actor | None:
        """Who acts for this team, unless it is the one that learns."""
        self.teams.add(team)
        if not self.pool:  # by now the weights are those that the run starts from
            self._take_snapshot()
        if self.rules.learns(team):
            return None
        if team not in self._actors:
            random = self.learner.random if self.policy.stochastic else None
            policy = self._copies[team] = copy.deepcopy(self.policy)
            self._actors[team] = Actor(policy, random, lambda _: None, None, self.learner.longest)
        if team not in self.playing:
            latest = self.random.random() < self.settings.play_against_latest_model_ratio
            player = self.latest if latest else self.pool[self.random.integers(len(self.pool))]
            self._copies[team].load_state_dict(player.weights)
            self.playing[team] = player
        return self._actors[team]

    def advance(self) -> None:
        """Take a snapshot, and have the opponents drawn anew, when either is due."""
        if self.learner.steps - self.saved_at > self.settings.save_steps:
            self._take_snapshot()
        if self.opponent_steps - self._swapped_at > self.settings.swap_steps:
            self.swap()

    def swap(self) -> None:
        self.playing.clear()
        self._swapped_at = self.opponent_steps

    def rate(self, endings: Endings, still_playing: Array) -> None:
        """Elo with K = 1, for each learning agent whose game, and group's game, is truly over."""
        over = ~endings.interrupted & (
            (endings.group == 0) | ~np.isin(endings.group, still_playing)
        )
        results = (np.sign(endings.reward + endings.group_reward)[over] + 1) / 2
        if opponents := self.rules.opponents():
            for result in results.tolist():
                lead = sum(each.rating for each in opponents) / len(opponents) - self.latest.rating
                change = result - 1 / (1 + 10 ** min(lead / 400, 100))
                self.latest.rating += change
                for each in opponents:
                    each.rating -= change

    @property
    def opponent_steps(self) -> int:
        return sum(actor.steps for actor in self._actors.values())

    def _take_snapshot(self) -> None:
        weights = {
            name: tensor.to("cpu", copy=True) for name, tensor in self.latest.weights.items()
        }
        self.pool.append(Player(weights, self.latest.rating))
        self.saved_at = self.learner.steps

    def state(self) -> dict[str, Any]:
        return {
            "rating": self.latest.rating,
            "pool": [(dict(each.weights), each.rating) for each in self.pool],
            "saved_at": self.saved_at,
            "led_from": self.led_from,
        }

    def load(self, state: Mapping[str, Any]) -> None:
        self.latest.rating = state["rating"]
        self.pool.extend(Player(*each) for each in state["pool"])
        self.saved_at, self.led_from = state["saved_at"], state["led_from"]
