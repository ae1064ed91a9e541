"""Train reinforcement-learning agents from a YAML file."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, cast

if TYPE_CHECKING:
    from rltrain.config.settings import RunSettings
    from rltrain.environments.interface import Environment
    from rltrain.environments.unity.side_channels import SideChannel
    from rltrain.environments.views.as_gymnasium import GymnasiumView
    from rltrain.environments.views.as_pettingzoo import ParallelView
    from rltrain.workflows.eval_setup import PlayOptions
    from rltrain.workflows.predictor import Predictor

__all__ = [
    "BehaviorSummary",
    "Summary",
    "evaluate",
    "load",
    "make_gymnasium",
    "make_pettingzoo",
    "train",
]


class BehaviorSummary(TypedDict):
    steps: int
    episodes: int
    gradient_steps: int
    mean_reward: float | None  # of the last 100 training episodes


class Summary(TypedDict):
    stopped_because: Literal["max_steps", "plateau", "reward", "patience", "minutes", "interrupted"]
    seconds: float
    behaviors: dict[str, BehaviorSummary]


def train(
    config: "str | Path | Mapping[str, Any] | RunSettings | None" = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    demo: str | Path | None = None,
    curriculum: str | Path | None = None,
    sampler: str | Path | None = None,
    side_channels: "Sequence[SideChannel]" = (),
    environment: "Callable[[], Environment] | None" = None,
    callbacks: Sequence[object] = (),
) -> Summary:
    """Do what `rltrain run` does, and return the summary.

    `config` is a YAML file, its content as a dict, or settings. Without one, it is chosen as by
    `init`. `overrides` maps dotted paths to values, like `--set`, and `demo` is `--demo`.
    `environment` takes the place of `env_settings.env`: it is called once for training, and once
    more for each behaviour that is evaluated. `callbacks` are told how the run goes. Failures raise
    `rltrain.errors.RltrainError`.
    """
    # Imported here, since importing the package must not import torch.
    from rltrain.config.loading import to_source
    from rltrain.config.settings import RunSettings
    from rltrain.environments.checked import EnvironmentFactory
    from rltrain.workflows.chosen_config import chosen_config
    from rltrain.workflows.config_layers import ConfigLayers
    from rltrain.workflows.launch import prepare_launch
    from rltrain.workflows.train import train

    maker = None if environment is None else EnvironmentFactory(environment)
    if maker:
        overrides = {**(overrides or {}), "env_settings.env": maker.label}
    source = to_source(config) if isinstance(config, RunSettings) else config
    given = ConfigLayers(source, overrides or {}, curriculum, sampler)
    recordings = None if demo is None else Path(demo)
    with chosen_config(given, recordings, side_channels, maker) as (layers, opened):
        settings, launch = prepare_launch(
            layers.config, layers.overrides, curriculum, sampler, demo=recordings
        )
        if maker:
            maker.check_settings(settings)
        summary = train(
            settings,
            side_channels,
            make_environment=maker,
            opened=opened,
            callbacks=callbacks,
            launch=launch,
        )
    return cast(Summary, summary)


def evaluate(
    model: str | Path,
    *,
    episodes: int | None = None,
    seed: int = 0,
    overrides: Mapping[str, Any] | None = None,
    video: str | Path | None = None,
    against: str | Path | None = None,
    measure: str | None = None,
    at_least: float | None = None,
    baseline: str | Path | None = None,
    over: Mapping[str, Sequence[float]] | None = None,
    **options: "Unpack[PlayOptions]",
) -> dict[str, dict[str, Any]]:
    """Do what `rltrain eval` does, and return what its `--json` prints.

    With `at_least` or `baseline`, each behaviour's `passed` says whether the checks hold.
    `options` are `samples`, `others`, `imports` and `allow_variables`.
    """
    from rltrain.workflows.evaluate import evaluate

    return evaluate(
        model,
        episodes=episodes,
        seed=seed,
        overrides=overrides,
        video=video,
        against=against,
        measure=measure,
        at_least=at_least,
        baseline=baseline,
        over=over,
        **options,
    )


def load(
    model: str | Path,
    behavior: str | None = None,
    *,
    imports: Collection[str] = (),
    allow_variables: Collection[str] = (),
) -> "Predictor":
    """The policy in a run's folder, a `.pt` or an `.onnx`, with a method `predict`.

    `behavior` chooses among those of a run. `imports` names the modules, and `allow_variables` the
    environment variables, that its networks may use if it is not in a run that you trained.
    """
    from rltrain.workflows.predictor import load

    return load(Path(model), behavior, imports, allow_variables)


def make_gymnasium(
    env: str | Path | None = None, *, side_channels: "Sequence[SideChannel]" = (), **settings: Any
) -> "GymnasiumView":
    """Anything that `--env` takes and that has one agent, as a `gymnasium.Env`.

    `settings` are keys of `env_settings` or `engine_settings`, or `environment_parameters`.
    """
    from rltrain.environments.views.as_gymnasium import GymnasiumView
    from rltrain.workflows.make_env import open_roster

    return GymnasiumView(open_roster(env, side_channels, settings))


def make_pettingzoo(
    env: str | Path | None = None, *, side_channels: "Sequence[SideChannel]" = (), **settings: Any
) -> "ParallelView":
    """As `make_gymnasium`, for any number of agents, as a PettingZoo `ParallelEnv`."""
    from rltrain.environments.pettingzoo.factory import require_pettingzoo
    from rltrain.workflows.make_env import open_roster

    require_pettingzoo("make_pettingzoo")
    from rltrain.environments.views.as_pettingzoo import ParallelView

    return ParallelView(open_roster(env, side_channels, settings))
