"""The reward signals, by their names in a config."""

from rltrain.rewards.signal import RewardSignal

SIGNALS: dict[str, type[RewardSignal]] = {
    "extrinsic": RewardSignal,
}
