"""The settings of a whole run."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from collections.abc import Mapping
from typing import Any, Literal, Self

from attrs import Factory, evolve, frozen

from rltrain.config.behavior import BehaviorSettings, check_wrappers
from rltrain.config.fields import setting
from rltrain.config.names import check_folder_name, check_run_id
from rltrain.config.parameters import ParameterSettings
from rltrain.config.references import CALLBACK_PRESETS, Reference, check_presets


@frozen(kw_only=True)
class AgentSettings:
    """The role of some PettingZoo agents. What is left out is guessed from their names."""

    behavior: str | None = setting(None, "The behaviour that plays them.", check=check_folder_name)
    team: int | None = setting(None, "Their side in self-play.", minimum=0, maximum=1_000_000)
    group: int | None = setting(
        None, "Agents of one group cooperate; 0 is none.", minimum=0, maximum=1_000_000
    )


# The env_settings that say what a Python environment's task is.
TASK_SETTINGS = (
    "env",
    "env_kwargs",
    "agents",
    "wrappers",
    "uint8_observations",
    "action_masks",
    "action_bounds",
)


@frozen(kw_only=True)
class EnvSettings:
    """Which environment to train in, and how many copies of it."""

    env: str | None = setting(
        None,
        "`gym:ID`, `pettingzoo:MODULE`, `pettingzoo:ID`, `python:MODULE:NAME`, `builtin:NAME` or "
        "the path of a Unity build; null is the Unity Editor. `env_path` is read as the same.",
    )
    env_kwargs: Mapping[str, Any] = setting(Factory(dict), "Arguments of a Python environment.")
    wrappers: tuple[Reference, ...] = setting(
        (),
        "Wrappers around each copy of a Python environment, innermost first: dotted names, or "
        "`atari`.",
        check=check_wrappers,
    )
    uint8_observations: Literal["pixels", "codes"] = setting(
        "pixels",
        "What a Gymnasium image of bytes holds: `pixels`, which are divided by 255, or `codes`, "
        "such as tile numbers, which are not.",
    )
    action_masks: bool = setting(
        True, "Read the key `action_mask` or the method `action_masks()` as the allowed actions."
    )
    action_bounds: tuple[float, float] | None = setting(
        None, "The lowest and highest action, where a Gymnasium Box has no bound of its own."
    )
    agents: Mapping[str, AgentSettings] = setting(
        Factory(dict), "The `behavior`, `team` and `group` of PettingZoo agents, by name or glob."
    )
    env_args: tuple[str, ...] | None = setting(None, "Command-line arguments of a Unity build.")
    num_envs: int = setting(1, "Copies of the environment.", minimum=1)
    num_workers: int | None = setting(
        None,
        "Extra processes that run the copies. 0 is none, and null lets rltrain choose.",
        minimum=0,
    )
    cluster: str | None = setting(None, "The address of a Ray cluster, on which the workers run.")
    num_areas: int = setting(
        1,
        "Areas that a scene's Training Area Replicator makes, in place of the number in its "
        "Inspector. Other scenes ignore it, as the Editor does unless Build Only is off.",
        minimum=1,
    )
    max_episode_steps: int | None = setting(
        None,
        "Cut episodes off after this many steps; null keeps the environment's limit.",
        minimum=1,
    )
    seed: int = setting(-1, "Seed of the run; -1 draws one.", minimum=-1, maximum=2**31 - 1)
    host: str = setting("localhost", "The address on which to listen for Unity.")
    base_port: int = setting(
        5005, "Port of the first Unity build; the others follow it.", minimum=0, maximum=65535
    )
    editor_port: int | None = setting(
        None, "The Editor Port in Unity's Project Settings; null is 5004.", minimum=1, maximum=65535
    )
    timeout_wait: int = setting(60, "Seconds to wait for an environment to answer.", minimum=1)
    float_image_order: Literal["hwc", "chw"] | None = setting(
        None,
        "How Unity sends uncompressed images: pixel by pixel (`hwc`), or channel by channel "
        "(`chw`). Null follows the version of its ML-Agents package.",
    )
    max_lifetime_restarts: int = setting(
        10,
        "How often each copy may be restarted after it crashes or hangs; -1 is unlimited.",
        minimum=-1,
    )
    restarts_rate_limit_n: int = setting(
        1, "How often each copy may be restarted within one period; -1 is unlimited.", minimum=-1
    )
    restarts_rate_limit_period_s: int = setting(60, "That period, in seconds.", minimum=0)


@frozen(kw_only=True)
class EngineSettings:
    """How Unity runs."""

    width: int = setting(84, "Width of a build's window, in pixels.", minimum=0)
    height: int = setting(84, "Height of a build's window, in pixels.", minimum=0)
    quality_level: int = setting(5, "Unity's quality level.")
    time_scale: float = setting(
        20.0,
        "How much faster the game's time runs: at least 1, and in the Editor at most 100. To watch "
        "in real time, set it to 1 and `capture_frame_rate` to 0.",
        minimum=0,
    )
    target_frame_rate: int = setting(-1, "Frames per second; -1 is unlimited.", minimum=-1)
    capture_frame_rate: int = setting(60, "Frames per simulated second; 0 follows the clock.")
    no_graphics: bool = setting(False, "Run builds without rendering.")
    no_graphics_monitor: bool = setting(False, "Let only the first build render.")


@frozen(kw_only=True)
class CheckpointSettings:
    """Where results go, and what the run starts from."""

    run_id: str = setting("ppo", "The run's folder inside `results_dir`.", check=check_run_id)
    results_dir: str = setting("results", "The folder that holds all runs.")
    initialize_from: str | None = setting(
        None, "The id of a run whose weights to start from, at step 0.", check=check_run_id
    )
    resume: bool = setting(False, "Go on from this run's checkpoint.")
    force: bool = setting(
        False, "Start anew although the run's folder exists. Only `--force` or Python can set it."
    )
    inference: bool = setting(
        False, "Act without learning. For a trained agent, add `resume` or `initialize_from`."
    )
    require_onnx: bool = setting(
        True,
        "A run fails if it cannot write its `.onnx` model. Set false to train a network that "
        "cannot be exported.",
    )


@frozen(kw_only=True)
class TorchSettings:
    """Where the networks are computed."""

    device: str | None = setting(None, "A torch device, such as `cpu` or `cuda:0`; null chooses.")
    dtype: Literal["float32", "float64"] = setting(
        "float32", "The precision of the networks' numbers."
    )
    mixed_precision: bool | None = setting(
        None,
        "Compute large updates in bfloat16, if the device has it. With null, only a CPU does, and "
        "only for networks whose inputs are all pixels or normalised.",
    )
    threads: int | None = setting(None, "Threads for computing; null chooses.", minimum=1)


@frozen(kw_only=True)
class RunSettings:
    """The top level of a config."""

    default_settings: BehaviorSettings | None = setting(
        None,
        "Settings that every behaviour inherits. Behaviours that are not listed train with these.",
    )
    behaviors: Mapping[str, BehaviorSettings] = setting(Factory(dict), "Behaviours, by name.")
    env_settings: EnvSettings = setting(Factory(EnvSettings), "The environment.")
    engine_settings: EngineSettings = setting(Factory(EngineSettings), "Unity's engine.")
    environment_parameters: Mapping[str, ParameterSettings] = setting(
        Factory(dict), "Values sent to the environment, by name."
    )
    checkpoint_settings: CheckpointSettings = setting(
        Factory(CheckpointSettings), "Results and resuming."
    )
    torch_settings: TorchSettings = setting(
        Factory(TorchSettings), "The device that computes, and its precision."
    )
    callbacks: tuple[Reference, ...] = setting(
        (),
        "Dotted names, `wandb` or `mlflow`, which are told how the run goes.",
        check=lambda callbacks: check_presets(callbacks, CALLBACK_PRESETS),
    )
    debug: bool = setting(False, "Log in detail, and show tracebacks.")

    @property
    def entries(self) -> list[BehaviorSettings]:
        """The settings of every listed behaviour, and `default_settings` if there are any."""
        return [each for each in (self.default_settings, *self.behaviors.values()) if each]

    def with_env(self, **changes: Any) -> Self:
        return evolve(self, env_settings=evolve(self.env_settings, **changes))
