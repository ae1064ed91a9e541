"""The inputs, outputs and constants by which Unity knows a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rltrain.capture.graph import Graph
from rltrain.networks.export.entity_lists import ListForm, as_barracuda_holds, put_in_order
from rltrain.networks.export.heads import head
from rltrain.networks.export.modules import translate
from rltrain.networks.policy import Policy
from rltrain.specs import Array

OPSET = 9
UNITY_VERSION = 3  # of this set of names; packages 2.0 and later accept it
BATCH = "batch"


def export_policy(
    policy: Policy, metadata: Mapping[str, str], list_form: ListForm | None = None
) -> bytes:
    graph, sensors, actions = Graph(), policy.spec.observations, policy.spec.actions
    memory_size = policy.body.memory_size

    def constant(name: str, content: Sequence[Any]) -> None:
        graph.output(name, (np.shape(content), np.float32), graph.constant(content))

    observations = [
        graph.input(f"obs_{n}", ((BATCH, *sensor.shape), np.float32))
        for n, sensor in enumerate(sensors)
    ]
    if list_form == "barracuda":
        observations = [
            put_in_order(each, sensor.shape) if len(sensor.shape) == 2 else each
            for each, sensor in zip(observations, sensors, strict=True)
        ]
    mask = memory = graph.constant([])  # unless the agents have them, nothing depends on these
    memory_form = (BATCH, 1, memory_size), np.float32
    if actions.branches:
        mask = graph.input("action_masks", ((BATCH, actions.mask_size), np.float32))
    if memory_size:
        memory = graph.input("recurrent_in", memory_form)

    inputs = list(map(translate, policy.preprocess.stages, observations))
    features, memory = translate(policy.body, inputs, sensors, memory)
    chosen = head(policy, features, mask)

    constant("version_number", [UNITY_VERSION])
    constant("memory_size", [memory_size])
    if actions.continuous_size:
        numbers = (BATCH, actions.continuous_size), np.float32
        graph.output("continuous_actions", numbers, chosen.continuous)
        constant("continuous_action_output_shape", [actions.continuous_size])
        graph.output("deterministic_continuous_actions", numbers, chosen.deterministic_continuous)
    if actions.branches:
        choices = (BATCH, len(actions.branches)), np.int64
        graph.output("discrete_actions", choices, chosen.discrete)
        constant("discrete_action_output_shape", [actions.branches])
        graph.output("deterministic_discrete_actions", choices, chosen.deterministic_discrete)
    if memory_size:
        graph.output("recurrent_out", memory_form, memory)
    return graph.model(OPSET, metadata).SerializeToString()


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
