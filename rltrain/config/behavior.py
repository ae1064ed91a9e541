"""The settings of one behaviour. A step is one decision by one of its agents."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

import math
from collections.abc import Mapping
from typing import Any, Literal

from attrs import NOTHING, Factory, frozen

from rltrain.config.fields import derived, setting
from rltrain.config.hyperparameters import Hyperparameters, Schedule, check_schedule
from rltrain.config.measures import check_measure
from rltrain.config.network import NetworkSettings
from rltrain.config.references import WRAPPER_PRESETS, Reference, check_presets
from rltrain.config.registry import DEFAULT_TRAINER, settings_class
from rltrain.config.reward_signals import DEMO_PATH, RewardSignalSettings
from rltrain.config.self_play import SelfPlaySettings

MaxSteps = int | Literal["auto"]
USUAL_STEPS = 500000
USUAL_EVALUATION_INTERVAL = 50000


@frozen(kw_only=True)
class CloningSettings:
    """Also train the policy to copy demonstrations."""

    demo_path: str = setting(NOTHING, DEMO_PATH)
    steps: int = setting(0, "Steps over which cloning fades out; 0 never fades.", minimum=0)
    strength: float = setting(
        1.0, "Cloning's learning rate, as a multiple of `learning_rate`.", minimum=0
    )
    learning_rate_schedule: Schedule | None = setting(
        None,
        "How that rate changes. Null is `linear` if `steps` is set, else `constant`.",
        check=check_schedule,
    )
    samples_per_update: int = setting(
        0, "The most demonstrated steps that one pass uses; 0 is all.", minimum=0
    )
    num_epoch: int | None = setting(
        None, "Passes over the demonstrations in each update; null is 3.", minimum=1
    )
    batch_size: int | None = setting(None, "Steps in a batch; null is the trainer's.", minimum=1)


@frozen(kw_only=True)
class SensorChange:
    """How a sensor differs from the earlier agent's. Places count from 0, within one frame."""

    was: str | None = setting(None, "Its earlier name.")
    new: bool = setting(False, "If it matches no earlier sensor, it may be learned from scratch.")
    inserted: tuple[int, ...] | None = setting(
        None, "The positions of its new values, counting from 0.", minimum=0
    )
    removed: tuple[int, ...] | None = setting(
        None, "The earlier positions of the values that are gone.", minimum=0
    )
    rays: int | None = setting(
        None, "Its number of rays, if tags were added or removed at the end of the list.", minimum=1
    )


@frozen(kw_only=True)
class CarryOverSettings:
    """How an earlier agent is carried into a changed scene or network."""

    sensors: Mapping[str, SensorChange] = setting(
        Factory(dict), "What has changed in each sensor, under its present name."
    )
    anchor: float = setting(
        0.01,
        "How strongly a trainer with a replay buffer keeps the weights near the earlier agent's.",
        minimum=0,
    )
    teaching_steps: int = setting(
        20000,
        "If the earlier weights do not fit, the new agent imitates the earlier one for this many "
        "steps.",
        minimum=0,
    )


def check_wrappers(wrappers: tuple[Reference, ...]) -> str | None:
    return check_presets(wrappers, WRAPPER_PRESETS)


@frozen(kw_only=True)
class EvaluationSettings:
    """Score the policy now and then, on episodes that it does not learn from."""

    interval: int | None = setting(
        None,
        f"Steps between evaluations. Null is {USUAL_EVALUATION_INTERVAL} or, with `max_steps: "
        "auto`, as often as a small share of the time allows.",
        minimum=1,
    )
    episodes: int = setting(10, "Episodes in each evaluation.", minimum=1)
    measure: str | None = setting(
        None,
        "The score that picks the best model: `reward`, `success`, `elo` or the name of a "
        "statistic that the game sends. Null is `reward`, or `elo` under self-play.",
        check=check_measure("reward", "success", "elo"),
    )
    in_training: bool = setting(
        False, "Score the latest training episodes, and open no other copy of the environment."
    )
    env_kwargs: Mapping[str, Any] | None = setting(
        None, "Arguments of the environment; null is the ones used in training."
    )
    wrappers: tuple[Reference, ...] | None = setting(
        None,
        "Wrappers of the environment; null is the ones used in training.",
        check=check_wrappers,
    )

    @property
    def env_changes(self) -> dict[str, Any]:
        """The `env_settings` that evaluation has of its own."""
        own = {"env_kwargs": self.env_kwargs, "wrappers": self.wrappers}
        return {key: value for key, value in own.items() if value is not None}


