"""Demonstrations as a second replay buffer, which never changes (Ball et al. 2023)."""

import numpy as np
import torch

from rltrain.config.network import NetworkSettings
from rltrain.errors import UsageError
from rltrain.experience.demonstrations import Demonstrations
from rltrain.experience.ring import Ring
from rltrain.networks.images import stored_spec
from rltrain.networks.previous_action import encoded_action, with_previous_action
from rltrain.specs import BehaviorSpec


def demonstration_ring(
    expert: Demonstrations, path: str, spec: BehaviorSpec, network: NetworkSettings, like: Ring
) -> Ring:
    """The expert's episodes, in a ring whose batches have the columns of those of `like`.

    No policy recalled anything in them, so each sequence starts with an empty memory.
    """
    moves, outcomes = expert.moves, expert.outcomes
    if outcomes is None:
        raise UsageError(
            f"{path} has no array named rewards, and a replay buffer needs each step's reward. Add "
            "that array, or give the file to behavioral_cloning."
        )
    # Each episode has a row for each step, and then a final row.
    lengths = np.diff(expert.firsts, append=len(expert))
    episode = np.arange(len(lengths)).repeat(lengths + 1)
    finals = (lengths + 1).cumsum() - 1
    steps = np.delete(np.arange(len(episode)), finals)

    widths = {
        name: getattr(like.columns, name).shape[1]
        for name in ("memory", "critic_memory", "sample", "policy_info", "team", "bonus")
    }
    ring = Ring(with_previous_action(stored_spec(spec, network), network), len(episode), **widths)
    for numbers in ring.spans(0, len(episode)):
        ring.extend(np.zeros(len(numbers), ring.layout))
    rows = ring.columns
    for column, seen, last in zip(
        rows.observations, moves.observations, outcomes.last_observations, strict=False
    ):
        column[steps], column[finals] = seen, last
    rows.continuous[steps], rows.discrete[steps] = moves.continuous, moves.discrete
    actions = torch.tensor(moves.continuous), torch.tensor(moves.discrete)
    encoded = encoded_action(*actions, spec.actions).numpy(force=True)
    rows.sample[steps] = encoded[:, : widths["sample"]]  # as DDPG's critics take an action
    if len(rows.observations) > len(moves.observations):  # the last is the previous action
        rows.observations[-1][steps + 1] = encoded
    rows.reward[steps] = outcomes.reward.clip(-1, 1) if spec.clips_rewards else outcomes.reward
    rows.mask[steps], rows.mask[finals] = outcomes.mask, True
    rows.next[steps], rows.next[finals] = steps + 1, finals
    rows.age[steps + 1] = 1 + np.arange(len(expert)) - expert.firsts.repeat(lengths)
    rows.final[finals], rows.terminal[steps + 1] = True, moves.terminal
    rows.agent[: len(episode)] = episode
    return ring
