"""What Unity gives a model, and the marks by which a model is known. This needs no torch."""

from collections.abc import Sequence

import numpy as np

from rltrain.networks.export.entity_lists import ListForm, as_barracuda_holds
from rltrain.specs import Array

UNITY_VERSION = 3  # of the set of names of inputs and outputs; packages 2.0 and later accept it
METADATA_KEY = "rltrain"


def model_inputs(
    observations: Sequence[Array], mask: Array, memory: Array, list_form: ListForm | None = None
) -> dict[str, Array]:
    """The arguments of `Policy.decide`, as Unity gives them to a model of that form."""
    if list_form == "barracuda":
        observations = [as_barracuda_holds(x) if x.ndim == 3 else x for x in observations]
    inputs = {
        f"obs_{n}": each / 255 if each.dtype == np.uint8 else each
        for n, each in enumerate(observations)
    }
    if mask.size:
        inputs["action_masks"] = mask
    if memory.size:
        inputs["recurrent_in"] = memory[:, None]
    return {name: np.ascontiguousarray(each, np.float32) for name, each in inputs.items()}
