"""The settings of one launch of a run. A resume keeps the flags and overrides of earlier ones."""

import logging
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from rltrain.config.credentials import Concealer
from rltrain.config.environment_kinds import kind_of
from rltrain.config.findings import Findings
from rltrain.config.loading import Source, load_settings, read_settings
from rltrain.config.nodes import Node
from rltrain.config.overrides import targets_of
from rltrain.config.registry import DEFAULT_TRAINER
from rltrain.config.settings import RunSettings
from rltrain.config.variables import unfilled_variables
from rltrain.config.yaml_text import format_inline, parse
from rltrain.errors import UsageError
from rltrain.models.trust import is_own_run, modules_named_by
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.stored_launch import Launch, read_launch, refuse_newer_config

logger = logging.getLogger(__name__)

EARLIER = "the run's earlier launch"  # as the source of an override, in messages
# These say what one launch does with the run, so the next does not inherit them.
OF_ONE_LAUNCH = ("checkpoint_settings", "debug")
# Whoever watches a Unity run with --inference chooses these anew, and gets the Editor by default.
OF_A_BUILD = (
    "engine_settings",
    "env_settings.env",
    "env_settings.env_args",
    "env_settings.num_envs",
)

File = str | Path | None


class Layers(NamedTuple):
    """A config, and what is laid over it."""

    config: Source
    overrides: Mapping[str, Node]
    curriculum: File
    sampler: File

    def over(self, overrides: Mapping[str, Node]) -> "Layers":
        """These layers, with earlier overrides between the config and their own."""
        earlier = {path: node for path, node in overrides.items() if path not in self.overrides}
        return self._replace(overrides={**earlier, **self.overrides})

    def load(self) -> RunSettings:
        config, overrides, curriculum, sampler = self
        try:
            return load_settings(
                config, overrides=overrides, curriculum=curriculum, sampler=sampler
            )
        except UsageError:
            if isinstance(config, str | Path):
                refuse_newer_config(Path(config))
            raise

    def settings(self) -> RunSettings:
        """The settings, read in silence. `load` reports their errors."""
        overrides = deepcopy(self.overrides)  # reading removes the keys that it has reported
        read, _ = read_settings(self.config, overrides, self.curriculum, self.sampler, Findings())
        return read

    def file_alone(self) -> Node:
        return read_settings(self.config, {}, None, None, Findings())[1]

    def record(self, file: Node) -> Launch:
        """What the run stores. Call `load` first, so that credentials get the same placeholders."""
        concealer, lasting = Concealer(), {}
        for path, node in self.overrides.items():
            if not _is_below(path, *OF_ONE_LAUNCH):
                concealer.conceal(node, path.rpartition(".")[2])  # if a later override hid it
                lasting[path] = _as_yaml(node)
        return Launch(
            overrides=lasting,
            config=_as_yaml(file),
            curriculum=str(self.curriculum) if self.curriculum else None,
            sampler=str(self.sampler) if self.sampler else None,
        )


def prepare_launch(
    config: Source,
    overrides: Mapping[str, Any],
    curriculum: File = None,
    sampler: File = None,
    *,
    may_extend: bool = True,
) -> tuple[RunSettings, Launch]:
    """Load the settings to train with, and say what the run is to store of this launch.

    A resume that `may_extend` the run goes past an earlier override of max_steps, once it is met.
    """
    given = {
        path: deepcopy(Node(None, "override", path=path).holding(value))
        for path, value in overrides.items()
    }
    layers = Layers(config, given, curriculum, sampler)
    start = layers.settings().checkpoint_settings
    folder = RunFolder(Path(start.results_dir, start.run_id))
    if start.resume and folder.configuration.is_file():
        try:
            return _resume(folder, layers, may_extend)
        except UsageError:
            refuse_newer_config(folder.configuration)
            raise
    if config is None and not start.resume:
        logger.warning(
            "No config file was given, so %s's built-in settings are used.", DEFAULT_TRAINER.upper()
        )
    return layers.load(), layers.record(layers.file_alone())


def _resume(folder: RunFolder, typed: Layers, may_extend: bool) -> tuple[RunSettings, Launch]:
    earlier = read_launch(folder)
    before = parse(earlier.config, Node(None, EARLIER), Findings())
    kept = {
        path: parse(text, Node(None, EARLIER, path=path), Findings())
        for path, text in earlier.overrides.items()
        if not _is_below(path, *typed.overrides)
    }
    stored = Layers(folder.shown(folder.configuration), kept, None, None)
    whole = typed._replace(
        curriculum=typed.curriculum or earlier.curriculum, sampler=typed.sampler or earlier.sampler
    )
    if typed.config is None or _is_same_file(typed.config, folder.configuration):
        # That file holds all that earlier launches have laid over the user's.
        own = typed._replace(config=stored.config)
        logger.info("Resuming with the run's own settings, %s.", own.config)
        layers, now = own.over(_place_of(typed.settings())), before
    else:
        now = typed.file_alone()
        if now.get("environment_parameters") and not before.get("environment_parameters"):
            whole = typed  # the old files have been converted into the config
        kept = dict(_unless_edited(kept, before, now))
        if may_extend:
            kept = _unless_met(kept, whole, folder)
        layers = whole.over(_for_watching(kept, whole))
        _log_kept(layers, typed)
    _require_consent(stored, typed, layers, folder)
    return layers.load(), whole.over(kept).record(now)


