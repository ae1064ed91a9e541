"""Grouping the runs that were started as seeds of one config, and finding how the groups differ."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rltrain.config.loading import to_plain
from rltrain.outputs.curve_reader import Point
from rltrain.workflows.report.runs import Run

# Settings that say nothing about how a run learns.
INCIDENTAL = re.compile(
    r"debug|env_settings\.(seed|base_port|host|timeout_wait)|.*\.sampler_parameters\.seed"
    r"|checkpoint_settings\.(?!initialize_from|inference).*"
)
BEFORE_SEED = r"(?:(?:^|[-_/ =])s?|seed)"  # so `v2` and `lr0.2` name no seed


class Config(NamedTuple):
    """A group of runs that have the same settings, apart from their seeds."""

    number: int
    name: str
    runs: Sequence[Run]
    settings: Mapping[str, str]  # as text, by dotted path

    def curves(self, behavior: str, tag: str) -> list[list[Point]]:
        """The curve of this tag from each run that has it."""
        found = (run.curves.get(behavior, {}).get(tag) for run in self.runs)
        return list(filter(None, found))


def group_seeds(runs: Sequence[Run]) -> list[Config]:
    """Group the runs that have the same settings, and names that differ only in their seeds.

    Settings alone would not do, since the game may have changed between two runs. Unfinished runs
    go apart, as they would cut the mean short.
    """
    groups: dict[object, list[Run]] = defaultdict(list)
    for run in runs:
        if run.curves:
            family, settings = _around_seed(run), frozenset(_flat_settings(run).items())
            groups[(family, settings, run.finished) if family else run].append(run)
    stems = Counter(map(_stem, groups.values()))
    configs = []
    for number, seeds in enumerate(groups.values()):
        name = _stem(seeds)
        if len(seeds) > 1 and (not name or stems[name] > 1):
            name = f"{seeds[0].name} and {len(seeds) - 1} more"
        configs.append(Config(number, name, seeds, _flat_settings(seeds[0])))
    return configs


def differences(configs: Sequence[Config]) -> dict[str, list[str | None]]:
    """Each config's value, or None, for the settings on which they do not all agree."""
    paths = dict.fromkeys(path for config in configs for path in config.settings)
    rows = {path: [config.settings.get(path) for config in configs] for path in paths}
    return {path: values for path, values in rows.items() if len(set(values)) > 1}


def _stem(seeds: Sequence[Run]) -> str:
    """The name that runs share: `ppo` for `ppo-seed10` and `ppo-seed11`."""
    shared = os.path.commonprefix([run.name for run in seeds])  # noqa: RUF071 (letters are meant)
    return shared if len(seeds) == 1 else re.sub(r"([-_ ./]+(seed|s)?[-_=]?)?\d*$", "", shared)


def _around_seed(run: Run) -> tuple[str, ...] | None:
    """The run's name before and after its own seed, or None if the name does not give the seed.

    `--seeds` and sweeps name their runs so, as in `ppo-3` and `trial-1/seed-3`.
    """
    if run.settings is None or (seed := run.settings.env_settings.seed) < 0:
        return None
    found = re.fullmatch(rf"(.*{BEFORE_SEED})0*{seed}((?:[-_/ ].*)?)", run.name, re.IGNORECASE)
    return found.groups() if found else None


def _flat_settings(run: Run) -> dict[str, str]:
    if run.settings is None:
        return {}
    plain = to_plain(run.settings)
    default = plain.pop("default_settings")
    plain["behaviors"] = {name: plain["behaviors"].get(name, default) for name in run.curves}
    leaves = {path: text for path, text in _leaves(plain) if not INCIDENTAL.fullmatch(path)}
    return {"trained with": run.tool} | leaves


def _leaves(value: Any, *keys: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _leaves(child, *keys, str(key))
    elif value is not None:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        yield ".".join(keys), text
