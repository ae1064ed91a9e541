"""ML-Agents' self-play across a whole run: one team learns at a time, and the teams take turns."""

import logging
from collections import Counter
from typing import NamedTuple

import numpy as np

from rltrain.experience.episodes import Episodes
from rltrain.training.self_play.alternating import AlternatingPlay
from rltrain.training.self_play.base import Snapshot
from rltrain.training.trainers.base import Trainer

logger = logging.getLogger(__name__)

LONGEST_ABSENCE = 10_000  # messages of other teams in a row, until the learning team counts as gone
GAMES_PER_CHECK = 40  # of the learning team, and of its opponents
FEWEST_DECIDED = 5  # of those games. A lone win may have its loss among the next games.


class Verdict(NamedTuple):
    """Whether the signs of the last rewards tell a winner from a loser."""

    fault: str | None  # None if they do


class ResultCheck:
    """Judges the last rewards, in one stretch of games after another."""

    def __init__(self) -> None:
        self._has_seen_both_signs = False
        self._previous: Verdict | None = None
        self._start_counting()

    def add(self, episodes: Episodes, of_learner: bool, teams: int) -> Verdict | None:
        """Count these games, and give a verdict if two stretches in a row agree on it.

        One stretch can mislead, since it may end between the two sides' reports of a game.
        """
        endings, ended = episodes.endings, ~episodes.endings.interrupted
        signs = np.sign(endings.reward + endings.group_reward)[ended]
        (self._learner if of_learner else self._opponents).update(signs.tolist())
        if len(self._returns) < 2:
            returns = (episodes.reward + episodes.group_reward)[ended]
            self._returns.update(returns.round(6).tolist())
        # With more teams, or with members that die early, losses may rightly outnumber wins.
        self._should_balance &= teams == 2 and not np.count_nonzero(endings.group)
        if min(self._learner.total(), self._opponents.total()) < GAMES_PER_CHECK:
            return None
        previous, verdict = self._previous, self._judge()
        self._previous = verdict
        self._start_counting()
        return verdict if verdict == previous else None

    def _judge(self) -> Verdict | None:
        """None if too few games were decided to tell."""
        sides = self._learner, self._opponents
        wins, losses = (sum(side[sign] for side in sides) for sign in (1, -1))
        self._has_seen_both_signs |= bool(wins and losses)
        if wins >= FEWEST_DECIDED and not losses:
            return Verdict("no side's was negative")
        if losses >= FEWEST_DECIDED and not wins:
            return Verdict("no side's was positive")
        if not (wins or losses or self._has_seen_both_signs) and len(self._returns) > 1:
            return Verdict("it was always 0 although the returns differed")
        excess = sum((side[1] - side[-1]) / side.total() for side in sides)  # 0 if zero-sum
        if self._should_balance and abs(excess) > 0.5:
            return Verdict(
                f"it was often {'positive' if excess > 0 else 'negative'} for both sides"
            )
        return Verdict(None) if wins and losses else None

    def _start_counting(self) -> None:
        self._learner, self._opponents = Counter[float](), Counter[float]()  # games, by sign
        self._returns: set[float] = set()
        self._should_balance = True


class League:
    """Decides which team learns, for the behaviours whose `self_play` has them take turns."""

    def __init__(self, learning_team: int | None = None) -> None:
        self.learning_team = learning_team  # None until the first team reports
        self._self_plays: dict[Trainer, AlternatingPlay] = {}
        self._absence = 0  # of the learning team, in reports of the others
        self._games = 0  # that the learning team has played in this launch
        self._told: set[str] = set()  # the causes of a void rating
        self._results = ResultCheck()

    @property
    def _learning(self) -> list[AlternatingPlay]:
        return [side for trainer, side in self._self_plays.items() if trainer.learning]

    @property
    def _teams(self) -> set[int]:
        return {team for side in self._self_plays.values() for team in side.teams}

    def add(self, trainer: Trainer) -> None:
        if trainer.settings.self_play and not trainer.settings.self_play.simultaneous:
            self._self_plays[trainer] = trainer.join_league(self)

    def note_team(self, team: int) -> bool:
        """Note that a team has reported, and return whether it plays by the policy in training."""
        if not self._learning:
            return True  # as in inference, where every team is to show the finished policy
        if self.learning_team is None:
            self.learning_team = team
        learns = team == self.learning_team
        self._absence = 0 if learns else self._absence + 1
        return learns

    def rivals(self) -> list[Snapshot]:
        """The snapshots that the learning team is playing against."""
        return [
            opponent.snapshot
            for side in self._self_plays.values()
            for team, opponent in side.opponents.items()
            if team != self.learning_team
        ]

    def note_results(self, episodes: Episodes, *, of_learner: bool) -> None:
        """Count these games, and make the ratings void or valid as the results show them to be."""
        self._games += len(episodes.reward) if of_learner else 0
        if self._games >= GAMES_PER_CHECK:
            self._void_if_alone()
        verdict = self._results.add(episodes, of_learner, len(self._teams))
        if verdict and verdict.fault:
            self._void_ratings(
                "Self-play's rating (ELO) does not measure skill here. It takes the sign of an "
                f"episode's last reward as the result, and in the latest games {verdict.fault}. "
                "Make the last reward positive for the winner, negative for the loser and 0 in a "
                "draw."
            )
        elif verdict:
            self._trust_ratings()

    def advance(self) -> bool:
        """Take snapshots, swap opponents and change the learning team, as each is due.

        Return whether another team now learns, for which the environment has to be reset.
        """
        for trainer, side in self._self_plays.items():
            side.advance(trainer.learning)
        team = self.learning_team
        if team is None or not self._learning or not self._turn_is_over(team):
            return False
        self._absence = 0
        for side in self._self_plays.values():
            side.begin_turn()
        following = self._team_after(team)
        if following == team:
            self._void_if_alone()
            return False
        logger.info("Team %d learns now.", following)
        self.learning_team = following
        for trainer, side in self._self_plays.items():
            trainer.abandon(None)
            side.swap()
        return True

    def _turn_is_over(self, team: int) -> bool:
        members = {
            trainer: side for trainer, side in self._self_plays.items() if team in side.teams
        }
        finished = bool(members) and not any(trainer.learning for trainer in members)
        due = any(side.has_had_its_turn for side in members.values())
        return finished or due or self._absence > LONGEST_ABSENCE

    def _team_after(self, team: int) -> int:
        """The next team by number that is still learning. After the last comes the first."""
        teams = sorted({each for side in self._learning for each in side.teams}) or [team]
        return next((each for each in teams if each > team), teams[0])

    def _void_if_alone(self) -> None:
        if len(teams := self._teams) == 1:
            self._void_ratings(
                f"Self-play has met only team {teams.pop()}, so it has no opponents. Put them on "
                "another team: in Unity, that is their Team Id."
            )

    def _void_ratings(self, cause: str) -> None:
        for side in self._self_plays.values():
            side.void_rating()
        if cause not in self._told:
            self._told.add(cause)
            logger.warning("%s Until then no game is rated, and nothing goes by the rating.", cause)

    def _trust_ratings(self) -> None:
        if any(side.rating_is_void for side in self._self_plays.values()):
            logger.info("The games have winners and losers, so self-play rates them again.")
            self._told.clear()
        for side in self._self_plays.values():
            side.trust_rating()
