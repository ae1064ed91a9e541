"""Running an exported model beside its policy, to compare all that its actions are drawn from."""

import copy
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.capture.captured import torch_threads
from rltrain.capture.messages import make_port, parse_model
from rltrain.capture.sessions import open_session
from rltrain.errors import RunError
from rltrain.networks.export.entity_lists import ListForm
from rltrain.networks.export.inputs import model_inputs
from rltrain.networks.export.model import BATCH, state_count
from rltrain.networks.images import shrunk
from rltrain.networks.policy import Policy
from rltrain.networks.precision import MixedPrecision
from rltrain.networks.preprocessing import Normalizer
from rltrain.pytree import map_leaves
from rltrain.specs import Array, Decisions, ObservationSpec

ROWS = 8  # a trial has this many made-up observations, and at most as many real ones
MOST_NUMBERS = 2**20  # in the made-up observations, so a trial has fewer if they are large images
TOLERANCE = 2e-4  # an output's mean error may be this share of its mean size
LEAST_SIZE = 0.1  # is added to the mean size, so that outputs near zero have a tolerance too
ROUNDING = 1e-5  # moving each weight by this share changes outputs more than rounding would
TIE = 1e-2  # choices whose scores are this close, for their size, are equally right
NEVER = -60.0  # a logit this far below the best is never drawn, and float32 soon loses it
OVERRULE = 1e6  # noise that decides a choice


class TrialInputs(NamedTuple):
    """The inputs on which a model is tried."""

    observations: tuple[Array, ...]
    mask: Array
    states: Array  # [B, states, state_size]; best actions follow from the last
    normal: Array  # [B, A] the noise of the sampled continuous actions


def check_model(
    model: bytes, policy: Policy, real: Decisions, list_form: ListForm | None = None
) -> None:
    """Raise `RunError` unless the model's logits, actions and next memory are the policy's.

    Sampled continuous actions are compared for the same noise, which checks their spread.
    """
    # A GPU rounds more coarsely, and the model's weights are float32.
    policy = copy.deepcopy(policy).cpu().float().to(torch.get_default_dtype())
    trial = _trial(policy, real)
    found = _run_model(model, policy, trial, list_form)
    expected, shaken = _run_policy(policy, trial, found), None
    for name, wanted in expected.items():
        error = _distance(found[name], wanted)
        if error <= _tolerance(wanted):
            continue
        # Large observations or weights magnify rounding, as they do a small change of the weights.
        shaken = shaken or _run_policy(_shaken(policy), trial, found)
        if not error <= _distance(shaken[name], wanted):
            raise RunError(f"The model's {name} are off the policy's by {error:.2g}.")


def _distance(found: Array, wanted: Array) -> float:
    return float(np.abs(found.reshape(wanted.shape) - wanted).mean())


def _tolerance(wanted: Array) -> float:
    if wanted.dtype.kind != "f":  # choices must agree exactly
        return 0
    return TOLERANCE * (LEAST_SIZE + float(np.abs(wanted).mean()))