@frozen(kw_only=True)
class StopSettings:
    """Stop before `max_steps`, at whichever of these comes first."""

    reward: float | None = setting(None, "Stop when the mean reward per episode reaches this.")
    success: float | None = setting(
        None, "Stop when this share of episodes succeeds.", minimum=0, maximum=1
    )
    elo: float | None = setting(None, "Stop when the self-play rating reaches this.")
    score: float | None = setting(None, "Stop when `evaluation.measure` reaches this.")
    patience: int | None = setting(
        None, "Stop after this many evaluations in a row without a new best score.", minimum=1
    )
    minutes: float | None = setting(None, "Stop after this many minutes of training.", above=0)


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
    max_steps: MaxSteps = setting(
        USUAL_STEPS,
        "Steps to train for, in total across resumes. `auto` trains until the score has stopped "
        "rising.",
        minimum=0,
    )
    time_horizon: int = setting(
        64,
        "How many of an agent's steps are gathered before the rest of its episode is estimated.",
        minimum=1,
    )
    summary_freq: int = setting(
        50000, "Steps between two points on the curves, and two lines in the console.", minimum=1
    )
    checkpoint_interval: int = setting(500000, "Steps between checkpoints.", minimum=1)
    keep_checkpoints: int = setting(5, "Numbered checkpoints kept; 0 or less keeps all.")
    even_checkpoints: bool = setting(
        False, "Make `checkpoint_interval` equal to `max_steps` over `keep_checkpoints`."
    )
    init_path: str | None = setting(None, "A `.pt` checkpoint or an `.onnx` model to start from.")
    carry_over: CarryOverSettings = setting(
        Factory(CarryOverSettings),
        "How to start from `init_path` or `initialize_from` if the agent has changed since.",
    )
    threaded: bool = setting(False, "Let the environment play on during updates.")
    self_play: SelfPlaySettings | None = setting(
        None, "Play against earlier copies of the policy. `{}` turns it on."
    )
    behavioral_cloning: CloningSettings | None = setting(
        None, "Also train the policy to copy the actions of demonstrations.", structural="shapes"
    )
    evaluation: EvaluationSettings | None = setting(
        None,
        "Score the policy now and then, and keep the best model. `max_steps: auto` does so anyway.",
    )
    stop: StopSettings | None = setting(None, "Conditions for stopping before `max_steps`.")
    model_graphs: bool = setting(
        False,
        "For debugging: write a diagram of how each loss is computed, in Graphviz's DOT format.",
    )

    def __attrs_post_init__(self) -> None:
        if self.even_checkpoints and self.keep_checkpoints > 0:
            interval = max(1, self.planned_steps // self.keep_checkpoints)
            object.__setattr__(self, "checkpoint_interval", interval)

    @property
    def is_auto(self) -> bool:
        """Whether it trains until its score has stopped rising."""
        return self.max_steps == "auto"

    @property
    def step_limit(self) -> float:
        """`max_steps` as a number, which is infinite for `auto`."""
        return math.inf if self.max_steps == "auto" else self.max_steps

    @property
    def planned_steps(self) -> int:
        """The length of the run, for what must know it in advance. `auto` counts as the default."""
        return USUAL_STEPS if self.max_steps == "auto" else self.max_steps

    @property
    def effective_evaluation(self) -> EvaluationSettings | None:
        """`evaluation`, or the one that comes with `max_steps: auto`."""
        return self.evaluation or (EvaluationSettings() if self.is_auto else None)

    @property
    def measure(self) -> str:
        """What it is scored by. Under self-play, the return stays flat as skill grows."""
        chosen = self.evaluation.measure if self.evaluation else None
        return chosen or ("elo" if self.self_play else "reward")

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
        """Whether it is evaluated, and by its rating."""
        return bool(self.effective_evaluation) and self.measure == "elo"
