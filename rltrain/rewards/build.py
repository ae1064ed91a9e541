"""Building a behaviour's reward signals from their names in a config."""

from collections.abc import Callable

import numpy as np
import torch

from rltrain.config.behavior import BehaviorSettings
from rltrain.errors import UsageError
from rltrain.rewards.curiosity import Curiosity
from rltrain.rewards.gail import GAIL
from rltrain.rewards.novelty import Novelty
from rltrain.rewards.rnd import RND
from rltrain.rewards.signal import RewardSignal
from rltrain.specs import BehaviorSpec

SIGNALS: dict[str, Callable[..., RewardSignal]] = {
    "extrinsic": lambda settings, *_: RewardSignal(settings),
    "curiosity": Curiosity,
    "rnd": RND,
    "novelty": Novelty,
    "gail": GAIL,
}


def build_signals(
    spec: BehaviorSpec,
    behavior: BehaviorSettings,
    random: np.random.Generator,
    device: torch.device,
) -> dict[str, RewardSignal]:
    """Build the signals by name. `random` seeds their first weights and draws their noise."""
    signals = {}
    with torch.random.fork_rng(devices=[]), device:
        torch.manual_seed(int(random.spawn(1)[0].integers(2**63)))
        for name, settings in behavior.reward_signals.items():
            try:
                signals[name] = SIGNALS[name](settings, spec, behavior, random)
            except UsageError as error:
                raise UsageError(
                    f"reward_signals.{name} has a network of its own. {error}"
                ) from None
    return signals
