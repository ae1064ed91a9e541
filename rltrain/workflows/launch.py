"""Choosing the settings of a launch, which is one start or resume of a run.

A resume keeps the flags and overrides of the run's earlier launches.
"""

import logging
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import attrs

from rltrain.config.credentials import Concealer
from rltrain.config.environment_kinds import kind_of
from rltrain.config.findings import Findings
from rltrain.config.loading import Source
from rltrain.config.nodes import Node
from rltrain.config.overrides import targets_of
from rltrain.config.settings import RunSettings
from rltrain.config.variables import unfilled_variables
from rltrain.config.yaml_text import format_inline, parse
from rltrain.errors import UsageError
from rltrain.models.trust import is_own_run, modules_named_by
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.stored_settings import LaunchInputs, read_launch_inputs, refuse_newer_config
from rltrain.workflows.config_layers import ConfigLayers
from rltrain.workflows.demo_flag import demo_overrides

logger = logging.getLogger(__name__)

EARLIER = "the run's earlier launch"  # as the source of an override, in messages
# Whoever watches a Unity run with --inference chooses these anew. The values give the Editor.
IN_THE_EDITOR: dict[str, Any] = {
    "engine_settings": {},
    "env_settings.env": None,
    "env_settings.env_args": None,
    "env_settings.num_envs": 1,
    "env_settings.num_workers": None,
    "env_settings.cluster": None,
}


def prepare_launch(
    config: Source,
    overrides: Mapping[str, Any],
    curriculum: str | Path | None = None,
    sampler: str | Path | None = None,
    *,
    demo: Path | None = None,
    may_extend: bool = True,
) -> tuple[RunSettings, LaunchInputs]:
    """Load the settings to train with, and say what the run is to store of this launch.

    With `may_extend`, a resume drops an earlier override of max_steps that the run has reached.
    """
    layers = ConfigLayers(config, _as_nodes(overrides), curriculum, sampler)
    start = layers.preview().checkpoint_settings
    folder = RunFolder(Path(start.results_dir, start.run_id))
    resumes = start.resume and folder.configuration.is_file()
    if demo:
        trained = attrs.evolve(layers, config=config or folder.configuration) if resumes else layers
        layers = layers.with_earlier(demo_overrides(demo, trained.preview()))
    if resumes:
        try:
            return _resume(folder, layers, may_extend)
        except UsageError:
            refuse_newer_config(folder.configuration)
            raise
    return layers.load(), _inputs(layers, layers.config_tree())


def _resume(
    folder: RunFolder, typed: ConfigLayers, may_extend: bool
) -> tuple[RunSettings, LaunchInputs]:
    earlier = read_launch_inputs(folder)
    earlier_config = parse(earlier.config, Node(None, EARLIER), Findings())
    kept = {
        path: parse(text, Node(None, EARLIER, path=path), Findings())
        for path, text in earlier.overrides.items()
        if not _is_below(path, *typed.overrides)
    }
    stored = ConfigLayers(folder.shown(folder.configuration), kept)
    with_files = attrs.evolve(
        typed,
        curriculum=typed.curriculum or earlier.curriculum,
        sampler=typed.sampler or earlier.sampler,
    )
    if typed.config is None or _is_same_file(typed.config, folder.configuration):
        # That file holds all that earlier launches have laid over the user's.
        logger.info("Resuming with the run's own settings, %s.", stored.config)
        config, layers = earlier_config, attrs.evolve(typed, config=stored.config)
        layers = layers.with_earlier(_place_of(typed.preview()))
        if typed.config is None and _watches_a_build(layers):
            layers = layers.with_earlier(_as_nodes(IN_THE_EDITOR))
    else:
        config, parameters = typed.config_tree(), "environment_parameters"
        if config.get(parameters) and not earlier_config.get(parameters):
            with_files = typed  # the old files have been converted into the config
        kept = dict(_unless_edited(kept, earlier_config, config))
        if may_extend:
            kept = _unless_met(kept, with_files, config, folder)
        if _watches_a_build(with_files.with_earlier(kept)):
            kept = {path: x for path, x in kept.items() if not _is_below(path, *IN_THE_EDITOR)}
        layers = with_files.with_earlier(kept)
        _log_kept(layers, typed)
    _require_consent(stored, typed, layers, folder)
    return layers.load(), _inputs(with_files.with_earlier(kept), config)


