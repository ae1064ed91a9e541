"""What passes between the learner and a worker: a request one way, a report the other."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import nn

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.parameters import Sampler
from rltrain.specs import Array, BehaviorSpec, Statistic
from rltrain.training.self_play.seating import NO_ROUND, Round, SeatingReport
from rltrain.training.trainers.base import RolloutResult

Weights: TypeAlias = Mapping[str, Array]


class WorkerConfig(NamedTuple):
    """What a worker is told once of each behaviour."""

    name: str
    spec: BehaviorSpec
    settings: BehaviorSettings
    shared_weights: Path | None  # the file of the shared weights, if the worker learns by itself
    earlier_steps: int = 0  # see `Actor`
    protection: Mapping[str, Mapping[str, Any]] | None = None  # see `Algorithm`
    fixed_opponents: Sequence[str] = ()


class BehaviorRequest(NamedTuple):
    """The part of a request that says how to play one behaviour."""

    config: WorkerConfig | None
    weights: Weights  # empty if the worker has the latest
    teams: Mapping[int, Weights | None]  # an opponent's policy, or None where the learner plays
    learning: bool
    steps: int  # of the whole run, for schedules
    time: int  # of the learner's ring, so that rows of different workers have comparable times
    quota: int  # the steps to play before reporting
    annealing: tuple[int, float]  # the steps between which linear schedules fall


class RolloutRequest(NamedTuple):
    """The learner's request that a worker play for a while."""

    behaviors: Mapping[str, BehaviorRequest]  # by behaviour
    parameters: Mapping[str, Sampler]  # only those that have changed
    reset: bool
    round: Round = NO_ROUND


class WorkerReport(NamedTuple):
    """A worker's answer to one request."""

    results: Mapping[str, RolloutResult]  # by behaviour
    statistics: Sequence[Statistic]
    specs: Mapping[str, BehaviorSpec]  # of behaviours that the request lacked
    new_teams: Sequence[tuple[str, int]]  # (behaviour, team) that the request lacked
    seating: SeatingReport


def weights_of(module: nn.Module, prefix: str = "") -> Weights:
    """A copy of the module's state as arrays, without the state of its optimisers."""
    return {
        name: tensor.numpy(force=True).copy()
        for name, tensor in module.state_dict().items()
        if name.startswith(prefix) and "optimizer." not in name
    }


def load_weights(module: nn.Module, weights: Weights) -> None:
    state = module.state_dict() if weights else {}
    for name, array in weights.items():
        state[name].copy_(torch.from_numpy(array))
