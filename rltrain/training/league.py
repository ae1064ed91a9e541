"""Self-play across a whole run: one team learns at a time, and the teams take turns."""

import logging

from rltrain.outputs.manifest import Manifest
from rltrain.training.self_play import Player, SelfPlay
from rltrain.training.trainer import Trainer

logger = logging.getLogger(__name__)

PATIENCE = 10_000  # reports of other teams in a row, after which the learning team counts as gone


class League:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest  # which holds the learning team, and so commits it with the rest
        self._sides: dict[Trainer, SelfPlay] = {}
        self._silence = 0  # of the learning team, in reports of the others
        self._warned = False

    @property
    def _learning(self) -> list[SelfPlay]:
        return [side for trainer, side in self._sides.items() if trainer.learning]

    def enrol(self, trainer: Trainer) -> None:
        if settings := trainer.settings.self_play:
            side = SelfPlay(settings, trainer.actor, trainer.random, self)
            self._sides[trainer] = trainer.self_play = side

    def hear(self, team: int) -> bool:
        if not self._learning:
            return True  # as in inference, where every team is to show the finished policy
        if self._manifest.learning_team is None:
            self._manifest.learning_team = team
        learns = team == self._manifest.learning_team
        self._silence = 0 if learns else self._silence + 1
        return learns

    def rivals(self) -> list[Player]:
        return [
            opponent.player
            for side in self._sides.values()
            for team, opponent in side.opponents.items()
            if team != self._manifest.learning_team
        ]

    def advance(self) -> bool:
        """Say whether another team now learns, for which the environment has to be reset."""
        for trainer, side in self._sides.items():
            side.advance(trainer.learning)
        team = self._manifest.learning_team
        if team is None or not self._learning or not self._turn_is_over(team):
            return False
        self._silence = 0
        for side in self._sides.values():
            side.led_from = side.learner.steps
        following = self._team_after(team)
        if following == team:
            self._warn_if_alone(team)
            return False
        logger.info("Team %d learns now.", following)
        self._manifest.learning_team = following
        for trainer, side in self._sides.items():
            trainer.abandon(None)
            side.swap()
        return True

    def _turn_is_over(self, team: int) -> bool:
        members = {trainer: side for trainer, side in self._sides.items() if team in side.teams}
        finished = bool(members) and not any(trainer.learning for trainer in members)
        due = any(
            side.learner.steps - side.led_from > side.settings.team_change
            for side in members.values()
        )
        return finished or due or self._silence > PATIENCE

    def _team_after(self, team: int) -> int:
        """The next by number, round and round, of the teams that have something left to learn."""
        teams = sorted({each for side in self._learning for each in side.teams}) or [team]
        return next((each for each in teams if each > team), teams[0])

    def _warn_if_alone(self, team: int) -> None:
        if not self._warned and all(side.teams <= {team} for side in self._sides.values()):
            self._warned = True
            logger.warning(
                "Self-play has met only team %d, so it has no opponents and its rating stands "
                "still. Put the opponents on another team: in Unity, that is their Team Id.",
                team,
            )
