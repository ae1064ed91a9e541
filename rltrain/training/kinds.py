"""The trainer that serves each kind of algorithm."""

from collections.abc import Callable

from rltrain.algorithms.a2c import A2C
from rltrain.algorithms.acer import ACER
from rltrain.algorithms.base import Algorithm, OnPolicyAlgorithm, ReplayAlgorithm
from rltrain.training.fresh import FreshTrainer
from rltrain.training.off_policy import ReplayTrainer
from rltrain.training.on_policy import OnPolicyTrainer
from rltrain.training.trainer import Trainer
from rltrain.training.windowed import WindowTrainer

TRAINERS: dict[type[Algorithm], Callable[..., Trainer]] = {
    OnPolicyAlgorithm: OnPolicyTrainer,
    ReplayAlgorithm: ReplayTrainer,
    A2C: FreshTrainer,
    ACER: WindowTrainer,
}


def build_trainer(name: str, algorithm: Algorithm, max_episode_steps: int | None) -> Trainer:
    kind = next(each for each in type(algorithm).__mro__ if each in TRAINERS)
    return TRAINERS[kind](name, algorithm, max_episode_steps)
