"""Train reinforcement-learning agents from a YAML file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rltrain.config.settings import RunSettings

__all__ = ["train"]


def train(
    config: "str | Path | Mapping[str, Any] | RunSettings | None" = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    curriculum: str | Path | None = None,
    sampler: str | Path | None = None,
    side_channels: Sequence[Any] = (),
) -> dict[str, Any]:
    """Do what `rltrain run` does, and return the summary.

    `config` is a YAML file, its content as a dict, or settings. `overrides` maps dotted paths to
    values, like `--set`. Failures raise `rltrain.errors.RltrainError`.
    """
    # Imported here, since importing the package must not import torch.
    from rltrain.config.loading import load_settings, to_plain
    from rltrain.config.settings import RunSettings
    from rltrain.workflows.train import train

    source = to_plain(config) if isinstance(config, RunSettings) else config
    settings = load_settings(source, overrides=overrides, curriculum=curriculum, sampler=sampler)
    return train(settings, side_channels)
