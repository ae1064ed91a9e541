"""Checking for NaN and infinity, with errors that name where they came from."""

import math
from collections.abc import Mapping

import numpy as np

from rltrain.errors import RunError
from rltrain.specs import Array, BehaviorSpec, Steps, copy_of


class Diverged(RunError):
    """Raised when learning produces NaN or infinity. The weights in memory must not be saved."""

    @property
    def behavior(self) -> str:
        return self.args[1]

    def __str__(self) -> str:
        source, behavior, step = self.args
        return (
            f"{source} of {behavior!r} became NaN or infinite at step {step}. The last checkpoint "
            "was kept. Lower learning_rate, set network_settings.normalize, or scale down large "
            "rewards, then resume."
        )


def is_finite(array: Array) -> bool:
    # The dot product is the quickest test, but can overflow on finite numbers.
    return not array.size or math.isfinite(np.vdot(array, array)) or bool(np.isfinite(array).all())


def check_steps(steps: Steps, spec: BehaviorSpec, behavior: str, step: int) -> None:
    for batch in (steps.endings, steps.decisions):
        if not len(batch.agent):
            continue
        for place, array in enumerate((batch.reward, batch.group_reward, *batch.observations)):
            if array.itemsize > 1 and not is_finite(array):  # bytes always are
                sensors = (f"observation {sensor.name!r}" for sensor in spec.observations)
                source = ("reward", "group reward", *sensors)[place]
                row, *index = np.argwhere(~np.isfinite(array))[0].tolist()
                agent = batch.agent[row]
                where = f" at index {', '.join(map(str, index))}" if index else ""
                raise RunError(
                    f"The environment sent NaN or infinity in the {source} of {behavior!r}, at "
                    f"step {step}: {array[(row, *index)]}{where}, for agent "
                    f"{agent.astype(np.int32)} of copy {copy_of(agent)}. Look there for a division "
                    "by zero, or physics that blew up."
                )


def check_statistics(statistics: Mapping[str, float], behavior: str, step: int) -> None:
    for tag, value in statistics.items():
        if not math.isfinite(value):
            raise Diverged(tag, behavior, step)
