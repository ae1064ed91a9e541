"""The settings of one behaviour. A step is one decision by one of its agents."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from collections.abc import Mapping
from typing import Any, Literal, Self

from attrs import NOTHING, Factory, asdict, evolve, frozen

from rltrain.config.fields import derived, redefault, setting
from rltrain.config.hyperparameters import Hyperparameters, Schedule, check_schedule
from rltrain.config.references import WRAPPER_PRESETS, Reference, check_presets
from rltrain.config.registry import DEFAULT_TRAINER, settings_class

VisualEncoder = Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"]
Activation = Literal["swish", "relu", "tanh", "elu", "gelu"]
Widths = int | tuple[int, ...]
Role = Literal["actor", "critic", "reward"]  # of a network
DEMO_PATH = "A `.demo` or `.npz` file, a folder of `.demo` files, or a Minari dataset."


def _check_even(size: int) -> str | None:
    return f"must be even, not {size}: half is hidden state, half cell state" if size % 2 else None


@frozen(kw_only=True)
class MemorySettings:
    """An LSTM after the body. Any map, `{}` too, turns it on."""

    sequence_length: int = setting(
        64, "Steps in one training sequence; at most `batch_size`.", minimum=1
    )
    memory_size: int = setting(
        128,
        "Hidden plus cell state, so an even number.",
        minimum=2,
        check=_check_even,
        structural=True,
        in_shapes=True,
    )
    previous_action: bool = setting(
        False,
        "The networks also observe the agent's previous action.",
        structural=True,
        in_shapes=True,
    )
    skip_connection: bool = setting(
        False,
        "The output layers read the LSTM's input too. Adding memory to a trained agent sets this.",
        structural=True,
        in_shapes=True,
    )


MOST_LAYERS = 100


def _check_depth(widths: Widths) -> str | None:
    if isinstance(widths, int) or 1 <= len(widths) <= MOST_LAYERS:
        return None
    return f"must list between 1 and {MOST_LAYERS} widths, one for each layer"


@frozen(kw_only=True)
class CriticSettings:
    """How the critics differ from the actor. They always share its `normalize` and `memory`."""

    hidden_units: Widths | None = setting(
        None,
        "Null is the actor's, here and below.",
        minimum=1,
        check=_check_depth,
        structural=True,
        in_shapes=True,
    )
    num_layers: int | None = setting(
        None,
        "Number of hidden layers.",
        minimum=0,
        maximum=MOST_LAYERS,
        structural=True,
        in_shapes=True,
    )
    activation: Activation | None = setting(None, "Follows each hidden layer.", structural=True)
    layer_norm: bool | None = setting(
        None, "Layer norm before each activation.", structural=True, in_shapes=True
    )
    vis_encode_type: VisualEncoder | None = setting(
        None, "The encoder for images.", structural=True, in_shapes=True
    )
    goal_conditioning_type: Literal["hyper", "none"] | None = setting(
        None, "How goal observations are read.", structural=True, in_shapes=True
    )


@frozen(kw_only=True)
class NetworkSettings:
    """The shape of a network."""

    normalize: bool = setting(
        False,
        "Normalise vector observations by running statistics.",
        structural=True,
        in_shapes=True,
    )
    hidden_units: Widths = setting(
        128,
        "Width of each hidden layer. A list has one for each, and overrules `num_layers`.",
        minimum=1,
        check=_check_depth,
        structural=True,
        in_shapes=True,
    )
    num_layers: int = setting(
        2,
        "Number of hidden layers.",
        minimum=0,
        maximum=MOST_LAYERS,
        structural=True,
        in_shapes=True,
    )
    activation: Activation = setting("swish", "Follows each hidden layer.", structural=True)
    layer_norm: bool = setting(
        False, "Layer norm before each activation.", structural=True, in_shapes=True
    )
    vis_encode_type: VisualEncoder = setting(
        "simple", "The encoder for images.", structural=True, in_shapes=True
    )
    memory: MemorySettings | None = setting(
        None, "Recurrent memory.", structural=True, in_shapes=True
    )
    goal_conditioning_type: Literal["hyper", "none"] = setting(
        "hyper",
        "Goal observations drive a hypernetwork, or count as plain observations.",
        structural=True,
        in_shapes=True,
    )
    encoders: Mapping[str, Reference] = setting(
        Factory(dict),
        "By a sensor's name, the dotted name of a torch module of your own that encodes it.",
        check=lambda encoders: check_presets(encoders.values()),
        structural=True,
    )
    body: Reference | None = setting(
        None,
        "A torch module of your own, in place of the hidden layers.",
        check=lambda body: check_presets([body]),
        structural=True,
    )
    critic_only: tuple[str, ...] = setting(
        (), "Names of the sensors that critics see, and the policy does not.", structural=True
    )
    deterministic: bool = setting(False, "Take the likeliest action in place of sampling.")
    critic_settings: CriticSettings = setting(
        Factory(CriticSettings), "Where the critics are to differ from the actor."
    )

    @property
    def widths(self) -> tuple[int, ...]:
        """Of the hidden layers. As in ML-Agents, there is always at least one."""
        if isinstance(self.hidden_units, tuple):
            return self.hidden_units
        return (self.hidden_units,) * max(1, self.num_layers)

    def for_role(self, role: Role) -> Self:
        """The settings of a network in this role. A reward model scores single steps."""
        if role == "critic":
            own = asdict(self.critic_settings, recurse=False, filter=lambda _, x: x is not None)
            own.setdefault("num_layers", len(self.widths))
            return evolve(self, **own, critic_only=())
        return evolve(self, memory=None) if role == "reward" else self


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
        False,
        "The discriminator sees actions as well as observations.",
        structural=True,
        in_shapes=True,
    )
    use_vail: bool = setting(
        False, "Put a variational bottleneck in the discriminator.", structural=True, in_shapes=True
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
        structural=True,
        in_shapes=True,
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
        None, "Cloning of demonstrations.", structural=True, in_shapes=True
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
