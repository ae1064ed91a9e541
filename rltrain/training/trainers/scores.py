"""How a behaviour is doing, in training episodes and in evaluations."""

from collections import deque
from collections.abc import Mapping
from statistics import fmean
from typing import Any

import attrs
import numpy as np

from rltrain.algorithms.base import Algorithm
from rltrain.experience.episodes import Episodes
from rltrain.outputs.statistics import Statistics
from rltrain.specs import SUCCESS, Statistic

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


class ScoreTracker:
    """Keeps a behaviour's recent returns, and adds each episode to its statistics."""

    def __init__(self, algorithm: Algorithm, statistics: Statistics) -> None:
        self._algorithm, self._statistics = algorithm, statistics
        self.episodes = 0
        self._lessons: dict[str, int] | None = None  # in which the returns' episodes began
        self.returns: deque[float] = deque(maxlen=RECENT)
        self.successes: deque[float] = deque(maxlen=RECENT)  # if the environment tells of them
        self.new_returns: list[float] = []  # until the curriculum takes them
        self.evaluations = EvaluationRecord()
        self._has_group_rewards = algorithm.learns_in_groups

    @property
    def mean_reward(self) -> float | None:
        return fmean(self.returns) if self.returns else None

    def take_new_returns(self) -> list[float]:
        """The returns, with group rewards, of the episodes that ended since the last call."""
        returns, self.new_returns = self.new_returns, []
        return returns

    def count(self, episodes: Episodes) -> None:
        """Count these episodes without scoring them."""
        self.episodes += len(episodes.reward)

    def enter_lessons(self, lessons: Mapping[str, int]) -> None:
        """Forget the returns of other lessons, so that they are not judged as those of these."""
        if self._lessons not in (None, lessons):
            self.returns.clear()
            self.successes.clear()
            self.new_returns.clear()
        self._lessons = dict(lessons)

    def add(self, episodes: Episodes) -> None:
        """The curves show every episode. The returns hold only those of the present lessons."""
        own, total = episodes.reward.tolist(), episodes.reward + episodes.group_reward
        self.count(episodes)
        current = ~episodes.outdated
        self.returns += total[current].tolist()
        self.new_returns += total[current].tolist()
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
        if statistic.tag == SUCCESS:
            self.successes.append(statistic.value)

    def state_dict(self) -> dict[str, Any]:
        return {
            "episodes": self.episodes,
            "returns": list(self.returns),
            "successes": list(self.successes),
            "lessons_of_returns": self._lessons,
            "standing": attrs.asdict(self.evaluations),  # stored files have it under this key
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.episodes, self.evaluations = state["episodes"], EvaluationRecord(**state["standing"])
        self.returns += state["returns"]
        self.successes += state["successes"]
        self._lessons = state.get("lessons_of_returns")
        self._has_group_rewards |= state.get("has_group_rewards", False)
