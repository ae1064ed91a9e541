"""What the layers of a Python environment tell about its task, beyond its two spaces."""

from __future__ import annotations  # older Gymnasium's spaces take no type arguments

import math
from numbers import Integral, Real
from typing import Any

import gymnasium
from gymnasium import wrappers
from gymnasium.spaces import Space
from gymnasium.vector import SyncVectorEnv, VectorActionWrapper, VectorEnv, VectorRewardWrapper

from rltrain.config.settings import EnvSettings
from rltrain.environments.spaces.layers import attributes_named, layers_of

# As Gymnasium's TimeLimit, native vectors and PettingZoo's games call their time limits.
_TIME_LIMITS = "_max_episode_steps", "max_episode_steps", "max_cycles"
_NO_TIME_LIMIT = 2**31 - 1  # as EnvPool writes it
# The layers that pass observations on unchanged.
_KEEPING_OBSERVATIONS = (
    gymnasium.ActionWrapper,
    gymnasium.RewardWrapper,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
    wrappers.TimeLimit,
    SyncVectorEnv,
)
_CHANGING_REWARDS = (
    gymnasium.RewardWrapper,
    VectorRewardWrapper,
    wrappers.NormalizeReward,
    wrappers.vector.NormalizeReward,
)


def facts_of(env: Any, settings: EnvSettings) -> dict[str, Any]:
    """Entries for the spec's metadata."""
    facts: dict[str, Any] = {}
    if any(attributes_named(env, "learns_from_clipped_rewards")):
        facts["clips_rewards"] = True
    if limit := _time_limit(env):
        facts["time_limit"] = limit
    if (threshold := _reward_threshold(env, settings)) is not None:
        facts["reward_threshold"] = threshold
    observing = (layer for layer in layers_of(env) if not isinstance(layer, _KEEPING_OBSERVATIONS))
    outermost = next(observing, None)
    if isinstance(outermost, wrappers.FrameStackObservation):
        facts["is_frame_stack"] = True
    if type(outermost).__name__ == "AtariEnv" and _takes_atari_preset(env, settings):
        facts["is_raw_atari"] = True
    # `stacked_frames` sets the layout of a saved replay buffer, so only the config decides it.
    is_stack = settings.wrappers and isinstance(env, wrappers.FrameStackObservation)
    if is_stack and env.padding_type == "reset":
        facts["stacked_frames"] = int(env.stack_size)
    return facts


def action_space_of(env: Any, settings: EnvSettings) -> Space[Any]:
    """One copy's action space. `ClipAction` declares no bounds, so those under it are taken."""
    space = _action_space(env)
    if settings.action_bounds:
        return space
    for layer in layers_of(env):
        if isinstance(layer, wrappers.ClipAction | wrappers.vector.ClipAction):
            if _action_space(layer) == space:
                space = _action_space(layer.env)
        elif isinstance(layer, gymnasium.ActionWrapper | VectorActionWrapper):
            break
    return space


def _action_space(env: Any) -> Space[Any]:
    return env.single_action_space if isinstance(env, VectorEnv) else env.action_space


def _takes_atari_preset(env: Any, settings: EnvSettings) -> bool:
    """The preset needs the screen of a single game, which must not skip frames itself."""
    if isinstance(env, VectorEnv) or len(env.observation_space.shape) == 1:
        return False
    preset_sets_it = str(settings.env).startswith("gym:") and "frameskip" not in settings.env_kwargs
    return preset_sets_it or getattr(env.unwrapped, "_frameskip", None) == 1


def _reward_threshold(env: Any, settings: EnvSettings) -> float | None:
    """The registered one, unless a wrapper or another time limit has changed what episodes earn."""
    layers = list(layers_of(env))
    if settings.max_episode_steps or any(isinstance(x, _CHANGING_REWARDS) for x in layers):
        return None
    marks = (getattr(spec, "reward_threshold", None) for spec in attributes_named(env, "spec"))
    return next((float(x) for x in marks if isinstance(x, Real) and math.isfinite(x)), None)


def _time_limit(env: Any) -> int | None:
    """The largest limit of any layer. An inner layer may count frames, which are more."""
    limits = [value for name in _TIME_LIMITS for value in attributes_named(env, name)]
    *_, inner = layers_of(env)
    if type(inner).__name__ == "AtariEnv":
        limits.append(inner.ale.getInt("max_num_frames_per_episode"))
    if type(inner).__name__.endswith("GymnasiumEnvPool"):
        limits.append(inner.config["max_episode_steps"])
    real = [int(x) for x in limits if isinstance(x, Integral) and 0 < int(x) < _NO_TIME_LIMIT]
    return max(real, default=None)
