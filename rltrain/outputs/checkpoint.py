"""The `.pt` file: all that one behaviour has learned, with what is needed to rebuild it."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, Required, TypedDict

import attrs
import torch
from attrs import Factory, frozen
from torch import Tensor

from rltrain import formats
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.loading import behavior_from_plain, settings_from_plain, to_plain
from rltrain.config.parameters import ParameterSettings
from rltrain.config.settings import EnvSettings
from rltrain.errors import UsageError
from rltrain.outputs.files import retry
from rltrain.outputs.validation import Count, RandomState, verified, verify_zip
from rltrain.specs import BehaviorSpec

RUN_WIDE = ("env_settings", "environment_parameters")


class _StoredEvaluations(TypedDict):
    """The evaluation record. Stored files have it under the key `standing`."""

    lessons: dict[str, Count]
    best: float | None
    since_best: Count
    count: NotRequired[Count]
    best_episodes: NotRequired[Count]
    best_variance: NotRequired[float]
    mean_variance: NotRequired[float]
    best_is_better: NotRequired[bool]


_StoredScore = tuple[float, float, Count]  # mean, variance and episodes


class _Curve(TypedDict):
    measure: str
    start: Count
    points: list[tuple[Count, _StoredScore]]
    pending: _StoredScore
    first: _StoredScore
    random_episodes: NotRequired[Count]
    next_point: Count
    next_evaluation: Count
    is_stalled: bool
    has_collapsed: bool
    target_step: Count | None
    finish: tuple[Count, Count] | None


class _GameRecord(TypedDict):
    """Of simultaneous self-play. A player is a snapshot's number, or a fixed opponent's name."""

    numbers: list[Count]
    scores: list[tuple[int | str, float]]
    games: list[tuple[Count, int | str, Count, Count, Count]]  # two players, wins, draws, losses
    rounds: Count
    best: Count
    best_is_better: bool
    curve: list[tuple[Count, float]]


class _SelfPlay(TypedDict):
    rating: float
    pool: list[tuple[dict[str, Tensor], float]]
    saved_at: Count
    led_from: NotRequired[Count]
    record: NotRequired[_GameRecord]
    rating_is_void: NotRequired[bool]


class _Protection(TypedDict, total=False):
    ramp: tuple[Count, Count]
    anchor: Tensor


class _Distillation(TypedDict):
    teacher: dict[str, Any]  # which is checked as it is built
    first_step: Count
    optimizer: dict[str, Tensor]


class _Progress(TypedDict, total=False):
    steps: Required[Count]
    episodes: Count
    gradient_steps: Count
    returns: list[float]
    successes: list[float]  # in version 1; now among the next
    measured: dict[str, list[float]]  # the latest results, by the name of a game's statistic
    curve: _Curve | None
    has_group_rewards: bool
    lessons_of_returns: dict[str, Count] | None
    standing: _StoredEvaluations
    self_play: _SelfPlay | None
    random: RandomState
    statistics: dict[str, tuple[float, Count, list[float]]]  # gathered since the last summary
    earlier_steps: Count  # of the runs that it was carried over from
    observation_means: dict[Count, list[float]]  # by the number of a vector sensor
    highest_rate: float | None  # the ceiling that `max_kl` has put on the learning rate
    protection: dict[str, _Protection]  # by optimiser, of weights that were carried over
    distillation: _Distillation | None
    turns: Count  # this and the next are of a trainer with a critic for each agent
    critic_updates: list[Count]


class _Content(TypedDict):
    """What a file must hold, besides its settings."""

    behavior: str
    spec: BehaviorSpec
    state: dict[str, Tensor]
    progress: _Progress


@frozen(kw_only=True)
class Checkpoint:
    """One behaviour's weights, progress, spec and settings, as its `.pt` file holds them."""

    behavior: str
    spec: BehaviorSpec
    settings: BehaviorSettings
    env_settings: EnvSettings
    parameters: Mapping[str, ParameterSettings] = Factory(dict)  # each with its present lesson
    state: Mapping[str, Tensor]  # weights, normalisers and optimisers; the policy's under `policy.`
    progress: Mapping[str, Any]  # counters and random state

    @property
    def steps(self) -> int:
        return self.progress["steps"]

    def to_bytes(self) -> bytes:
        content = {
            "behavior": self.behavior,
            "spec": attrs.asdict(self.spec),
            "settings": to_plain(self.settings),
            "env_settings": to_plain(self.env_settings),
            "environment_parameters": to_plain(self.parameters),
            "state": {key: tensor.cpu() for key, tensor in self.state.items()},
            "progress": dict(self.progress),
        }
        buffer = io.BytesIO()
        torch.save(formats.CHECKPOINT.stamped(content), buffer)
        return buffer.getvalue()

    @classmethod
    def from_content(cls, content: Mapping[str, Any], path: Path) -> "Checkpoint":
        if "format_version" not in content:
            raise UsageError(f"{path} is not a checkpoint that rltrain wrote.")
        try:
            content = formats.CHECKPOINT.upgraded(content, path)
            valid = verified(content, _Content)
            run = settings_from_plain({key: content[key] for key in RUN_WIDE})
            return cls(
                behavior=valid["behavior"],
                spec=valid["spec"],
                settings=behavior_from_plain(content["settings"]),
                env_settings=run.env_settings,
                parameters=run.environment_parameters,
                state=valid["state"],
                progress=valid["progress"],
            )
        except formats.NewerFormat:
            raise
        except (AttributeError, KeyError, TypeError, ValueError, UsageError) as error:
            raise UsageError(f"{path} is damaged: {error}") from error


def read_content(path: Path) -> Mapping[str, Any]:
    """The tensors and plain data in a `.pt` file. No code in it is run."""
    try:
        file = retry(lambda: path.open("rb"))
    except OSError as error:
        raise UsageError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
    try:
        with file:
            verify_zip(file)
            content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises whatever its unpickler happens to meet
        raise UsageError(f"{path} is damaged, or is not a checkpoint.") from error
    if not isinstance(content, Mapping):
        raise UsageError(f"{path} is not a checkpoint.")
    return content


def read_checkpoint(path: Path) -> Checkpoint:
    return Checkpoint.from_content(read_content(path), path)
