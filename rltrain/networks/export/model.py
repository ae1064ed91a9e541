"""The inputs, outputs and constants by which Unity knows a model.

A model is not told whether Unity took its sampled action or its best one. So where the previous
action matters and those two differ, its memory holds two states. The first assumes that every
sampled action was taken, and leads to the next sampled one. The second does so for best actions.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rltrain.capture.graph import Graph, Value
from rltrain.networks.export import user_modules  # noqa: F401 (registers its rules)
from rltrain.networks.export.clumsiness import Weakening, weakened, weakening_memory_size
from rltrain.networks.export.entity_lists import ListForm, put_in_order
from rltrain.networks.export.heads import Head, encoded_action, head
from rltrain.networks.export.inputs import UNITY_VERSION
from rltrain.networks.export.modules import concatenate, part, translate
from rltrain.networks.policy import Policy
from rltrain.specs import ObservationSpec

OPSET = 9
BATCH = "batch"


def export_policy(
    policy: Policy,
    metadata: Mapping[str, str],
    list_form: ListForm | None = None,
    weakening: Weakening | None = None,
) -> bytes:
    graph, sensors, actions = Graph(), policy.spec.observations, policy.spec.actions
    own_size = state_count(policy) * policy.state_size
    memory_size = own_size + (weakening_memory_size(actions) if weakening else 0)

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
    chosen, states = _decision(policy, encoded, mask, memory)
    if weakening:
        size = memory_size - own_size
        spells = part(memory, own_size, size, axis=2).reshape(-1, size)
        chosen, spells = weakened(chosen, weakening, policy.spec, observations, mask, spells)
        states.append(spells.reshape(-1, 1, size))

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
        memory_after = concatenate(states, axis=2) if len(states) > 1 else states[0]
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


def _decision(
    policy: Policy, encoded: list[Value], mask: Value, memory: Value
) -> tuple[Head, list[Value]]:
    """The policy's actions, and the [B, 1, n] parts of its next memory."""

    def remembered(continuous: Value, discrete: Value) -> Value:
        size = policy.state_size - policy.memory_size
        return encoded_action(continuous, discrete, policy.spec.actions).reshape(-1, 1, size)

    sampling, memory_after = _step(policy, encoded, mask, memory, 0)
    best, states = sampling, [memory_after] if policy.memory_size else []
    if policy.has_previous_action:
        states.append(remembered(sampling.continuous, sampling.discrete))
    if state_count(policy) == 2:
        best, memory_after = _step(policy, encoded, mask, memory, policy.state_size)
        taken = best.deterministic_continuous, best.deterministic_discrete
        states += [memory_after, remembered(*taken)]
    return best._replace(continuous=sampling.continuous, discrete=sampling.discrete), states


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