def _trial(policy: Policy, real: Decisions) -> TrialInputs:
    sensors, actions = policy.spec.observations, policy.spec.actions
    random = np.random.default_rng(0)
    rows = min(ROWS, max(2, MOST_NUMBERS // sum(math.prod(sensor.shape) for sensor in sensors)))
    observations = tuple(
        np.concatenate([seen[:rows], _made_up(sensor, stage, rows, random)])
        for seen, sensor, stage in zip(
            real.observations, sensors, policy.preprocess.stages, strict=False
        )
    )
    count = len(observations[0])
    mask = np.concatenate([real.mask[:rows], random.random((rows, actions.mask_size)) < 0.8])
    for branch in _branches(mask, policy):
        branch[~branch.any(1)] = True
    states = random.uniform(-1, 1, (count, state_count(policy), policy.state_size))
    normal = random.standard_normal((count, actions.continuous_size))
    return TrialInputs(observations, mask, states.astype(np.float32), normal.astype(np.float32))


def _made_up(
    sensor: ObservationSpec, stage: nn.Module, rows: int, random: np.random.Generator
) -> Array:
    values = random.random((rows, *sensor.shape), np.float32)
    if isinstance(stage, Normalizer):  # which would clip all that is far from its mean alike
        values = stage.mean.numpy() + stage.deviation().numpy() * (4 * values - 2)
    values[0] = 0  # what Unity gives for an agent that has just ended
    return (values * 255 if sensor.dtype == "uint8" else values).astype(sensor.dtype)


def _run_model(
    model: bytes, policy: Policy, trial: TrialInputs, list_form: ListForm | None
) -> dict[str, Array]:
    """The model's outputs for the trial's noise, and the `logits` of its `discrete_actions`."""
    parsed, memory = parse_model(model), trial.states.reshape(len(trial.mask), -1)
    graph, inputs = parsed.graph, model_inputs(trial.observations, trial.mask, memory, list_form)
    for node in graph.node:
        if node.op_type == "RandomNormalLike":
            node.op_type, node.input[0], inputs["normal"] = "Identity", "normal", trial.normal
            node.ClearField("attribute")
            graph.input.append(make_port("normal", ((BATCH, trial.normal.shape[1]), np.float32)))

    # That output copies a concatenation, of one node for each branch that chooses from its logits.
    sources = {output: node.input for node in graph.node for output in node.output}
    choices = [each for joined in sources.get("discrete_actions", ()) for each in sources[joined]]
    logits = [sources[choice][0] for choice in choices]
    graph.output.extend(map(make_port, logits))

    results = open_session(parsed.SerializeToString()).run(None, inputs)
    outputs = {port.name: result for port, result in zip(graph.output, results, strict=True)}
    if logits:
        outputs["logits"] = _comparable(np.hstack([outputs[x] for x in logits]), trial.mask, policy)
    return outputs


def _run_policy(policy: Policy, trial: TrialInputs, found: Mapping[str, Array]) -> dict[str, Array]:
    """What the model's outputs should be, given its random choices and how it broke ties."""
    actions, dtype = policy.spec.actions, torch.get_default_dtype()

    def tensor(array: Array) -> Tensor:
        return torch.tensor(array, dtype=dtype if array.dtype.kind == "f" else None)

    def noise(normal: Array, output: str, nudge: Array | float) -> Tensor:
        rows = np.zeros((len(normal), policy.noise_size), np.float32)
        rows[:, : actions.continuous_size] = normal
        if actions.branches:
            columns = found[output] + np.cumsum((0, *actions.branches[:-1]))
            np.put_along_axis(rows[:, actions.continuous_size :], columns, nudge, 1)
        return tensor(rows)

    # The model does not round the images that it averages down, as storing bytes would.
    stored = shrunk([each.astype(np.float32) for each in trial.observations], policy.shrink_factors)
    observations, mask, states, normal = map_leaves(tensor, trial._replace(observations=stored))
    with torch.no_grad(), torch_threads(1), MixedPrecision.suspended():
        features, _ = policy.perceive(observations, states[:, 0])
        scores = policy.cloning_outputs(features, normal)[1].numpy()
        tie = TIE * np.abs(scores).max(1, initial=1, keepdims=True)
        best_noise = noise(0 * trial.normal, "deterministic_discrete_actions", tie)
        sampled = best = policy.decide(observations, mask, states[:, -1], best_noise)
        if policy.stochastic:
            drawn_noise = noise(trial.normal, "discrete_actions", OVERRULE + 1000 * tie)
            sampled = policy.decide(observations, mask, states[:, 0], drawn_noise)
    expected = {
        "logits": _comparable(scores, trial.mask, policy),
        "deterministic_discrete_actions": best[2].numpy(),
        "discrete_actions": sampled[2].numpy(),
        "deterministic_continuous_actions": best[1].numpy(),
        "continuous_actions": sampled[1].numpy(),
        "recurrent_out": torch.cat([sampled[0], best[0]][-state_count(policy) :], 1).numpy(),
    }
    return {name: each for name, each in expected.items() if each.size}


def _comparable(logits: Array, mask: Array, policy: Policy) -> Array:
    """Each allowed choice's logit less the best of its branch, which is all that a draw heeds."""
    gaps = np.where(mask, logits, -np.inf)
    for branch in _branches(gaps, policy):
        branch -= branch.max(1, keepdims=True)
    return (gaps.clip(min=NEVER) if policy.stochastic else gaps)[mask]


def _branches(columns: Array, policy: Policy) -> list[Array]:
    return np.split(columns, np.cumsum(policy.spec.actions.branches, dtype=int), 1)[:-1]


@torch.no_grad()
def _shaken(policy: Policy) -> Policy:
    policy, generator = copy.deepcopy(policy), torch.Generator().manual_seed(0)
    for weight in policy.parameters():
        weight.mul_(1 + ROUNDING * torch.randn(weight.shape, generator=generator))
    return policy
