"""What `--demo` means: which behaviours learn from the recordings, and by which settings."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import ReplaySettings
from rltrain.config.nodes import Node
from rltrain.config.settings import RunSettings
from rltrain.errors import UsageError
from rltrain.specs import BehaviorSpec

# Many passes teach a few recordings at once, and fading lets the reward correct them.
CLONING = {"steps": 20_000, "num_epoch": 20, "samples_per_update": 1024}


def require_recordings(demo: Path) -> list[Path]:
    """The `.demo` files at this path, or none if it is a dataset. Refuses a path with neither."""
    from rltrain.environments.spaces.datasets import is_dataset
    from rltrain.training.trainers.demonstrations import demo_files  # which imports torch

    return [] if is_dataset(demo) else demo_files(demo)


def require_fit(demo: Path, specs: Mapping[str, BehaviorSpec]) -> None:
    """Refuse recordings that the behaviour which they are of could not learn from."""
    from rltrain.training.trainers.demonstrations import load_demonstrations

    name = recorded_behavior(demo, specs)
    load_demonstrations(demo, name, specs[name])


def recorded_behavior(demo: Path, names: Collection[str]) -> str:
    """The one of these behaviours that the recordings are of."""
    if len(names) == 1:
        return next(iter(names))
    from rltrain.environments.unity.demo_reader import read_demo

    files = require_recordings(demo)
    recorded = {read_demo(file).brain_name.partition("?team=")[0] for file in files}
    if len(recorded) != 1 or not recorded <= set(names):
        raise UsageError(
            f"--demo must hold recordings of one of the behaviors {', '.join(names)}, but {demo} "
            f"names {', '.join(sorted(recorded)) or 'none'}. To choose the behavior yourself, "
            "leave out --demo, and set that behavior's demo_path in a config."
        )
    return recorded.pop()


def demo_overrides(demo: Path, settings: RunSettings) -> dict[str, Node]:
    """The overrides with which a config's trainer learns from these recordings."""
    if settings.behaviors:
        name = recorded_behavior(demo, settings.behaviors)
        place, entry = f"behaviors.{name}", settings.behaviors[name]
    else:
        place, entry = "default_settings", settings.default_settings or BehaviorSettings()
    changes = _changes(entry, demo.as_posix())
    return {f"{place}.{path}": Node(None, "--demo").holding(x) for path, x in changes.items()}


def _changes(entry: BehaviorSettings, demo_path: str) -> dict[str, Any]:
    """Give the recordings to whatever imitates already. If nothing does, add what suits."""
    hyper = entry.hyperparameters
    replays = isinstance(hyper, ReplaySettings) and not hyper.sees_other_behaviors
    imitating = {
        "hyperparameters.demonstrations": getattr(hyper, "demonstrations", None),
        "behavioral_cloning": entry.behavioral_cloning,
        "reward_signals.gail": entry.reward_signals.get("gail"),
    }
    if any(imitating.values()):
        return {f"{path}.demo_path": demo_path for path, block in imitating.items() if block}
    if replays:
        return {"hyperparameters.demonstrations": {"demo_path": demo_path}}
    return {"behavioral_cloning": {"demo_path": demo_path, **CLONING}}
