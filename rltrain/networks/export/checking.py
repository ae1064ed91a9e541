"""Running an exported model beside its policy."""

import copy
import math

import numpy as np

from rltrain.capture.sessions import open_session
from rltrain.errors import RunError
from rltrain.networks.body import MixedPrecision
from rltrain.networks.export.entity_lists import ListForm
from rltrain.networks.export.inputs import model_inputs
from rltrain.networks.policy import Policy
from rltrain.specs import Array, Decisions, ObservationSpec

ROWS = 8  # made up, and at most as many real ones
MOST_NUMBERS = 2**20  # in those rows, so that large images get fewer
TOLERANCE = 1e-4  # of the mean error: large observations can magnify rounding in a few numbers
TIE = 1e-3  # choices whose scores are this close are equally right


def check_model(
    model: bytes, policy: Policy, real: Decisions, list_form: ListForm | None = None
) -> None:
    """Raise `RunError` unless the model's best actions and next memory are the policy's."""
    policy = copy.deepcopy(policy).cpu()  # a GPU rounds more coarsely
    random, actions = np.random.default_rng(0), policy.spec.actions
    numbers = sum(math.prod(sensor.shape) for sensor in policy.spec.observations)
    rows = min(ROWS, max(2, MOST_NUMBERS // numbers))
    observations = [
        np.concatenate([seen[:rows], _made_up(sensor, rows, random)])
        for seen, sensor in zip(real.observations, policy.spec.observations, strict=True)
    ]
    mask = np.concatenate([real.mask[:rows], random.random((rows, actions.mask_size)) < 0.8])
    memory = random.uniform(-1, 1, (len(mask), policy.state_size)).astype(np.float32)

    session = open_session(model)
    results = session.run(None, model_inputs(observations, mask, memory, list_form))
    outputs = {each.name: value for each, value in zip(session.get_outputs(), results, strict=True)}

    # The only noise is a nudge towards the model's choices, which settles near-ties its way.
    noise = np.zeros((len(mask), policy.noise_size), np.float32)
    if actions.branches:
        columns = outputs["deterministic_discrete_actions"] + np.cumsum((0, *actions.branches[:-1]))
        np.put_along_axis(noise[:, actions.continuous_size :], columns, TIE, 1)
    with MixedPrecision.suspended():
        decided = policy.decider()(len(mask), tuple(observations), mask, memory, noise)

    if policy.has_previous_action:  # the model remembers the action that it sampled
        decided[0][:, policy.memory_size :] = outputs["recurrent_out"][:, 0, policy.memory_size :]
    names = "recurrent_out", "deterministic_continuous_actions", "deterministic_discrete_actions"
    for name, expected in zip(names, decided, strict=False):
        if expected.size:
            error = np.abs(outputs[name].reshape(expected.shape) - expected).mean()
            if not error <= TOLERANCE:
                raise RunError(f"The model's {name} are off the policy's by {error:.2g}.")


def _made_up(sensor: ObservationSpec, rows: int, random: np.random.Generator) -> Array:
    values = random.random((rows, *sensor.shape), np.float32)
    values[0] = 0  # what Unity gives for an agent that has just ended
    return (values * 255 if sensor.dtype == "uint8" else values).astype(sensor.dtype)
