"""The record that an actor gives of finished episodes."""

from typing import NamedTuple

from rltrain.specs import Array, Endings


class Episodes(NamedTuple):
    """The returns and lengths of B episodes that have just finished."""

    reward: Array  # [B] the return of the agent's own rewards
    group_reward: Array  # [B]
    length: Array  # [B] in decisions
    serial: Array  # [B] how many episodes this actor had begun before
    outdated: Array  # [B] bool, true where the episode began in an earlier lesson
    endings: Endings
    groups_left: Array  # the groups of the agents that play on, if the actor has a ring
