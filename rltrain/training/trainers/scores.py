"""How a behaviour is doing, in training episodes and in evaluations."""

from collections import deque
from collections.abc import Mapping
from statistics import fmean
from typing import Any, NamedTuple

import attrs
import numpy as np

from rltrain.algorithms.base import Algorithm
from rltrain.environments.episode_log import EpisodeLog
from rltrain.experience.episodes import Episodes
from rltrain.maths.significance import Score
from rltrain.outputs.statistics import Statistics
from rltrain.specs import Statistic
from rltrain.training.trainers.curve import LearningCurve
from rltrain.training.trainers.game_statistics import GameStatistics

RECENT = 100  # episodes, over which the mean reward is taken
OWN_RETURN, GROUP_RETURN = "Environment/Cumulative Reward", "Environment/Group Cumulative Reward"


@attrs.frozen
class EvaluationRecord:
    """How a behaviour has done in evaluations, since its lessons last changed."""

    lessons: dict[str, int] = attrs.Factory(dict)
    best: float | None = None
    since_best: int = 0  # evaluations
    count: int = 0  # of the evaluations whose variance is known
    mean_variance: float = 0.0  # of one episode's result, over those evaluations
    best_variance: float = 0.0
    best_episodes: int = 0  # 0 if the best score is a rating, or its variance is not known
    best_is_better: bool = False  # than the latest that was evaluated, by more than chance


class Ended(NamedTuple):
    """A training episode that has yet to be given its share of the game's statistics."""

    total: float  # its return, with group rewards
    serial: int
    outdated: bool


class ScoreTracker:
    """Keeps a behaviour's recent results, and adds each episode to its statistics."""

    def __init__(self, algorithm: Algorithm, statistics: Statistics) -> None:
        self._algorithm, self._statistics = algorithm, statistics
        self.episodes = 0
        self._lessons: dict[str, int] | None = None  # in which the returns' episodes began
        self.returns: deque[float] = deque(maxlen=RECENT)
        self.log = EpisodeLog()  # for advice
        self.game = GameStatistics()
        self._measured: dict[str, deque[float]] = {}  # by each watched statistic
        self._ended: list[Ended] = []
        self.curve: LearningCurve | None = None
        self.final_score: Score | None = None  # of the model to ship, if evaluated as it finished
        self.evaluations = EvaluationRecord()
        self._has_group_rewards = algorithm.learns_in_groups

    @property
    def mean_reward(self) -> float | None:
        return fmean(self.returns) if self.returns else None

    def recent(self, measure: str) -> list[float]:
        """The results of the latest episodes, by `reward` or a watched statistic."""
        return list(self.returns if measure == "reward" else self._measured.get(measure, ()))

    def knows(self, measure: str) -> bool:
        """Whether the game has sent this watched statistic, in this launch or an earlier one."""
        return self.game.has_sent(measure) or measure in self._measured

    def take_results(self, rating: float | None = None) -> dict[str, list[float]]:
        """By measure, the results of the present lessons' episodes that ended since the last call.

        It is empty if none ended. Each counts as having the present `rating`.
        """
        if not self._ended:
            return {}
        ended, self._ended = self._ended, []
        current = [n for n, each in enumerate(ended) if not each.outdated]
        sent = self.game.end_episodes(len(ended))
        columns = dict(sent)
        columns["reward"], columns["elo"] = [each.total for each in ended], [rating] * len(ended)
        columns = {name: [column[n] for n in current] for name, column in columns.items()}
        if self.curve and self.curve.measure in columns:
            self.curve.add(columns[self.curve.measure], [ended[n].serial for n in current])
        results = {name: [x for x in column if x is not None] for name, column in columns.items()}
        for name in sent:
            self._measured.setdefault(name, deque(maxlen=RECENT)).extend(results[name])
        return results

    def count(self, episodes: Episodes) -> None:
        """Count these episodes without scoring them."""
        self.episodes += len(episodes.reward)

    def enter_lessons(self, lessons: Mapping[str, int]) -> None:
        """Forget the results of other lessons, so that they are not judged as those of these."""
        if self._lessons not in (None, lessons):
            self.returns.clear()
            self._measured = {name: deque(maxlen=RECENT) for name in self._measured}
            self.game.episodes = 0
            self.log = EpisodeLog()
            self._ended = [each._replace(outdated=True) for each in self._ended]
            self.curve = None
        self._lessons = dict(lessons)

    def add(self, episodes: Episodes) -> None:
        """The curves show every episode. The returns hold only those of the present lessons."""
        own, total = episodes.reward.tolist(), episodes.reward + episodes.group_reward
        self.count(episodes)
        self.log.add(episodes.endings, episodes.length, total)
        self.returns += total[~episodes.outdated].tolist()
        self._ended += map(
            Ended, total.tolist(), episodes.serial.tolist(), episodes.outdated.tolist()
        )
        add = self._statistics.add
        add(OWN_RETURN, own, "histogram")
        self._has_group_rewards |= bool(np.count_nonzero(episodes.group_reward))
        if self._has_group_rewards:
            # The summary's episodes before the first group reward had none.
            shown = self._statistics.histograms
            unpaid = len(shown[OWN_RETURN]) - len(own) - len(shown.get(GROUP_RETURN, ()))
            add(GROUP_RETURN, [0.0] * unpaid + episodes.group_reward.tolist(), "histogram")
        add("Environment/Episode Length", (episodes.length - 1).tolist())  # as ML-Agents counts
        if extrinsic := self._algorithm.settings.reward_signals.get("extrinsic"):
            add("Policy/Extrinsic Reward", (extrinsic.strength * total).tolist())

    def add_statistic(self, statistic: Statistic) -> None:
        self._statistics.add(statistic.tag, (statistic.value,), statistic.aggregation)
        self.log.add_statistic(statistic)
        self.game.add(statistic)

    def state_dict(self) -> dict[str, Any]:
        return {
            "episodes": self.episodes,
            "returns": list(self.returns),
            "measured": {name: list(results) for name, results in self._measured.items()},
            "curve": self.curve and self.curve.state_dict(),
            "lessons_of_returns": self._lessons,
            "standing": attrs.asdict(self.evaluations),  # stored files have it under this key
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.episodes, self.evaluations = state["episodes"], EvaluationRecord(**state["standing"])
        self.returns += state["returns"]
        measured = state["measured"]
        if state.get("successes"):  # where version 1 has them
            measured = {"success": state["successes"]} | measured
        self._measured = {name: deque(results, RECENT) for name, results in measured.items()}
        self.curve = state["curve"] and LearningCurve.from_state_dict(state["curve"])
        self._lessons = state.get("lessons_of_returns")
        self._has_group_rewards |= state.get("has_group_rewards", False)