def has_finished(folder: RunFolder, settings: RunSettings) -> bool:
    """Whether each of the run's behaviours has reached its max_steps in these settings."""
    from rltrain.outputs.manifest import read_manifest  # imports torch

    manifest = read_manifest(folder)
    if not (manifest and manifest.checkpoints):
        return False
    entries = {
        x: settings.behaviors.get(x, settings.default_settings) for x in manifest.checkpoints
    }
    return all(
        entry and manifest.checkpoints[name][-1].steps >= entry.max_steps
        for name, entry in entries.items()
    )


def _unless_met(kept: dict[str, Node], layers: Layers, folder: RunFolder) -> dict[str, Node]:
    """After a short trial by `--set`, a resume trains on to the config's own max_steps."""
    others = {path: node for path, node in kept.items() if not path.endswith(".max_steps")}
    if (
        len(others) < len(kept)
        and has_finished(folder, layers.over(kept).settings())
        and not has_finished(folder, layers.over(others).settings())
    ):
        logger.info("The run has reached its earlier max_steps, so the config's counts.")
        return others
    return kept


def _for_watching(kept: Mapping[str, Node], layers: Layers) -> Mapping[str, Node]:
    """With --inference, a run that trained in a Unity build is watched where the user says."""
    settings = layers.over(kept).settings()
    if settings.checkpoint_settings.inference and _is_build(settings):
        return {path: node for path, node in kept.items() if not _is_below(path, *OF_A_BUILD)}
    return kept


def _log_kept(layers: Layers, typed: Layers) -> None:
    kept = [
        f"{path}={_as_yaml(node)}"
        for path, node in layers.overrides.items()
        if path not in typed.overrides
    ]
    if layers.curriculum != typed.curriculum:
        kept.append(f"--curriculum {layers.curriculum}")
    if layers.sampler != typed.sampler:
        kept.append(f"--sampler {layers.sampler}")
    if kept:
        logger.info("Kept from %s: %s. --set changes a setting.", EARLIER, ", ".join(kept))


def _unless_edited(kept: Mapping[str, Node], before: Node, now: Node) -> Iterator[tuple[str, Node]]:
    """The overrides, but for the settings that the user has since changed in the config."""
    removed = before.at("behaviors").entries.keys() - now.at("behaviors").entries.keys()
    gone = [["behaviors", name] for name in removed]
    for path, node in kept.items():
        targets = [keys for keys in targets_of(path, now) if keys[:2] not in gone]
        edited = [
            keys
            for keys in targets
            if keys in targets_of(path, before) and _value(before, keys) != _value(now, keys)
        ]
        if targets and not edited:
            yield path, node
            continue
        for keys in targets:
            if keys in edited:
                logger.info(
                    "%s has been edited in the config, so that value counts.", ".".join(keys)
                )
            else:
                yield ".".join(keys), node


def _value(tree: Node, keys: list[str]) -> Any:
    for key in keys:
        tree = {str(i): item for i, item in enumerate(tree.items)}.get(key) or tree.at(key)
    return tree.plain()


def _require_consent(stored: Layers, typed: Layers, layers: Layers, folder: RunFolder) -> None:
    """Refuse to take from someone else's run what the user's own config and flags do not name."""
    named = _reach(typed.settings())
    needs = [each for each in _reach(layers.settings()) if each not in named]
    if needs and not is_own_run(folder.path, stored.settings()):
        raise UsageError(
            f"{folder} is not on record as a run of yours, and its settings name "
            f"{', '.join(needs)}. If you trust them, give {stored.config} as the config."
        )


def _reach(settings: RunSettings) -> list[str]:
    """The code, programs, addresses and variables that training with these settings would use."""
    env = settings.env_settings
    names = [
        *sorted(modules_named_by(settings)),
        env.env if _is_build(settings) else None,
        " ".join(env.env_args or ()),
        env.cluster,
        env.host,
        *map(str, settings.callbacks),
        *(f"the variable {name}" for name in unfilled_variables(settings)),
    ]
    return [name for name in dict.fromkeys(names) if name]


def _place_of(typed: RunSettings) -> dict[str, Node]:
    """Overrides that point a saved config at its run, which may have been moved or renamed."""
    start = attrs.asdict(typed.checkpoint_settings)
    return {f"checkpoint_settings.{key}": Node(value, "override") for key, value in start.items()}


def _is_build(settings: RunSettings) -> bool:
    env = settings.env_settings.env
    return env is not None and kind_of(env).is_program


def _is_below(path: str, *others: str) -> bool:
    """Whether the path is one of the others, or leads into one."""
    return any(f"{path}.".startswith(f"{other}.") for other in others)


def _is_same_file(config: Source, path: Path) -> bool:
    return isinstance(config, str | Path) and Path(config).resolve() == path.resolve()


def _as_yaml(node: Node) -> str:
    return format_inline(node.plain())
