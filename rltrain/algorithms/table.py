"""The algorithms, by `trainer_type`."""

import zlib

import numpy as np
import torch

from rltrain.algorithms.base import Algorithm
from rltrain.algorithms.ddpg import DDPG
from rltrain.algorithms.dqn import DQN
from rltrain.algorithms.maddpg import MADDPG
from rltrain.algorithms.poca import POCA
from rltrain.algorithms.ppo import PPO
from rltrain.algorithms.sac import SAC
from rltrain.config.behavior import BehaviorSettings
from rltrain.errors import UsageError
from rltrain.specs import BehaviorSpec

ALGORITHMS: dict[str, type[Algorithm]] = {
    "ppo": PPO,
    "poca": POCA,
    "sac": SAC,
    "dqn": DQN,
    "rainbow": DQN,
    "ddpg": DDPG,
    "td3": DDPG,
    "maddpg": MADDPG,
}


def build_algorithm(
    name: str, spec: BehaviorSpec, settings: BehaviorSettings, seed: int, device: torch.device
) -> Algorithm:
    """All of a behaviour's randomness follows from its name and the run's seed."""
    random = np.random.default_rng([seed, zlib.crc32(name.encode())])
    try:
        if not (spec.actions.continuous_size or spec.actions.branches):
            raise UsageError("Its agents have no actions, so there is nothing to learn.")
        suiting = [kind for kind, algorithm in ALGORITHMS.items() if algorithm.suits(spec.actions)]
        if settings.trainer_type not in suiting:
            if "agents" not in spec.metadata:  # a fixed cast, without which MADDPG is refused too
                suiting.remove("maddpg")
            raise UsageError(
                f"{settings.trainer_type} cannot train agents with {spec}. "
                f"Set trainer_type to one of: {', '.join(suiting)}."
            )
        with torch.random.fork_rng(devices=[]), device:
            torch.manual_seed(int(random.integers(2**63)))
            return ALGORITHMS[settings.trainer_type](spec, settings, random)
    except UsageError as error:
        raise UsageError(f"Behavior {name!r}: {error}") from None
