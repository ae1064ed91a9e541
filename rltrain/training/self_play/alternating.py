"""ML-Agents' self-play for one behaviour: its team learns in turn, against its snapshots."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from attrs import define

from rltrain.config.self_play import SelfPlaySettings
from rltrain.experience.episodes import Episodes
from rltrain.networks.policy import Policy
from rltrain.training.actor import Actor
from rltrain.training.self_play.base import SelfPlay, Snapshot, as_opponent


@define
class FrozenTeam:
    """The actor of a team that is not learning, with a frozen copy of a snapshot's weights."""

    policy: Policy
    actor: Actor
    snapshot: Snapshot


class LeagueRules(Protocol):
    """What a behaviour's self-play needs from the `League`, which spans all behaviours."""

    def note_team(self, team: int) -> bool:
        """Note that a team has reported, and say whether it plays by the policy in training."""

    def rivals(self) -> list[Snapshot]:
        """The snapshots that the learning team is playing against."""

    def note_results(self, episodes: Episodes, *, of_learner: bool) -> None:
        """Note how episodes of the learning team, or of an opponent, have ended."""


class AlternatingPlay(SelfPlay):
    """Keeps one behaviour's pool of snapshots and its rating, and draws opponents from the pool."""

    def __init__(
        self,
        settings: SelfPlaySettings,
        learner: Actor,
        random: np.random.Generator,
        rules: LeagueRules,
    ) -> None:
        super().__init__(settings, learner, random)
        self.rules = rules
        self.opponents: dict[int, FrozenTeam] = {}  # by team
        self._turn_began_at = 0  # in the learner's steps
        self._swapped_at = 0  # in the opponents' steps

    @property
    def actors(self) -> list[Actor]:
        return [opponent.actor for opponent in self.opponents.values()]

    @property
    def opponent_steps(self) -> int:
        return sum(actor.steps for actor in self.actors)

    def opponent(self, team: int) -> Actor | None:
        """The actor that plays for this team, or None if the learner does."""
        self.teams.add(team)
        if not self.pool:  # by now the weights are those that the run starts from
            self._take_snapshot()
        if self.rules.note_team(team):
            return None
        if team not in self.opponents:
            actor = as_opponent(self.learner, self._note_opponents_results)
            assert isinstance(actor.policy, Policy)
            self.opponents[team] = FrozenTeam(actor.policy, actor, self._draw_into(actor.policy))
        return self.opponents[team].actor

    def advance(self, learning: bool) -> None:
        """Take a snapshot, and draw the opponents anew, when either is due."""
        if learning and self.learner.steps - self.saved_at > self.settings.save_steps:
            self._take_snapshot()
        if self.opponent_steps - self._swapped_at > self.settings.swap_steps:
            self.swap()

    @property
    def has_had_its_turn(self) -> bool:
        return self.learner.steps - self._turn_began_at > self.settings.team_change

    def begin_turn(self) -> None:
        self._turn_began_at = self.learner.steps

    def swap(self) -> None:
        for opponent in self.opponents.values():
            opponent.snapshot = self._draw_into(opponent.policy)
        self._swapped_at = self.opponent_steps

    def rate(self, episodes: Episodes, rivals: Sequence[Snapshot] = ()) -> None:
        """Count a game for each learning agent that truly ended, with none of its group left.

        A game that began in an earlier lesson is left out, since the rating can end a lesson.
        A worker's games arrive late, and so come with the `rivals` that it was given.
        """
        self.rules.note_results(episodes, of_learner=True)
        if self.rating_is_void:  # it stands still, to be of use again if the game is mended
            return
        endings = episodes.endings
        alone = (endings.group == 0) | ~np.isin(endings.group, episodes.groups_left)
        results = (np.sign(endings.reward + endings.group_reward) + 1) / 2
        rivals = rivals or self.rules.rivals()
        for result in results[alone & ~endings.interrupted & ~episodes.outdated].tolist():
            for rival in rivals:
                self.latest.score(result, rival, weight=1 / len(rivals))

    def _note_opponents_results(self, episodes: Episodes) -> None:
        self.rules.note_results(episodes, of_learner=False)

    def _draw_into(self, policy: Policy) -> Snapshot:
        latest = self.random.random() < self.settings.play_against_latest_model_ratio
        snapshot = self.latest if latest else self.pool[self.random.integers(len(self.pool))]
        policy.load_state_dict(snapshot.weights)
        return snapshot

    def _take_snapshot(self) -> None:
        super()._take_snapshot()
        del self.pool[: -self.settings.window]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"led_from": self._turn_began_at}  # the stored files' key

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        del self.pool[: -self.settings.window]
        self._turn_began_at = state.get("led_from", self.saved_at)
