"""What one behaviour achieved in an evaluation, and how that is given to the user."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean, pstdev
from typing import Any

from attrs import Factory, frozen

from rltrain.maths.estimates import Subtotal, estimate, mean_of_means
from rltrain.maths.significance import Score
from rltrain.training.evaluation.statistics import REWARD, find_measure

WINS = "wins"  # as a measure: the share of the games against an opponent that were won
RESULT_NAMES = {1: WINS, 0: "draws", -1: "losses"}


@frozen
class Performance:
    """One behaviour's results over some episodes."""

    returns: Sequence[float]
    reward: Score
    statistics: Mapping[str, Score]
    games: Counter[int] = Factory(Counter)  # won (1), drawn (0) and lost (-1) against an opponent
    seats: Mapping[int, "Performance"] = Factory(dict)  # by the team that it played in

    @classmethod
    def joined(cls, parts: Sequence["Performance"]) -> "Performance":
        tags = sorted({tag for part in parts for tag in part.statistics})
        teams = sorted({team for part in parts for team in part.seats})
        return cls(
            [each for part in parts for each in part.returns],
            mean_of_means([part.reward for part in parts]),
            {
                tag: mean_of_means([x.statistics[tag] for x in parts if tag in x.statistics])
                for tag in tags
            },
            sum((part.games for part in parts), Counter()),
            {n: cls.joined([x.seats[n] for x in parts if n in x.seats]) for n in teams},
        )

    def score(self, measure: str) -> Score | None:
        """None if the game sent no such statistic."""
        if measure == REWARD:
            return self.reward
        if measure == WINS and self.games:
            outcomes = enumerate(self.games.elements())
            return estimate([Subtotal(outcome == 1, 1, number) for number, outcome in outcomes])
        tag = find_measure(measure, self.statistics)
        return self.statistics[tag] if tag else None

    def to_plain(self) -> dict[str, Any]:
        plain: dict[str, Any] = {
            "episodes": len(self.returns),
            "mean_reward": fmean(self.returns),
            "std_reward": pstdev(self.returns),
        }
        if success := self.score("success"):
            plain["success_rate"] = success.mean
        plain["statistics"] = {tag: score.mean for tag, score in self.statistics.items()}
        if self.games:
            plain |= {name: self.games[result] for result, name in RESULT_NAMES.items()}
        if self.seats:
            plain["seats"] = [{"team": n} | each.to_plain() for n, each in self.seats.items()]
        return plain
