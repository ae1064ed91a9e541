"""What a model costs a game: its size, and the time of a decision. This needs no torch."""

import math
import statistics
import time
from typing import TYPE_CHECKING

import numpy as np

from rltrain.capture.sessions import open_session
from rltrain.specs import MOST_OBSERVED

if TYPE_CHECKING:
    import onnx

MOST_CALLS, MOST_SECONDS = 200, 0.2


def cost_of(model: "onnx.ModelProto") -> dict[str, float | None]:
    return {
        "size_bytes": model.ByteSize(),
        "microseconds_per_decision": _decision_time(model),
    }


def _decision_time(model: "onnx.ModelProto") -> float | None:
    """The median for one agent, in onnxruntime on one core. None if the model cannot be run."""
    if any(each.external_data for each in model.graph.initializer):
        return None  # which would have a side file opened
    seconds: list[float] = []
    try:
        session = open_session(model.SerializeToString())
        shapes = {each.name: (1, *each.shape[1:]) for each in session.get_inputs()}
        if sum(map(math.prod, shapes.values())) > MOST_OBSERVED:
            return None
        inputs = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
        session.run(None, inputs)  # the first call allocates
        while len(seconds) < MOST_CALLS and sum(seconds) < MOST_SECONDS:
            began = time.perf_counter()
            session.run(None, inputs)
            seconds.append(time.perf_counter() - began)
    except Exception:  # onnxruntime's errors share no narrower base
        return None
    return round(statistics.median(seconds) * 1e6, 1)
