"""Names of a user's classes and functions in a config: wrappers, networks and callbacks."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

# Short names for what rltrain brings itself.
PRESETS = {
    "atari": "rltrain.environments.gym.atari.preprocessed",
    "mlflow": "rltrain.outputs.trackers.MLflow",
    "wandb": "rltrain.outputs.trackers.WeightsAndBiases",
}
WRAPPER_PRESETS, CALLBACK_PRESETS = ("atari",), ("mlflow", "wandb")


@dataclass(frozen=True)
class Reference:
    """`module.name` or a preset, with keyword arguments. Reading one imports nothing."""

    name: str
    keywords: Mapping[str, Any] = field(default_factory=dict)
    place: str = field(default="", compare=False)  # the file, line and key at which it was written

    def __str__(self) -> str:
        return f"{self.name} with {dict(self.keywords)}" if self.keywords else self.name

    @property
    def module(self) -> str | None:
        """The module that calling it imports. None for a preset."""
        return self.name.rpartition(".")[0] or None

    @property
    def label(self) -> str:
        """How a message begins that is about it."""
        return f"{self.place}: {self.name}" if self.place else self.name


def check_presets(references: Iterable[Reference], presets: Collection[str] = ()) -> str | None:
    """Say why one of the names is neither dotted nor among these presets."""
    for each in references:
        if not each.module and each.name not in presets:
            choices = "".join(f", or {name}" for name in presets)
            return f"{each.name} needs its module, as in my_module.{each.name}{choices}"
    return None
