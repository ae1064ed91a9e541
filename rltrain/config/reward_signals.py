"""The settings of the rewards that a behaviour learns from."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from attrs import NOTHING, Factory, frozen

from rltrain.config.fields import redefault, setting
from rltrain.config.hyperparameters import Schedule, check_schedule
from rltrain.config.network import NetworkSettings

DEMO_PATH = "A `.demo` or `.npz` file, a folder of `.demo` files, or a Minari dataset."


@frozen(kw_only=True)
class RewardSignalSettings:
    """The environment's own reward."""

    gamma: float = setting(
        0.99,
        "How much a reward counts if it comes one step later. Raise it if rewards come late.",
        minimum=0,
        maximum=1,
    )
    strength: float = setting(1.0, "Multiplies the signal's reward.")
    network_settings: NetworkSettings = setting(
        Factory(NetworkSettings), "The signal's own network, if it has one. Memory is ignored."
    )


@frozen(kw_only=True)
class NoveltySettings(RewardSignalSettings):
    """A reward for reaching what the agent has not yet seen in its episode. It has no network."""

    gamma: float = redefault(RewardSignalSettings, "gamma", 0.9)
    strength: float = redefault(RewardSignalSettings, "strength", 0.01)
    memory_steps: int = setting(
        128, "For how many steps an observation is remembered.", minimum=1, maximum=10000
    )


@frozen(kw_only=True)
class RewardModelSettings(RewardSignalSettings):
    """What the signals that learn share."""

    learning_rate: float = setting(
        3e-4, "The learning rate of the signal's own networks.", minimum=0
    )
    learning_rate_schedule: Schedule = setting(
        "constant",
        "How that rate changes; `linear` falls to nearly 0 at `max_steps`.",
        check=check_schedule,
    )


@frozen(kw_only=True)
class CuriositySettings(RewardModelSettings):
    """A reward for outcomes that a learned model fails to predict."""

    standardize: bool = setting(
        False,
        "Rescale its vector observations to a similar size. As in ML-Agents, its `normalize` "
        "only clips them to ±5.",
    )


@frozen(kw_only=True)
class RNDSettings(RewardModelSettings):
    """A reward for rarely seen observations, by random network distillation."""

    learning_rate: float = redefault(RewardModelSettings, "learning_rate", 1e-4)


@frozen(kw_only=True)
class GAILSettings(RewardModelSettings):
    """A reward for behaving like demonstrations."""

    demo_path: str = setting(NOTHING, DEMO_PATH)
    use_actions: bool = setting(
        False,
        "Imitate the demonstrations' actions too, and not only the situations that they reach.",
        structural="shapes",
    )
    use_vail: bool = setting(
        False,
        "Add noise inside GAIL's network (VAIL), which makes imitation steadier but slower.",
        structural="shapes",
    )


REWARD_SIGNALS: dict[str, type[RewardSignalSettings]] = {
    "extrinsic": RewardSignalSettings,
    "curiosity": CuriositySettings,
    "rnd": RNDSettings,
    "novelty": NoveltySettings,
    "gail": GAILSettings,
}
