"""The `atari` preset: the preprocessing of Mnih et al. 2015, with whole games as episodes.

Episodes do not end with a life, as Machado et al. 2018 advise.
"""

from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from rltrain.errors import UsageError

INSTALL = 'Run: pip install "rltrain[atari]"'


def preprocessed(
    env: gymnasium.Env[Any, Any], stack: int = 4, clip_rewards: bool = True, **keywords: Any
) -> gymnasium.Env[Any, Any]:
    """Grey frames of 84 by 84, four to a step. `keywords` are those of `AtariPreprocessing`."""
    if not hasattr(env.unwrapped, "ale"):
        raise UsageError("This preset needs an Atari game, such as gym:ALE/Pong-v5.")
    if find_spec("cv2") is None:
        raise UsageError(f"This preset needs OpenCV. {INSTALL}")
    frames: Any = AtariPreprocessing(env, **keywords)
    # The trainer clips what it stores, so that every return that is reported is the game's score.
    frames.learns_from_clipped_rewards = clip_rewards
    return FrameStackObservation(frames, stack)


vars(preprocessed)["env_kwargs"] = {"frameskip": 1}  # since the preprocessing skips frames itself
