"""The inputs, outputs and constants by which Unity knows a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rltrain.capture.graph import Graph, Value
from rltrain.capture.messages import element_type
from rltrain.networks.export import user_modules  # noqa: F401 (registers its rules)
from rltrain.networks.export.entity_lists import ListForm, put_in_order
from rltrain.networks.export.heads import Head, head
from rltrain.networks.export.inputs import UNITY_VERSION
from rltrain.networks.export.modules import complement, concatenate, part, translate
from rltrain.networks.policy import Policy
from rltrain.specs import ActionSpec, ObservationSpec

OPSET = 9
BATCH = "batch"


def export_policy(
    policy: Policy, metadata: Mapping[str, str], list_form: ListForm | None = None
) -> bytes:
    graph, sensors, actions = Graph(), policy.spec.observations, policy.spec.actions
    memory_size, previous_size = policy.state_size, policy.state_size - policy.memory_size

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

    if previous_size:
        previous = part(memory, policy.memory_size, previous_size, axis=2)
        observations.append(previous.reshape(-1, previous_size))
        sensors = (*sensors, ObservationSpec("previous action", (previous_size,)))

    inputs = list(map(translate, policy.preprocess.stages, observations))
    features, memory = translate(policy.body, inputs, sensors, memory)
    chosen = head(policy, features, mask)
    if previous_size:
        memory = concatenate([memory, _encoded_action(chosen, actions)], axis=2)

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


def _encoded_action(chosen: Head, actions: ActionSpec) -> Value:  # [B, 1, A + C]
    """The sampled action, which is the one that Unity takes unless it is told otherwise."""
    parts = [chosen.continuous] if actions.continuous_size else []
    numbers = chosen.discrete.apply("Cast", to=element_type(np.float32))
    for branch, size in enumerate(actions.branches):
        gap = concatenate([part(numbers, branch, 1)] * size) - np.arange(size, dtype="f")[None]
        parts.append(complement(gap * gap).apply("Relu"))  # one-hot
    return concatenate(parts).reshape(-1, 1, actions.continuous_size + actions.mask_size)
