"""Reading a sweep's file, which names a base config, the settings to search, and a budget."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
from attrs import NOTHING, Factory, frozen

from rltrain.config.environment_kinds import kind_of
from rltrain.config.fields import setting
from rltrain.config.findings import Findings, suggest
from rltrain.config.loading import read_settings
from rltrain.config.nodes import Node
from rltrain.config.reader import Reader
from rltrain.config.settings import RunSettings
from rltrain.config.space import MOST_SETTINGS, Dimension, Space, fit_space, read_dimension
from rltrain.config.variables import with_variables
from rltrain.config.yaml_text import format_yaml, read_file
from rltrain.errors import UsageError

MOST_PARALLEL = 256
SEED_SPACING = 1000  # Unity's copies take the seeds that follow their run's


def _check_size(space: Space) -> str | None:
    return None if 1 <= len(space) <= MOST_SETTINGS else f"needs from 1 to {MOST_SETTINGS} settings"


@frozen(kw_only=True)
class Budget:
    """The limits on a sweep's trials and time."""

    trials: int = setting(20, "Combinations to try.", minimum=1, maximum=10_000)
    minutes: float | None = setting(None, "No new trial begins after this many minutes.", above=0)
    run_minutes: float | None = setting(None, "A run that takes longer fails.", above=0)


@frozen(kw_only=True)
class SweepSettings:
    """The top level of a sweep's file."""

    base: str = setting(NOTHING, "The config that each trial changes.")
    curriculum: str | None = setting(None, "An old curriculum that goes with it.")
    sampler: str | None = setting(None, "An old sampler file that goes with it.")
    set: Mapping[str, Any] = setting(Factory(dict), "Fixed changes to the base, by dotted path.")
    search: Space = setting(NOTHING, "Ranges and choices, by dotted path.", check=_check_size)
    budget: Budget = setting(Factory(Budget), "When the search ends.")
    parallel: int = setting(1, "Runs at a time.", minimum=1, maximum=MOST_PARALLEL)
    prune: bool = setting(True, "Stop trials that fall behind.")
    seeds: int = setting(2, "Runs in each trial.", minimum=1, maximum=100)
    finalists: int = setting(
        3, "How many of the best trials run again, along with the base.", minimum=1, maximum=100
    )
    final_seeds: int = setting(5, "Runs of each finalist, with new seeds.", minimum=1, maximum=100)
    episodes: int = setting(20, "Episodes that score a run.", minimum=1, maximum=10**6)
    behavior: str | None = setting(None, "Whose score counts; null is the mean of all.")
    seed: int = setting(
        0, "The seed of the search, and of the first run.", minimum=0, maximum=10**9
    )

    @property
    def trial_seeds(self) -> range:
        return self._all_seeds[: self.seeds]

    @property
    def fresh_seeds(self) -> range:
        return self._all_seeds[self.seeds :][: self.final_seeds]

    @property
    def _all_seeds(self) -> range:
        return range(self.seed, 2**31, SEED_SPACING)


@frozen
class Sweep:
    """A loaded sweep: its own settings, and the base config that each trial changes."""

    settings: SweepSettings
    config: dict[str, Any]  # the base in today's layout, with the fixed changes made
    base: RunSettings

    def yaml_with(self, values: Mapping[str, Any]) -> str:
        _, tree = read_settings(self.config, values, None, None, Findings())
        return format_yaml(tree.plain())


def load_sweep(path: Path, overrides: Mapping[str, Any] | None = None) -> Sweep:
    """Read the file and try its paths and values on the base, which `overrides` change."""
    findings = Findings()
    try:
        return _read(path, overrides or {}, findings)
    finally:
        findings.log_remarks()


def _read(path: Path, overrides: Mapping[str, Any], findings: Findings) -> Sweep:
    root = read_file(path, findings)
    if root.get("behaviors") and not root.get("base"):
        raise UsageError(f"{path} is a run's config. A sweep's file names one as its `base`.")
    reader = Reader(findings)
    reader.hook(lambda kind: kind == Dimension, lambda node, _: read_dimension(reader, node))
    reader.conceal(root.at("search"))
    settings: Any = reader.read_or(root, SweepSettings, None)
    findings.raise_errors()

    files = {}
    for key in "base", "curriculum", "sampler":
        name = getattr(settings, key)
        files[key] = file = None if name is None else path.parent / name
        if file and not file.exists():
            findings.error(root.at(key), f"there is no {file}; give its path from this file")
    findings.raise_errors()

    def read(values: Mapping[str, Any]) -> tuple[RunSettings, Node]:
        layers = {**root.at("set").entries, **overrides, **values}
        return read_settings(files["base"], layers, files["curriculum"], files["sampler"], findings)

    base, tree = read({})
    tree.at("checkpoint_settings").entries.pop("force", None)  # the sweep decides that
    config = tree.plain()
    findings.raise_errors()
    if not kind_of(base.env_settings.env).has_copies:
        cause = "trains in the Unity Editor, which a sweep cannot start; name a build with --env"
        findings.error(root.at("base"), cause)
    if settings.behavior not in (None, *base.behaviors) and not base.default_settings:
        hint = suggest(settings.behavior, base.behaviors)
        findings.error(root.at("behavior"), f"the base has no such behaviour; {hint}")
    space = fit_space(settings.search, root.at("search"), lambda values: read(values)[0], findings)
    findings.raise_errors()
    # The variables are read here, since a run may go to another machine.
    return with_variables(Sweep(attrs.evolve(settings, search=space), config, base))
