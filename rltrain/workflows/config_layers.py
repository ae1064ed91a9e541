"""A config together with the overrides and the old-style files that are laid over it."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import attrs
from attrs import Factory, frozen

from rltrain.config.findings import Findings
from rltrain.config.loading import Source, load_settings, read_settings
from rltrain.config.nodes import Node
from rltrain.config.settings import RunSettings
from rltrain.errors import UsageError
from rltrain.outputs.stored_settings import refuse_newer_config


@frozen
class ConfigLayers:
    """The arguments of `load_settings`, which can be looked at before they are loaded."""

    config: Source
    overrides: Mapping[str, Any] = Factory(dict)
    curriculum: str | Path | None = None
    sampler: str | Path | None = None

    def with_earlier(self, overrides: Mapping[str, Any]) -> "ConfigLayers":
        """These layers, with more overrides between the config and their own."""
        earlier = {path: value for path, value in overrides.items() if path not in self.overrides}
        return attrs.evolve(self, overrides={**earlier, **self.overrides})

    def load(self) -> RunSettings:
        try:
            return load_settings(
                self.config,
                overrides=self.overrides,
                curriculum=self.curriculum,
                sampler=self.sampler,
            )
        except UsageError:
            if isinstance(self.config, str | Path):
                refuse_newer_config(Path(self.config))
            raise

    def preview(self) -> RunSettings:
        """The settings, without any message or variable. One with an error holds its default."""
        overrides = deepcopy(self.overrides)  # reading removes the keys that it has reported
        read, _ = read_settings(self.config, overrides, self.curriculum, self.sampler, Findings())
        return read

    def config_tree(self) -> Node:
        """The config alone, in today's layout."""
        _, tree = read_settings(self.config, {}, None, None, Findings())
        return tree
