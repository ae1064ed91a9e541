"""The rounds of a run whose teams all learn at once: when each begins, and what it has shown."""

import logging
from collections.abc import Mapping
from itertools import cycle

import numpy as np
from attrs import define

from rltrain.training.self_play.seating import NO_ROUND, Round, RoundResults, SeatingReport
from rltrain.training.self_play.simultaneous import Player, SimultaneousPlay
from rltrain.training.trainers.base import Trainer

logger = logging.getLogger(__name__)

LONGEST_SILENCE = 50  # times `swap_steps`, that a round waits for its opponents' next step
GAMES_ALONE = 40  # that a lone team finishes before it is taken to have no rivals
LONGEST_GAME = 50  # times `swap_steps`, that opponents play in each game while none of them ends
KEPT_ROUNDS = 16  # whose results a worker may still send


@define
class Progress:
    """How far the present round has come, in all processes together."""

    team_steps: int = 0
    opponent_steps: int = 0
    open_games: int = 0
    silence: int = 0  # steps since the opponents' last
    overtime: int = 0  # the opponents' steps since one of their games began or ended


class Matchmaker:
    """Gives the teams' seats to opponents in turn, for the set share of their games."""

    def __init__(self) -> None:
        self.round, self._progress = NO_ROUND, Progress()
        self._trainers: dict[str, Trainer] = {}  # by the environment's name for each behaviour
        self._plays: dict[str, SimultaneousPlay] = {}
        self._teams: set[int] = set()
        self._ended_games = self._earlier_rounds = 0  # in this launch, and before it
        self._opponents: dict[int, Mapping[str, Player]] = {}  # by round, then behaviour

    def add(self, behavior: str, trainer: Trainer, play: SimultaneousPlay) -> None:
        self._trainers[behavior], self._plays[behavior] = trainer, play

    def add_report(self, report: SeatingReport) -> None:
        """Take in what was played, and close the round or begin the next if that is due."""
        for behavior, team in report.teams:
            self._plays[behavior].teams.add(team)
            self._teams.add(team)
        self._ended_games += report.ended_games
        for results in report.results:
            self._credit(results)
        if report.number == self.round.number:
            progress = self._progress
            progress.team_steps += report.team_steps
            progress.opponent_steps += report.opponent_steps
            progress.open_games += report.opened_games
            progress.overtime += report.opponent_steps
            if report.opened_games or self.round.is_open:
                progress.overtime = 0
            progress.silence = 0 if report.opponent_steps else progress.silence + report.steps
        if not any(trainer.learning for trainer in self._trainers.values()):
            return
        if len(self._teams) < 2:
            self._void_if_alone()
        elif self._round_is_over():
            self._begin_round()

    def _round_is_over(self) -> bool:
        """Close the round after `swap_steps`. It ends once live policies have had their share."""
        if not self.round.opponents:
            return True
        settings, progress = self._plays[next(iter(self.round.opponents))].settings, self._progress
        if self.round.is_open and progress.opponent_steps >= settings.swap_steps:
            self.round = self.round._replace(is_open=False)
        if progress.overtime > LONGEST_GAME * settings.swap_steps * progress.open_games > 0:
            return True  # or a behaviour whose games never end would not get its seats back
        is_played = not (self.round.is_open or progress.open_games)
        is_stalled = progress.silence > LONGEST_SILENCE * settings.swap_steps
        share = 1 - settings.play_against_latest_model_ratio
        return (is_played or is_stalled) and progress.opponent_steps <= share * progress.team_steps

    def _begin_round(self) -> None:
        plays = {name: x for name, x in self._plays.items() if x.settings.meets_opponents}
        if not (teams := sorted({team for play in plays.values() for team in play.teams})):
            return
        if not self.round.number:  # so that a resumed run does not always begin with one team
            self._earlier_rounds = sum(play.rounds for play in plays.values())
        team = teams[(self._earlier_rounds + self.round.number) % len(teams)]

        drawn = {name: play.draw() for name, play in plays.items() if team in play.teams}
        number = self.round.number + 1
        self._opponents[number] = {name: player for name, (player, _) in drawn.items()}
        self._opponents.pop(number - KEPT_ROUNDS, None)
        opponents = {
            name: snapshot.weights if snapshot else str(player)
            for name, (player, snapshot) in drawn.items()
        }
        self.round, self._progress = Round(number, team, opponents, is_open=True), Progress()
        for play in plays.values():
            play.trust_rating()

    def _credit(self, results: RoundResults) -> None:
        """An opponent that faced its own behaviour has won if its return was the higher.

        One that faced another behaviour has won if it did better than the live policy did in the
        same seats. Returns alone would measure how unequal the two roles are.
        """
        for behavior, opponent in self._opponents.get(results.number, {}).items():
            play = self._plays[behavior]
            pars = [0.0] if len(play.teams) > 1 else results.of_live_policies
            leads = [par - their for par, their in zip(cycle(pars), results.of_opponents)]
            if leads and self._trainers[behavior].learning:
                play.add_results(opponent, np.sign(leads).astype(int).tolist())

    def _void_if_alone(self) -> None:
        for behavior, play in self._plays.items():
            trainer = self._trainers[behavior]
            if play.teams and self._ended_games > GAMES_ALONE and not play.rating_is_void:
                play.void_rating()
                logger.warning(
                    "Self-play has met only team %d, so %s has no opponents and no rating. Put "
                    "them on another team (in Unity, that is their Team Id), and give their "
                    "behaviour `self_play` too.",
                    *(min(play.teams), trainer.name),
                )
