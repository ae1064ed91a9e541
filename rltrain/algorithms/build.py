"""Building the algorithm that a behaviour's `trainer_type` names."""

import zlib
from pkgutil import resolve_name

import numpy as np
import torch

from rltrain.algorithms.base import Algorithm, OnPolicyAlgorithm, ReplayAlgorithm
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import ReplaySettings
from rltrain.config.plugins import load_plugin
from rltrain.config.registry import REGISTRY
from rltrain.errors import UsageError
from rltrain.specs import MOST_ACTIONS, MOST_OBSERVED, BehaviorSpec


def algorithm_class(trainer_type: str) -> type[Algorithm]:
    if trainer_type not in REGISTRY:
        return _plugged_in(trainer_type)
    found: type[Algorithm] = resolve_name(f"rltrain.algorithms.{REGISTRY[trainer_type].algorithm}")
    return found


def build_algorithm(
    name: str, spec: BehaviorSpec, settings: BehaviorSettings, seed: int, device: torch.device
) -> Algorithm:
    """All of a behaviour's randomness follows from its name and the run's seed."""
    random = np.random.default_rng([seed, zlib.crc32(name.encode())])
    try:
        if not (spec.actions.continuous_size or spec.actions.branches):
            raise UsageError("Its agents have no actions, so there is nothing to learn.")
        if not (spec.actions.is_possible and all(each.is_possible for each in spec.observations)):
            raise UsageError(
                f"No network fits {spec}. A sensor has 1 to 3 axes and at most {MOST_OBSERVED:,} "
                f"numbers, and an agent at most {MOST_ACTIONS:,} actions and choices."
            )
        algorithm = algorithm_class(settings.trainer_type)
        if not algorithm.suits(spec.actions):
            suiting = [
                name
                for name, row in REGISTRY.items()
                if algorithm_class(name).suits(spec.actions)
                and (spec.agent_names or not row.settings.sees_other_behaviors)
            ]
            raise UsageError(
                f"{settings.trainer_type} cannot train agents with {spec}. "
                f"Set trainer_type to one of: {', '.join(suiting)}."
            )
        with torch.random.fork_rng(devices=[]), device:
            torch.manual_seed(int(random.integers(2**63)))
            built = algorithm(spec, settings, random)
        built.enter_evaluation_mode()
        return built
    except UsageError as error:
        raise UsageError(f"Behavior {name!r}: {error}") from None


def _plugged_in(trainer: str) -> type[Algorithm]:
    settings, algorithm = load_plugin(trainer)
    base = ReplayAlgorithm if issubclass(settings, ReplaySettings) else OnPolicyAlgorithm
    if not (isinstance(algorithm, type) and issubclass(algorithm, base)):
        raise UsageError(
            f"The algorithm of the trainer {trainer} must extend {base.__name__}. "
            "A ReplayAlgorithm goes with ReplaySettings, and an OnPolicyAlgorithm with any others."
        )
    return algorithm
