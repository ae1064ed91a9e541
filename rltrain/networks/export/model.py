"""The inputs, outputs and constants by which Unity knows a model.

A model is not told whether Unity took its sampled action or its best one. So where the previous
action matters and those two differ, its memory holds two states. The first assumes that every
sampled action was taken, and leads to the next sampled one. The second does so for best actions.
"""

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
    memory_size = state_count(policy) * policy.state_size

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

    stored = map(_shrunk, observations, policy.shrink_factors)
    encoded = [_encoded(policy, n, each) for n, each in enumerate(stored)]
    sampling, memory_after = _step(policy, encoded, mask, memory, 0)
    best = sampling
    if policy.has_previous_action:
        states = [memory_after, _encoded_action(sampling.continuous, sampling.discrete, actions)]
        if state_count(policy) == 2:
            best, memory_after = _step(policy, encoded, mask, memory, policy.state_size)
            taken = best.deterministic_continuous, best.deterministic_discrete
            states += [memory_after, _encoded_action(*taken, actions)]
        memory_after = concatenate(states, axis=2)

    constant("version_number", [UNITY_VERSION])
    constant("memory_size", [memory_size])
    if actions.continuous_size:
        numbers = (BATCH, actions.continuous_size), np.float32
        graph.output("continuous_actions", numbers, sampling.continuous)
        constant("continuous_action_output_shape", [actions.continuous_size])
        graph.output("deterministic_continuous_actions", numbers, best.deterministic_continuous)
    if actions.branches:
        choices = (BATCH, len(actions.branches)), np.int64
        graph.output("discrete_actions", choices, sampling.discrete)
        constant("discrete_action_output_shape", [actions.branches])
        graph.output("deterministic_discrete_actions", choices, best.deterministic_discrete)
    if memory_size:
        graph.output("recurrent_out", memory_form, memory_after)
    return graph.model(OPSET, metadata).SerializeToString()


def state_count(policy: Policy) -> int:
    """The number of the policy's states that its model's memory holds."""
    return 2 if policy.has_previous_action and policy.stochastic else 1


def _shrunk(observation: Value, factor: int) -> Value:
    if factor == 1:
        return observation
    square = [factor, factor]
    return observation.apply("AveragePool", kernel_shape=square, strides=square, pads=[0] * 4)


def _encoded(policy: Policy, sensor: int, observation: Value) -> Value:
    modules = policy.preprocess.stages, policy.preprocess.encoders, policy.body.encoder.sensors
    for each in modules:
        observation = translate(each[sensor], observation)
    return observation


def _step(
    policy: Policy, encoded: list[Value], mask: Value, memory: Value, start: int
) -> tuple[Head, Value]:
    """The actions and the LSTM's next memory, for the state that begins at `start` in `memory`."""
    sensors = policy.spec.observations
    if size := policy.state_size - policy.memory_size:
        previous = part(memory, start + policy.memory_size, size, axis=2).reshape(-1, size)
        encoded = [*encoded, _encoded(policy, len(sensors), previous)]
        sensors = (*sensors, ObservationSpec("previous action", (size,)))
    features, memory = translate(policy.body, encoded, sensors, memory, start)
    return head(policy, features, mask), memory


def _encoded_action(continuous: Value, discrete: Value, actions: ActionSpec) -> Value:
    """[B, 1, A + C], as `previous_action.encoded_action` gives it."""
    parts = [continuous] if actions.continuous_size else []
    numbers = discrete.apply("Cast", to=element_type(np.float32))
    for branch, size in enumerate(actions.branches):
        gap = concatenate([part(numbers, branch, 1)] * size) - np.arange(size, dtype="f")[None]
        parts.append(complement(gap * gap).apply("Relu"))  # one-hot
    return concatenate(parts).reshape(-1, 1, actions.continuous_size + actions.mask_size)
