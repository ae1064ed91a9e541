"""The Atari vectors of ALE and EnvPool, which stack frames and clip rewards by themselves.

As with the `atari` preset, a trainer clips what it learns from, so that every return that is
reported is the game's score.
"""

import inspect
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from gymnasium.vector import VectorWrapper

from rltrain.environments.spaces.layers import layers_of

ALE, ENVPOOL = "AtariVectorEnv", "AtariGymnasiumEnvPool"  # the names of their classes


def with_game_scores(vector: Any, make: Callable[[], Any]) -> Any:
    """The vector, or one in its place, whose rewards are not clipped. `make` gives it anew."""
    *wrappers, inner = layers_of(vector)
    if type(inner).__name__ == ALE:
        vector.close()
        return _made_without_clipping(type(inner), make)
    if type(inner).__name__ == ENVPOOL and inner.config["reward_clip"]:
        if not wrappers:
            return _RewardsFromInfo(inner)
        wrappers[-1].env = _RewardsFromInfo(inner)
    return vector


def stacking_of(vector: Any) -> dict[str, Any]:
    """Facts for the spec: how the vector stacks frames, if each stack follows from the last."""
    vector = vector.env if isinstance(vector, _RewardsFromInfo) else vector
    if type(vector).__name__ == ALE:
        frames = vector.single_observation_space.shape[0]
        return {"stacked_frames": int(frames), "pads_frames_with_zeros": True}
    # After a lost life, EnvPool begins an episode with frames of the one before.
    if type(vector).__name__ == ENVPOOL and not vector.config["episodic_life"]:
        return {"stacked_frames": int(vector.config["stack_num"])}
    return {}


def _made_without_clipping(ale_class: Any, make: Callable[[], Any]) -> Any:
    """ALE's vector does not tell whether it clips, so this steps in where `make` constructs it."""
    construct = ale_class.__init__

    def construct_unclipped(self: Any, *arguments: Any, **keywords: Any) -> None:
        asked = inspect.signature(construct).bind(self, *arguments, **keywords)
        asked.apply_defaults()
        construct(self, *arguments, **keywords | {"reward_clipping": False})
        self.learns_from_clipped_rewards = asked.arguments["reward_clipping"]
        self.max_episode_steps = asked.arguments["max_num_frames_per_episode"]

    with patch.object(ale_class, "__init__", construct_unclipped):
        return make()


class _RewardsFromInfo(VectorWrapper):
    def __init__(self, pool: Any) -> None:
        super().__init__(pool)
        self.learns_from_clipped_rewards = True

    def step(self, actions: Any) -> Any:
        observations, _, terminated, truncated, info = self.env.step(actions)
        return observations, info["reward"], terminated, truncated, info
