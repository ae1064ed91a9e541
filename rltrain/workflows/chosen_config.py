"""The config of a new run that was given none. It is chosen as `init` would choose it."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, chdir, closing, contextmanager
from pathlib import Path
from typing import Any

import attrs

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.environment_kinds import kind_of
from rltrain.config.loading import to_plain, with_seeds
from rltrain.config.overrides import EVERY_BEHAVIOR
from rltrain.config.settings import CheckpointSettings
from rltrain.environments.interface import Environment
from rltrain.environments.manager import open_environment
from rltrain.outputs.folder import RunFolder
from rltrain.outputs.folder_claim import refuse_earlier_run
from rltrain.workflows.config_layers import ConfigLayers
from rltrain.workflows.init import choose_config
from rltrain.workflows.init_choices import Preference, without_comments

logger = logging.getLogger(__name__)

ENTRIES = "behaviors", "default_settings"
# What a behaviour takes over from the run that it starts from, so that the weights fit.
INHERITED = "trainer_type", "hyperparameters", "network_settings", "reward_signals"
# The network settings that suit any trainer.
OF_THE_SENSORS = "normalize", "sparse_features", "vis_encode_type"


@contextmanager
def chosen_config(
    layers: ConfigLayers,
    demo: Path | None = None,
    side_channels: Sequence[Any] = (),
    make_environment: Callable[[], Environment] | None = None,
    *,
    shares_config: bool = False,  # with the runs of several seeds, which have other folders
) -> Iterator[tuple[ConfigLayers, Environment | None]]:
    """Give the layers a config if a new run needs one, by trying the environment out.

    An environment that rltrain cannot start again, such as the Editor, is given too, still open
    for training.
    """
    start = layers.preview().checkpoint_settings
    # An override of a whole block is a config.
    if layers.config is not None or start.resume or layers.overrides.keys() & set(ENTRIES):
        yield layers, None
        return
    if start.inference:
        config = {"default_settings": {}, "behaviors": _inherited(start)}
        yield attrs.evolve(layers, config=config, overrides=_on_every_behavior(layers)), None
        return

    # Whatever can be refused is refused before anyone is asked to press Play.
    general = {k: v for k, v in layers.overrides.items() if k.partition(".")[0] not in ENTRIES}
    settings = with_seeds(attrs.evolve(layers, overrides=general).load())
    if not shares_config:
        refuse_earlier_run(start)
    overrides, kind = _on_every_behavior(layers), kind_of(settings.env_settings.env)
    logger.info("No config was given, so random play will show what suits the environment.")
    with ExitStack() as stack:
        opened = None
        if make_environment or not kind.has_copies:
            with chdir(Path.cwd()):  # an environment may change it
                opened = (
                    make_environment()
                    if make_environment
                    else open_environment(settings, side_channels=side_channels)
                )
            stack.enter_context(closing(opened))
            overrides["env_settings.seed"] = settings.env_settings.seed
        given = _given_settings(attrs.evolve(layers, overrides=overrides))
        named = {k: v for k, v in given.items() if f"behaviors.{k}.trainer_type" in overrides}
        prefer = _preference(named.values())
        chosen, _ = choose_config(settings, general, prefer, demo=demo, opened=opened)
        config, earlier = without_comments(chosen), _inherited(start)
        for name, entry in config["behaviors"].items():
            entry |= earlier.get(name, {})
            if wanted := named.get(name, named.get("*")):
                _change_trainer(entry, wanted.trainer_type)
            own = given.get(name, given.get("*"))
            if own and getattr(own.hyperparameters, "target_kl", None):
                entry["hyperparameters"].pop("max_kl", None)  # the two do not combine
            extras = "".join(f", with {x}" for x in entry["reward_signals"] if x != "extrinsic")
            logger.info("%s gets %s%s.", name, entry["trainer_type"], extras)
        if kind.is_program:  # where a behaviour may appear only later
            first = next(iter(config["behaviors"].values()))
            config["default_settings"] = {key: first[key] for key in ("trainer_type", "max_steps")}
        yield attrs.evolve(layers, config=config, overrides=overrides), opened


def _on_every_behavior(layers: ConfigLayers) -> dict[str, Any]:
    """The overrides. A chosen entry would hide one of `default_settings`, so it reaches all."""
    prefix = "default_settings."
    return {
        EVERY_BEHAVIOR + path.removeprefix(prefix) if path.startswith(prefix) else path: value
        for path, value in layers.overrides.items()
    }


def _given_settings(layers: ConfigLayers) -> dict[str, BehaviorSettings]:
    """What the overrides alone make of each behaviour that they name. `*` stands for all."""
    settings = layers.preview()
    entries = {"*": settings.default_settings, **settings.behaviors}
    return {name: entry for name, entry in entries.items() if entry}


def _preference(named: Collection[BehaviorSettings]) -> Preference | None:
    """The one under which `init` writes the kind of trainer that the user has named."""
    if not named:
        return None
    return "steps" if all(each.hyperparameters.replays for each in named) else "time"


def _change_trainer(entry: dict[str, Any], trainer: str) -> None:
    """Another trainer than the chosen one keeps its own defaults, but reads its inputs as well."""
    if trainer != entry["trainer_type"]:
        network = {k: v for k, v in entry["network_settings"].items() if k in OF_THE_SENSORS}
        entry |= {"trainer_type": trainer, "hyperparameters": {}, "network_settings": network}
        entry.pop("behavioral_cloning", None)  # --demo adds what suits that trainer


def _inherited(start: CheckpointSettings) -> Mapping[str, dict[str, Any]]:
    """By behaviour, from the run of `initialize_from`. Nothing that names code is taken."""
    if start.initialize_from is None:
        return {}
    folder = RunFolder(Path(start.results_dir, start.initialize_from))
    if not folder.configuration.is_file():
        return {}
    earlier = ConfigLayers(folder.configuration).preview()
    trained = [path.parent.name for path in folder.matching("*/*.pt")]
    entries = {name: earlier.behaviors.get(name, earlier.default_settings) for name in trained}
    return {
        name: {key: to_plain(getattr(entry, key)) for key in INHERITED}
        for name, entry in entries.items()
        if entry and not entry.own_networks
    }