def _inputs(layers: ConfigLayers, config: Node) -> LaunchInputs:
    """What the run stores. Load the layers first, so that credentials get the same placeholders."""
    concealer, lasting = Concealer(), {}
    for path, node in layers.overrides.items():
        if not _is_of_one_launch(path):
            # Loading has not seen a value that a later override replaced.
            concealer.conceal(node, path.rpartition(".")[2])
            lasting[path] = _as_yaml(node)
    return LaunchInputs(
        overrides=lasting,
        config=_as_yaml(config),
        curriculum=str(layers.curriculum) if layers.curriculum else None,
        sampler=str(layers.sampler) if layers.sampler else None,
    )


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
        entry and manifest.checkpoints[name][-1].steps >= entry.step_limit
        for name, entry in entries.items()
    )


def _unless_met(
    kept: dict[str, Node], layers: ConfigLayers, config: Node, folder: RunFolder
) -> dict[str, Node]:
    """After a short trial by `--set`, a resume trains on to the config's own max_steps."""
    others = {path: node for path, node in kept.items() if not _is_max_steps(path, config)}
    if (
        len(others) < len(kept)
        and has_finished(folder, layers.with_earlier(kept).preview())
        and not has_finished(folder, layers.with_earlier(others).preview())
    ):
        logger.info("The run has reached its earlier max_steps, so the config's counts.")
        return others
    return kept


def _is_max_steps(path: str, config: Node) -> bool:
    """Whether the path sets a behaviour's max_steps. An environment may have that keyword too."""
    match targets_of(path, config):
        case [["behaviors", _, "max_steps"] | ["default_settings", "max_steps"], *_]:
            return True
    return False


def _watches_a_build(layers: ConfigLayers) -> bool:
    settings = layers.preview()
    return settings.checkpoint_settings.inference and _is_build(settings)


def _log_kept(layers: ConfigLayers, typed: ConfigLayers) -> None:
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
    for path, node in kept.items():
        if _is_below(path, *(f"behaviors.{name}" for name in removed)):
            continue
        targets = targets_of(path, now)
        edited = [
            keys
            for keys in targets
            if keys in targets_of(path, before) and _value(before, keys) != _value(now, keys)
        ]
        if not edited:
            yield path, node
            continue
        for keys in targets:
            target = ".".join(keys)
            if keys in edited:
                logger.info("%s has been edited in the config, so that value counts.", target)
            else:
                yield target, node


def _value(tree: Node, keys: list[str]) -> Any:
    for key in keys:
        tree = {str(i): item for i, item in enumerate(tree.items)}.get(key) or tree.at(key)
    return tree.plain()


def _require_consent(
    stored: ConfigLayers, typed: ConfigLayers, layers: ConfigLayers, folder: RunFolder
) -> None:
    """Refuse to take from someone else's run what the user's own config and flags do not name."""
    named = _needing_consent(typed.preview())
    needs = [each for each in _needing_consent(layers.preview()) if each not in named]
    if needs and not is_own_run(folder.path, stored.preview()):
        raise UsageError(
            f"{folder} is not on record as a run of yours, and its settings name "
            f"{', '.join(needs)}. If you trust them, give {stored.config} as the config."
        )


def _needing_consent(settings: RunSettings) -> list[str]:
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
    paths = {f"checkpoint_settings.{key}": value for key, value in start.items()}
    return _as_nodes({path: value for path, value in paths.items() if _is_of_one_launch(path)})


def _is_of_one_launch(path: str) -> bool:
    """Whether the setting says what one launch does with the run, so that the next drops it."""
    is_of_the_network = path == "checkpoint_settings.require_onnx"
    return _is_below(path, "checkpoint_settings", "debug") and not is_of_the_network


def _as_nodes(overrides: Mapping[str, Any]) -> dict[str, Node]:
    return {
        path: deepcopy(Node(None, "override", path=path).holding(value))
        for path, value in overrides.items()
    }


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
