"""Hindsight experience replay, with the "future" strategy (Andrychowicz et al. 2017)."""

from operator import itemgetter
from typing import NamedTuple, Protocol

import numpy as np

from rltrain.errors import UsageError
from rltrain.experience.replay import Chains, follow
from rltrain.experience.ring import Rows
from rltrain.pytree import map_leaves
from rltrain.specs import Array

# The task may compute with finer numbers than are stored, so a step on the very edge of a goal may
# fall on either side. Such a step is tried again, moved by these shares of its way to the goal.
NUDGES = 0, 1e-4, -1e-4


class GoalRules(Protocol):
    """What a task makes of a goal. Its methods take [N, size] goals, and give [N] results."""

    goal: int  # the sensor that holds the goal
    achieved: int  # the sensor that holds what has been reached
    is_the_tasks_reward: bool  # otherwise it replaces the stored reward under the real goal too

    def reward(self, achieved: Array, goal: Array) -> Array: ...

    def ends(self, achieved: Array, goal: Array, ended: Array) -> Array:
        """Whether the episode ends on reaching `achieved`. It `ended` under the real goal."""


class RelabeledChains(NamedTuple):
    """`Chains` whose rows were gathered and then changed."""

    chains: Chains
    rows: Rows[Array]  # [T + n, B]

    def window(self, first: int, length: int) -> Rows[Array]:
        window: Rows[Array] = map_leaves(itemgetter(np.s_[first : first + length]), self.rows)
        return window

    def moves(self) -> Array:
        return self.chains.moves()


class HindsightSampler:
    def __init__(
        self, rules: GoalRules, share: float, horizon: int, random: np.random.Generator
    ) -> None:
        self.rules, self.share, self.horizon, self.random = rules, share, horizon, random

    def relabel(self, chains: Chains) -> RelabeledChains:
        """Give a share of the chains a goal that their agent reached within `horizon` steps."""
        ring, starts, rules = chains.ring, chains.numbers[0], self.rules
        chosen = np.flatnonzero(self.random.random(len(starts)) < self.share)
        future = follow(ring, starts[chosen], self.horizon + 1)
        ahead = 1 + self.random.integers(future.moves().sum(0).clip(min=1))
        later = future.numbers[ahead, np.arange(len(chosen))]

        rows = ring.gather(chains.numbers)  # a copy
        goal, achieved = rows.observations[rules.goal], rows.observations[rules.achieved]
        if rules.is_the_tasks_reward:
            moved = chains.moves()[0]
            check_rewards(rules, achieved[1, moved], goal[0, moved], rows.reward[0, moved])
        goal[:, chosen] = ring.columns.observations[rules.achieved][ring.slots(later)]
        scored = chosen if rules.is_the_tasks_reward else np.arange(len(starts))
        if not len(scored):
            return RelabeledChains(chains, rows)
        for now in range(1, len(chains.numbers)):
            reached, wanted = achieved[now, scored], goal[now - 1, scored]
            rows.reward[now - 1, scored] = rules.reward(reached, wanted)
            rows.group_reward[now - 1, scored] = 0
            rows.terminal[now, scored] = rules.ends(reached, wanted, rows.terminal[now, scored])
        return RelabeledChains(chains, rows)


def check_rewards(rules: GoalRules, reached: Array, wanted: Array, paid: Array) -> None:
    """Refuse rules that do not give what the task paid for these steps."""
    for nudge in NUDGES:
        if not len(paid):
            return
        computed = rules.reward(reached + nudge * (wanted - reached), wanted)
        differs = ~np.isclose(computed, paid, rtol=1e-3, atol=1e-3)
        reached, wanted, paid = reached[differs], wanted[differs], paid[differs]
    if len(paid):
        raise UsageError(
            f"hindsight: the task paid {paid[0]:g} for a step, but its `compute_reward` gives "
            f"{computed[differs][0]:g}, so new goals would be paid as in another task. That "
            "method is asked on a new copy, without wrappers, environment parameters or info. "
            "Make it give the whole reward from env_kwargs and the two goals, or give "
            "hindsight a goal, achieved and distance."
        )
