"""The settings of one behaviour. A step is one decision by one of its agents."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from collections.abc import Mapping
from typing import Any, Literal

from attrs import NOTHING, Factory, frozen

from rltrain.config.fields import derived, redefault, setting
from rltrain.config.hyperparameters import Hyperparameters, Schedule, check_schedule
from rltrain.config.network import NetworkSettings
from rltrain.config.references import WRAPPER_PRESETS, Reference, check_presets
from rltrain.config.registry import DEFAULT_TRAINER, settings_class

DEMO_PATH = "A `.demo` or `.npz` file, a folder of `.demo` files, or a Minari dataset."


@frozen(kw_only=True)
class RewardSignalSettings:
    """The environment's own reward."""

    gamma: float = setting(0.99, "Discount per step.", minimum=0, maximum=1)
    strength: float = setting(1.0, "Multiplies the signal's reward.")
    network_settings: NetworkSettings = setting(
        Factory(NetworkSettings), "The signal's own network, if it has one. Memory is ignored."
    )


@frozen(kw_only=True)
class RewardModelSettings(RewardSignalSettings):
    """What the signals that learn share."""

    learning_rate: float = setting(3e-4, "Step size of the signal's own networks.", minimum=0)
    learning_rate_schedule: Schedule = setting(
        "constant", "Its schedule; `linear` reaches 1e-10 at `max_steps`.", check=check_schedule
    )


@frozen(kw_only=True)
class CuriositySettings(RewardModelSettings):
    """A reward for outcomes that a learned model fails to predict."""

    standardize: bool = setting(
        False,
        "Scale its vector inputs by running statistics. Its `normalize` only clips them to 5.",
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
        False, "The discriminator sees actions as well as observations.", structural="shapes"
    )
    use_vail: bool = setting(
        False, "Put a variational bottleneck in the discriminator.", structural="shapes"
    )


REWARD_SIGNALS: dict[str, type[RewardSignalSettings]] = {
    "extrinsic": RewardSignalSettings,
    "curiosity": CuriositySettings,
    "rnd": RNDSettings,
    "gail": GAILSettings,
}


@frozen(kw_only=True)
class SelfPlaySettings:
    """Play against earlier copies of the policy. Any map, `{}` too, turns it on."""

    save_steps: int = setting(20000, "Learner's steps between snapshots.", minimum=1)
    team_change: int = setting(
        derived(lambda self: 5 * self.save_steps),
        "Learner's steps before another team learns. By default five times `save_steps`.",
        minimum=1,
    )
    swap_steps: int = setting(2000, "Opponents' steps between changes of opponent.", minimum=1)
    window: int = setting(10, "Snapshots kept.", minimum=1)
    play_against_latest_model_ratio: float = setting(
        0.5, "Chance of facing the present policy.", minimum=0, maximum=1
    )
    initial_elo: float = setting(1200.0, "The rating at the start.")


@frozen(kw_only=True)
class CloningSettings:
    """Also train the policy to copy demonstrations."""

    demo_path: str = setting(NOTHING, DEMO_PATH)
    steps: int = setting(0, "Steps over which cloning fades out; 0 never fades.", minimum=0)
    strength: float = setting(1.0, "Multiplies the policy's first learning rate.", minimum=0)
    learning_rate_schedule: Schedule | None = setting(
        None, "Of that rate; null is `linear` with `steps`, else `constant`.", check=check_schedule
    )
    samples_per_update: int = setting(0, "Most steps copied in one pass; 0 is all.", minimum=0)
    num_epoch: int | None = setting(None, "Passes per update; null is 3.", minimum=1)
    batch_size: int | None = setting(None, "Steps in a batch; null is the trainer's.", minimum=1)


@frozen(kw_only=True)
class SensorChange:
    """How a sensor differs from the earlier agent's. Places count from 0, within one frame."""

    was: str | None = setting(None, "Its earlier name.")
    new: bool = setting(False, "If it matches no earlier sensor, it may be learned from scratch.")
    inserted: tuple[int, ...] | None = setting(None, "The places of its new values.", minimum=0)
    removed: tuple[int, ...] | None = setting(
        None, "The earlier places of the values that are gone.", minimum=0
    )
    rays: int | None = setting(
        None, "Its number of rays, if tags were added or removed at the end of the list.", minimum=1
    )


@frozen(kw_only=True)
class CarryOverSettings:
    """How an earlier agent is carried into a changed scene or network."""

    sensors: Mapping[str, SensorChange] = setting(Factory(dict), "By each sensor's present name.")
    anchor: float = setting(
        0.01, "With a replay buffer, how strongly carried weights are pulled back.", minimum=0
    )
    teaching_steps: int = setting(
        20000,
        "Steps for which the earlier policy teaches, if weights cannot carry over.",
        minimum=0,
    )


