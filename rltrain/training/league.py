"""Self-play across a whole run: one team learns at a time, and the teams take turns."""

import logging

from rltrain.outputs.archive import Manifest
from rltrain.training.self_play import Player, SelfPlay
from rltrain.training.trainer import Trainer

logger = logging.getLogger(__name__)


class League:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest  # which holds the learning team, and so commits it with the rest
        self._sides: dict[Trainer, SelfPlay] = {}

    def enrol(self, trainer: Trainer) -> None:
        if settings := trainer.settings.self_play:
            self._sides[trainer] = trainer.self_play = SelfPlay(
                settings, trainer.actor, trainer.random, self
            )

    def learns(self, team: int) -> bool:
        if self._manifest.learning_team is None:
            self._manifest.learning_team = team
        return team == self._manifest.learning_team

    def opponents(self) -> list[Player]:
        return [player for side in self._sides.values() for player in side.playing.values()]

    def advance(self) -> bool:
        """Say whether another team now learns, for which the environment has to be reset."""
        for side in self._sides.values():
            side.advance()
        team = self._manifest.learning_team
        if team is None or not self._turn_is_over(team):
            return False
        teams = {
            each for trainer, side in self._sides.items() if trainer.learning for each in side.teams
        }
        following = min(teams, key=lambda each: (each <= team, each), default=team)
        for side in self._sides.values():
            side.led_from = side.learner.steps
        if following == team:
            return False
        logger.info("Team %d learns now.", following)
        self._manifest.learning_team = following
        for trainer, side in self._sides.items():
            trainer.abandon(None)
            side.swap()
        return True

    def _turn_is_over(self, team: int) -> bool:
        leading = {trainer: side for trainer, side in self._sides.items() if team in side.teams}
        if not leading:  # as when a run is resumed in a scene that has lost that team
            return any(
                side.opponent_steps > side.settings.team_change for side in self._sides.values()
            )
        return all(not trainer.learning for trainer in leading) or any(
            side.learner.steps - side.led_from > side.settings.team_change
            for side in leading.values()
        )
