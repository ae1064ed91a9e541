"""What passes between the learner and a worker: orders one way, a report the other."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import torch
from torch import nn

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.parameters import Sampler
from rltrain.experience.episodes import Episodes
from rltrain.experience.stretches import Stretch
from rltrain.specs import Array, BehaviorSpec, Decisions, Statistic

Weights: TypeAlias = Mapping[str, Array]


class Briefing(NamedTuple):
    """What a worker is told once of each behaviour."""

    name: str
    spec: BehaviorSpec
    settings: BehaviorSettings
    commons: Path | None  # if the worker learns by itself


class Part(NamedTuple):
    """How to play one behaviour."""

    briefing: Briefing | None
    weights: Weights  # none, if the worker has the latest
    teams: Mapping[int, Weights | None]  # an opponent's policy, or None where the learner plays
    learning: bool
    steps: int  # of the whole run, for schedules
    time: int  # of the learner's ring, so that all rings keep about one clock
    quota: int  # steps to play


class Orders(NamedTuple):
    parts: Mapping[str, Part]  # by behaviour
    parameters: Mapping[str, Sampler]  # that have changed
    reset: bool


class Harvest(NamedTuple):
    """What came of playing one behaviour."""

    steps: int
    opponent_steps: Mapping[int, int]  # by team
    episodes: Sequence[Episodes]
    opponent_episodes: Sequence[tuple[int, Episodes]]  # each with its team
    has_group_rewards: bool
    latest: Decisions
    stretch: Stretch | None  # if the learner is to learn from it
    errors: Array | None  # of its rows, as first priorities
    gradient_steps: int  # if the worker learns by itself
    losses: Mapping[str, float]


class Report(NamedTuple):
    harvests: Mapping[str, Harvest]  # by behaviour
    statistics: Sequence[Statistic]
    specs: Mapping[str, BehaviorSpec]  # of behaviours that the orders lacked
    strangers: Sequence[tuple[str, int]]  # behaviours and teams that wait for a part


def weights_of(module: nn.Module, prefix: str = "") -> Weights:
    """A copy, as arrays, and without the optimisers' state."""
    return {
        name: tensor.numpy(force=True).copy()
        for name, tensor in module.state_dict().items()
        if name.startswith(prefix) and "optimizer." not in name
    }


def load_weights(module: nn.Module, weights: Weights) -> None:
    state = module.state_dict() if weights else {}
    for name, array in weights.items():
        state[name].copy_(torch.from_numpy(array))
