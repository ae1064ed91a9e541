from functools import partial

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rltrain.capture.sessions import open_session
from rltrain.networks.export.clumsiness import Clumsiness, Weakening
from rltrain.networks.export.model import export_policy
from tests.networks.test_export import EMPTY, OPERATORS
from tests.support import ENTITIES, IMAGE, VECTOR, algorithm_for, shake, spec_of

MEMORY = {"memory": {"memory_size": 4, "previous_action": True}}
KINDS = ["", "deterministic_"]


def policy_of(spec=None, **settings):
    policy = algorithm_for(spec or spec_of(), **settings).policy
    shake(policy)
    return policy


def model_of(policy, sampled, deterministic=None):
    levels = sampled, sampled if deterministic is None else deterministic
    return export_policy(policy, {}, None, Weakening(*map(Clumsiness, levels)))


def play(model, steps=40, agents=200, still=False, mask=(1, 1, 1, 1, 1)):
    """Each output, as [steps, agents, n]. Agents that are `still` observe the same at each step."""
    session, random = open_session(model), np.random.default_rng(0)
    shapes = {each.name: (agents, *each.shape[1:]) for each in session.get_inputs()}
    names = [each.name for each in session.get_outputs()]
    inputs = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    inputs["action_masks"][:] = mask
    history = []
    for step in range(steps):
        if not (still and step):
            inputs |= {x: random.random(shapes[x], np.float32) for x in shapes if "obs" in x}
        history.append(dict(zip(names, session.run(names, inputs), strict=True)))
        if "recurrent_in" in inputs:
            inputs["recurrent_in"] = history[-1]["recurrent_out"]
    return {name: np.array([each[name] for each in history]) for name in names}


@pytest.mark.parametrize("network", [{}, MEMORY])
def test_without_clumsiness_the_best_actions_are_the_models_own(network):
    policy = policy_of(network_settings=network)
    own, weakened = play(export_policy(policy, {})), play(model_of(policy, 0.9, deterministic=0))
    for name in ("deterministic_continuous_actions", "deterministic_discrete_actions"):
        assert_allclose(weakened[name], own[name], atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_full_clumsiness_is_random_play_among_the_allowed_choices(kind):
    outputs = play(model_of(policy_of(), 1), mask=(1, 0, 1, 0, 1))
    numbers, choices = outputs[f"{kind}continuous_actions"], outputs[f"{kind}discrete_actions"]
    assert_allclose(np.quantile(numbers, [0, 0.25, 0.5, 1]), [-1, -0.5, 0, 1], atol=0.06)
    assert abs(np.corrcoef(numbers[1:].ravel(), numbers[:-1].ravel())[0, 1]) < 0.05
    assert abs(np.corrcoef(numbers[..., 0].ravel(), numbers[..., 1].ravel())[0, 1]) < 0.05
    assert_allclose(np.bincount(choices[..., 0].ravel()) / 8000, [0.5, 0, 0.5], atol=0.04)
    assert_array_equal(choices[..., 1], 1)


@pytest.mark.parametrize("kind", KINDS)
def test_slips_last_for_a_spell_and_end_although_nothing_moves(kind):
    policy, name = policy_of(trainer_type="td3", spec=spec_of(continuous=2)), "continuous_actions"
    run = partial(play, still=True)
    own, clumsy = run(export_policy(policy, {}))[name], run(model_of(policy, 0.5))[kind + name]
    slips = np.abs(clumsy - own).max(2) > 1e-4  # being late changes nothing where nothing moves
    assert slips.mean() == pytest.approx(0.25, abs=0.04)
    assert slips[0].mean() == pytest.approx(0.25, abs=0.1)
    assert slips[1:][slips[:-1]].mean() > 0.55  # independent slips would give 0.25
    assert not slips.all(0).any()


def test_a_late_player_keeps_to_its_earlier_action():
    policy, name = policy_of(), "deterministic_continuous_actions"
    own, clumsy = play(export_policy(policy, {}))[name], play(model_of(policy, 0.3))[name]
    is_late = (clumsy[1:] == own[:-1]).all(2)
    # A spell begins at 1/4 of the decisions, is a late one at 0.3 - 0.3², and goes on at 3/4.
    assert is_late.mean() == pytest.approx(0.25 * 0.21 * 0.75, abs=0.012)


def test_sampled_play_differs_between_agents_that_observe_the_same():
    session = open_session(model_of(policy_of(trainer_type="td3"), 0.7))
    inputs = {x.name: np.zeros((400, *x.shape[1:]), np.float32) for x in session.get_inputs()}
    sampled, best = session.run([f"{kind}continuous_actions" for kind in KINDS], inputs)
    assert len(np.unique(best, axis=0)) == 1
    assert len(np.unique(sampled, axis=0)) > 100


@pytest.mark.parametrize(
    ("trainer", "continuous", "branches"), [("ppo", 2, ()), ("dqn", 0, (3, 2)), ("sac", 1, (4,))]
)
def test_every_kind_of_sensor_and_action_needs_only_operators_that_unity_runs(
    trainer, continuous, branches
):
    spec = spec_of(VECTOR, EMPTY, ENTITIES, IMAGE, continuous=continuous, branches=branches)
    model = model_of(policy_of(spec, trainer_type=trainer), 0.5)
    onnx.checker.check_model(parsed := onnx.load_model_from_string(model), full_check=True)
    known = {*OPERATORS.split(), "Floor", "RandomUniformLike"}
    assert {node.op_type for node in parsed.graph.node} <= known

    session, random = open_session(model), np.random.default_rng(0)
    inputs = {x.name: random.random((9, *x.shape[1:]), np.float32) for x in session.get_inputs()}
    [together] = session.run(["recurrent_out"], inputs)
    [alone] = session.run(["recurrent_out"], {name: x[-1:] for name, x in inputs.items()})
    assert_allclose(alone, together[-1:], atol=1e-5)
