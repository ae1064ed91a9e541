"""The `.pt` file: all that one behaviour has learned, with what is needed to rebuild it."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import cattrs
import torch
from attrs import Factory, frozen
from torch import Tensor

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.loading import behavior_from_plain, settings_from_plain, to_plain
from rltrain.config.parameters import ParameterSettings
from rltrain.config.settings import EnvSettings
from rltrain.errors import UsageError
from rltrain.specs import BehaviorSpec

FORMAT_VERSION = 1
RUN_WIDE = ("env_settings", "environment_parameters")


@frozen(kw_only=True)
class Checkpoint:
    behavior: str
    spec: BehaviorSpec
    settings: BehaviorSettings
    env_settings: EnvSettings
    parameters: Mapping[str, ParameterSettings] = Factory(dict)  # each with its present lesson
    state: Mapping[str, Tensor]  # weights, normalisers and optimisers; the policy's under `policy.`
    progress: Mapping[str, Any]  # counters and random state

    def to_bytes(self) -> bytes:
        content = {
            "format_version": FORMAT_VERSION,
            "behavior": self.behavior,
            "spec": attrs.asdict(self.spec),
            "settings": to_plain(self.settings),
            "env_settings": to_plain(self.env_settings),
            "environment_parameters": to_plain(self.parameters),
            "state": dict(self.state),
            "progress": dict(self.progress),
        }
        buffer = io.BytesIO()
        torch.save(content, buffer)
        return buffer.getvalue()

    @classmethod
    def from_content(cls, content: Mapping[str, Any], path: Path) -> "Checkpoint":
        if "format_version" not in content:
            raise UsageError(f"{path} is not a checkpoint that rltrain wrote.")
        if content["format_version"] != FORMAT_VERSION:
            raise UsageError(f"{path} was written by a newer rltrain. Upgrade to read it.")
        try:
            run = settings_from_plain({key: content[key] for key in RUN_WIDE})
            return cls(
                behavior=content["behavior"],
                spec=cattrs.structure(content["spec"], BehaviorSpec),
                settings=behavior_from_plain(content["settings"]),
                env_settings=run.env_settings,
                parameters=run.environment_parameters,
                state=dict(content["state"]),
                progress=dict(content["progress"]),
            )
        except (KeyError, TypeError, ValueError, cattrs.BaseValidationError) as error:
            raise UsageError(f"{path} is damaged: {error!r}.") from error


def read_content(path: Path) -> Mapping[str, Any]:
    """The tensors and plain data in a `.pt` file. No code in it is run."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise UsageError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
    except Exception as error:  # torch raises whatever its unpickler happens to meet
        raise UsageError(f"{path} is damaged, or is not a checkpoint.") from error
    if not isinstance(content, Mapping):
        raise UsageError(f"{path} is not a checkpoint.")
    return content


def read_checkpoint(path: Path) -> Checkpoint:
    return Checkpoint.from_content(read_content(path), path)
