"""A log of how one behaviour's episodes ended, in random play or in training."""

import math
import re
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rltrain.specs import Array, Endings, Statistic

KEPT = 500  # episodes, both of the first and of the latest
# Unity's statistics name no agent, so one counts for the episodes that end along with it. That is
# believed only if at least this share of the episodes got a value.
MATCHED = 0.7
_SUCCESS_NAME = re.compile(
    r"(is|has|goal|episode|level)?"
    r"(won|wins?|success(es)?|succeeded|solved|completed?|reached(goal)?)(rate)?"
)
_OTHER_SIDE = re.compile(r"enem(y|ies)|opponent|\brival|adversar")


class Outcomes(NamedTuple):
    """B finished episodes. Rewards include the group's."""

    length: Array  # [B] in decisions
    total: Array  # [B] the return
    last: Array  # [B] the reward of the last step
    cut_off: Array  # [B] bool, true where it ran into a time limit
    success: Array  # [B] from 0 to 1 as the game reported it, or NaN


class EpisodeLog:
    """Keeps the first and the latest episodes, each with the game's own word on its success."""

    def __init__(self) -> None:
        self.success_tag: str | None = None  # the first statistic whose name tells of success
        self._first: list[tuple[float, ...]] = []
        self._latest: deque[tuple[float, ...]] = deque(maxlen=KEPT)
        self._successes, self._reports = 0.0, 0  # since the last episode ended

    def add_statistic(self, statistic: Statistic) -> None:
        """Take a statistic, before the endings that came with it."""
        if statistic.value in (0, 1) and _names_success(statistic.tag):
            self.success_tag = self.success_tag or statistic.tag
            if statistic.tag == self.success_tag:
                self._successes += statistic.value
                self._reports += 1

    def add(self, endings: Endings, lengths: Array, returns: Array) -> None:
        is_theirs = 0 < self._reports <= len(lengths)
        success = self._successes / self._reports if is_theirs else math.nan
        self._successes, self._reports = 0.0, 0
        columns = lengths, returns, endings.reward + endings.group_reward, endings.interrupted
        rows = [(*row, success) for row in zip(*(each.tolist() for each in columns), strict=True)]
        self._first += rows[: KEPT - len(self._first)]
        self._latest += rows

    def first(self, most: int = KEPT) -> Outcomes:
        return _outcomes(self._first[:most])

    def latest(self, most: int = KEPT) -> Outcomes:
        return _outcomes(list(self._latest)[-most:])


@lru_cache(maxsize=1024)
def _names_success(tag: str) -> bool:
    """Whether the tag is like `Goal/Won` or `Success Rate`, and not like `Enemy/Won`."""
    last_part = re.sub(r".*/|[ _-]", "", tag.lower())
    return bool(_SUCCESS_NAME.fullmatch(last_part)) and not _OTHER_SIDE.search(tag.lower())


def _outcomes(rows: Sequence[tuple[float, ...]]) -> Outcomes:
    length, total, last, interrupted, success = np.array(rows, float).reshape(-1, 5).T
    # A game with a timer of its own ends its longest episodes all at one length.
    at_limit = length >= length.max(initial=0) - 1
    has_timer = at_limit.sum() >= 3 and length.max() >= 20 and not interrupted.any()
    if 0 < np.isfinite(success).sum() < MATCHED * len(success):
        success = np.full(len(success), np.nan)
    return Outcomes(length, total, last, (interrupted > 0) | (at_limit & has_timer), success)
