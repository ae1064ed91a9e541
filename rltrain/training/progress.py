"""What a resumed run needs of a trainer besides its algorithm's state, as plain data."""

from collections.abc import Mapping
from typing import Any

from rltrain.training.trainer import Trainer


def progress_of(trainer: Trainer) -> dict[str, Any]:
    return trainer.score.state() | {
        "steps": trainer.steps,
        "gradient_steps": trainer.algorithm.gradient_steps,
        "self_play": trainer.self_play and trainer.self_play.state(),
        "random": trainer.random.bit_generator.state,
        "statistics": trainer.statistics.state(),
    }


def resume(trainer: Trainer, saved: Mapping[str, Any]) -> None:
    """What was not saved, as by ML-Agents, stays as it is."""
    progress = progress_of(trainer) | dict(saved)
    trainer.start_at(progress["steps"])
    trainer.score.load(progress)
    trainer.algorithm.gradient_steps = progress["gradient_steps"]
    trainer.random.bit_generator.state = progress["random"]
    trainer.statistics.load(progress["statistics"])
    if trainer.self_play and progress["self_play"]:
        trainer.self_play.load(progress["self_play"])
