"""Building a behaviour's trainer, from its entry in the config to its restored weights."""

import logging
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import attrs
from torch import Tensor

from rltrain.algorithms.base import Algorithm, ReplayAlgorithm
from rltrain.algorithms.build import build_algorithm
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.registry import REGISTRY
from rltrain.models.opponents import load_opponent
from rltrain.outputs.checkpoint_store import CheckpointStore
from rltrain.outputs.files import best_effort, write_bytes
from rltrain.outputs.loss_graph import loss_graph
from rltrain.specs import BehaviorSpec
from rltrain.training.behaviors import entry_for, find_entry
from rltrain.training.checkpointing.restore import (
    find_start,
    in_saved_order,
    restore,
    starts_from_model,
)
from rltrain.training.checkpointing.warm_start import learn_from_model, with_memory_as_saved
from rltrain.training.hardware import choose_device
from rltrain.training.self_play.league import League
from rltrain.training.trainers.base import RunContext, Trainer
from rltrain.training.trainers.off_policy import ReplayTrainer
from rltrain.training.trainers.on_policy import OnPolicyTrainer

logger = logging.getLogger(__name__)


def build_trainer(
    behavior: str, run: RunContext, store: CheckpointStore, league: League
) -> Trainer:
    """The trainer of the behaviour that the environment calls `behavior`, ready to act."""
    env, mode = run.settings.env_settings, run.settings.checkpoint_settings
    name, settings = entry_for(behavior, run.specs, run.settings)
    folder = store.folder.of(name)  # refuses a name that is no folder's, before --force deletes
    start = find_start(name, settings, mode, store)
    settings, spec = in_saved_order(settings, start), run.specs[behavior]
    resuming = mode.resume and name in store.behaviors
    if start:
        settings = with_memory_as_saved(settings, start.checkpoint, resuming=resuming)
    seen = _with_seen_sensors(behavior, settings, run)
    device = choose_device(run.settings.torch_settings, seen, settings)
    algorithm = build_algorithm(name, spec, settings, env.seed, device)
    trainer = trainer_class(algorithm).for_run(name, behavior, algorithm, run)
    logger.info("%s: %s on %s, with %s.", name, settings.trainer_type, device, spec)
    if settings.model_graphs:
        _draw_losses(algorithm, folder)
    league.add(trainer)
    if settings.self_play and settings.self_play.simultaneous:
        opponents = () if mode.inference else settings.self_play.opponents
        trainer.play_simultaneously({each: load_opponent(each, name, spec) for each in opponents})
    if mode.inference:
        trainer.stop_learning()
    if start:
        restore(trainer, start, mode, store)
    elif starts_from_model(settings):
        learn_from_model(trainer, Path(str(settings.init_path)))
    if not mode.inference:
        trainer.auxiliary.read_demonstrations(name)
    return trainer


def trainer_class(algorithm: Algorithm) -> type[Trainer]:
    """The trainer in the algorithm's row. A plug-in gets that of the algorithm that it extends."""
    own = REGISTRY.get(algorithm.settings.trainer_type)
    bases = [f"{base.__module__}:{base.__name__}" for base in type(algorithm).__mro__]
    inherited = (x for x in REGISTRY.values() if f"rltrain.algorithms.{x.algorithm}" in bases)
    for row in [own] if own else inherited:
        if row.trainer:
            found: type[Trainer] = resolve_name(f"rltrain.training.trainers.{row.trainer}")
            return found
    return ReplayTrainer if isinstance(algorithm, ReplayAlgorithm) else OnPolicyTrainer


def _with_seen_sensors(behavior: str, settings: BehaviorSettings, run: RunContext) -> BehaviorSpec:
    """The spec with all sensors that its critics read, so that linked behaviours share a device."""
    if not settings.hyperparameters.sees_other_behaviors:
        return run.specs[behavior]
    entries = {each: find_entry(each, run.specs, run.settings)[1] for each in run.specs}
    linked = [name for name, x in entries.items() if x and x.hyperparameters.sees_other_behaviors]
    sensors = tuple(sensor for each in linked for sensor in run.specs[each].observations)
    return attrs.evolve(run.specs[behavior], observations=sensors)


def _draw_losses(algorithm: Algorithm, folder: Path) -> None:
    def draw(name: str, loss: Tensor) -> None:
        with best_effort():
            write_bytes(folder / "graphs" / f"{name}.dot", loss_graph(loss, algorithm).encode())

    for name, optimizer in algorithm.named_optimizers().items():
        optimizer.show_next_loss(
            partial(draw, name.removesuffix("_optimizer").replace("optimizer", "loss"))
        )