def check_wrappers(wrappers: tuple[Reference, ...]) -> str | None:
    return check_presets(wrappers, WRAPPER_PRESETS)


@frozen(kw_only=True)
class EvaluationSettings:
    """Score the policy now and then, on episodes that it does not learn from."""

    interval: int = setting(50000, "Steps between evaluations.", minimum=1)
    episodes: int = setting(10, "Episodes in each.", minimum=1)
    measure: Literal["reward", "success", "elo"] | None = setting(
        None, "What the best model is best at. Null is `reward`, or `elo` under self-play."
    )
    env_kwargs: Mapping[str, Any] | None = setting(
        None, "Arguments of the environment; null is the ones used in training."
    )
    wrappers: tuple[Reference, ...] | None = setting(
        None, "Its wrappers; null is the ones used in training.", check=check_wrappers
    )

    @property
    def env_changes(self) -> dict[str, Any]:
        """The `env_settings` that evaluation has of its own."""
        own = {"env_kwargs": self.env_kwargs, "wrappers": self.wrappers}
        return {key: value for key, value in own.items() if value is not None}


@frozen(kw_only=True)
class StopSettings:
    """Stop before `max_steps`, at whichever of these comes first."""

    reward: float | None = setting(None, "A mean return that is good enough.")
    success: float | None = setting(
        None, "A share of episodes with `is_success` that is good enough.", minimum=0, maximum=1
    )
    elo: float | None = setting(None, "A self-play rating that is good enough.")
    patience: int | None = setting(None, "Evaluations in a row without a new best.", minimum=1)
    minutes: float | None = setting(None, "Minutes of training.", above=0)


@frozen(kw_only=True)
class BehaviorSettings:
    """How one behaviour is trained."""

    trainer_type: str = setting(DEFAULT_TRAINER, "The algorithm.", structural=True)
    hyperparameters: Hyperparameters = setting(
        derived(lambda self: settings_class(self.trainer_type)()), "The algorithm's own settings."
    )
    network_settings: NetworkSettings = setting(Factory(NetworkSettings), "The policy's network.")
    reward_signals: Mapping[str, RewardSignalSettings] = setting(
        Factory(lambda: {"extrinsic": RewardSignalSettings()}),
        "Rewards to learn from. By default `extrinsic` alone; a map without it leaves it out.",
        check=lambda signals: None if signals else "is empty, so there is nothing to learn from",
        structural="shapes",
    )
    max_steps: int = setting(500000, "Steps to train for, in total across resumes.", minimum=0)
    time_horizon: int = setting(64, "Steps after which a trajectory is bootstrapped.", minimum=1)
    summary_freq: int = setting(50000, "Steps between summaries.", minimum=1)
    checkpoint_interval: int = setting(500000, "Steps between checkpoints.", minimum=1)
    keep_checkpoints: int = setting(5, "Numbered checkpoints kept; 0 or less keeps all.")
    even_checkpoints: bool = setting(
        False, "Make `checkpoint_interval` equal to `max_steps` over `keep_checkpoints`."
    )
    init_path: str | None = setting(None, "A `.pt` checkpoint or an `.onnx` model to start from.")
    carry_over: CarryOverSettings = setting(
        Factory(CarryOverSettings), "How that start, or `initialize_from`, fits a changed agent."
    )
    threaded: bool = setting(False, "Update while the environment steps.")
    self_play: SelfPlaySettings | None = setting(None, "Self-play.")
    behavioral_cloning: CloningSettings | None = setting(
        None, "Cloning of demonstrations.", structural="shapes"
    )
    evaluation: EvaluationSettings | None = setting(None, "Periodic evaluation.")
    stop: StopSettings | None = setting(None, "Early stopping.")
    model_graphs: bool = setting(False, "Write each loss's graph once, as DOT text.")

    def __attrs_post_init__(self) -> None:
        if self.even_checkpoints and self.keep_checkpoints > 0:
            interval = max(1, self.max_steps // self.keep_checkpoints)
            object.__setattr__(self, "checkpoint_interval", interval)

    @property
    def own_networks(self) -> list[Reference]:
        """The user's modules among its networks and those of its reward signals."""
        networks = [
            self.network_settings,
            *(x.network_settings for x in self.reward_signals.values()),
        ]
        return [x for each in networks for x in (each.body, *each.encoders.values()) if x]

    @property
    def learns_with_others(self) -> bool:
        """Whether what it learns depends on the networks of other behaviours."""
        return bool(self.self_play or self.hyperparameters.sees_other_behaviors)

    @property
    def is_rated(self) -> bool:
        """Evaluated by its rating, since under self-play the return stays flat as skill grows."""
        return bool(self.self_play and self.evaluation and self.evaluation.measure in (None, "elo"))
