"""Timing a replay learner's update on this machine, for `init`. This imports torch."""

import time
from collections.abc import Mapping
from statistics import median
from typing import Any

import attrs
import numpy as np

from rltrain.algorithms.build import build_algorithm
from rltrain.config.loading import behavior_from_plain
from rltrain.config.settings import TorchSettings
from rltrain.specs import BehaviorSpec, Decisions, Endings, Steps
from rltrain.training.build import trainer_class
from rltrain.training.hardware import choose_device, computing
from rltrain.training.trainers.base import Trainer

TIMED_UPDATES, MOST_SECONDS = 40, 2.0  # so that most of them are replayed


def seconds_per_update(spec: BehaviorSpec, entry: Mapping[str, Any]) -> float:
    """The median time of an update with this entry of `behaviors`, on blank observations."""
    settings, torch_settings = behavior_from_plain(entry), TorchSettings()
    hyper = attrs.evolve(settings.hyperparameters, buffer_size=1000)
    settings = attrs.evolve(settings, hyperparameters=hyper)
    blank = [np.zeros((1, *sensor.shape), sensor.dtype) for sensor in spec.observations]
    steps = Steps("", 0, Endings.empty(spec), Decisions.of(spec, [0], blank, [0]))
    with computing(torch_settings):
        device = choose_device(torch_settings, spec, settings)
        algorithm = build_algorithm("", spec, settings, 0, device)
        trainer = trainer_class(algorithm)("", algorithm, None)
        _time_next_update(trainer, steps)  # the first one also loads and prepares its kernels
        times: list[float] = []
        while len(times) < TIMED_UPDATES and sum(times) < MOST_SECONDS:
            times.append(_time_next_update(trainer, steps))
    return median(times)


def _time_next_update(trainer: Trainer, steps: Steps) -> float:
    before = trainer.algorithm.gradient_steps
    while True:
        trainer.act(steps)
        start = time.perf_counter()
        trainer.learn()
        if trainer.algorithm.gradient_steps > before:
            return time.perf_counter() - start
