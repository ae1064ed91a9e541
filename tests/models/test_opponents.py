"""Fixed opponents: what they are given, what they may answer, and which are refused."""

import sys
import types

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.utils.env_checker import data_equivalence

import rltrain
from rltrain.config.opponents import check_opponents, functions_among
from rltrain.environments.spaces.conversion import Spaces
from rltrain.errors import RunError, UsageError
from rltrain.models.opponents import load_opponent
from rltrain.specs import Decisions, Endings, Steps
from rltrain.training.actor import Actor
from tests.support import IMAGE, VECTOR, spec_of


def act(policy, observations, mask=None):
    spec, count = policy.spec, len(observations[0])
    decisions = Decisions.of(spec, range(count), observations, np.zeros(count))
    if mask is not None:
        decisions.mask[:] = mask
    actor = Actor(policy, np.random.default_rng(0), print, explores=False)
    return actor.step(Steps("A", 0, Endings.empty(spec), decisions))


@pytest.fixture
def scripted(monkeypatch):
    def load(function, spec):
        monkeypatch.setitem(sys.modules, "bots", types.SimpleNamespace(bot=function))
        return load_opponent("python:bots:bot", "A", spec)

    return load


def test_random_play_is_uniform_within_its_mask():
    policy = load_opponent("random", "A", spec_of(continuous=1, branches=(3, 2)))
    continuous, discrete = act(policy, [np.zeros((3000, 3))], [1, 0, 1, 0, 1])
    assert np.bincount(discrete[:, 0]) / 3000 == pytest.approx([0.5, 0, 0.5], abs=0.03)
    assert (discrete[:, 1] == 1).all()
    shares = np.histogram(continuous, 4, (-1, 1))[0] / 3000
    assert shares == pytest.approx([0.25] * 4, abs=0.03)


@pytest.mark.parametrize(
    "space",
    [
        Box(0, 1, (3, 3, 2), np.int8),
        Box(0, 255, (6, 7, 3), np.uint8),
        Box(0, 255, (2, 6, 7, 3), np.uint8),
        Box(-1, 1, (5, 6, 2)),
        Discrete(4, start=-1),
        MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [0, -2]]),
        Dict(hand=MultiBinary(4), table=Tuple([Discrete(3), Box(0, 1, (2,))])),
    ],
    ids=str,
)
def test_a_function_sees_what_the_environment_gave(scripted, space):
    space.seed(0)
    spaces, given, seen = Spaces(space, Discrete(2), "Game"), [space.sample() for _ in "abc"], []
    act(scripted(lambda x: seen.append(x) or 0, spaces.spec), spaces.observations(given))
    if isinstance(space, Dict):
        seen = [x | {"table": (np.int64(x["table"][0]), x["table"][1])} for x in seen]
    assert seen == given if isinstance(space, Discrete) else data_equivalence(seen, given, True)


@pytest.mark.parametrize(
    ("mask_space", "mask"),
    [
        (Box(0, 1, (5,), bool), np.array([0, 1, 1, 0, 1], bool)),
        (Tuple([MultiBinary(2), MultiBinary(3)]), (np.int8([0, 1]), np.int8([1, 0, 1]))),
    ],
)
def test_a_mask_is_in_the_observation_if_the_environment_puts_it_there(scripted, mask_space, mask):
    space = Dict(action_mask=mask_space, board=Box(0, 1, (1,)))
    spec, seen = Spaces(space, MultiDiscrete([2, 3]), "Game").spec, []
    act(scripted(lambda x: seen.append(x) or [1, 2], spec), [[[0.5]]], [0, 1, 1, 0, 1])
    assert data_equivalence(seen, [{"action_mask": mask, "board": np.float32([0.5])}], True)


def test_the_environment_gets_the_action_that_the_function_returned(scripted):
    actions = Dict(aim=Box(0, 8, (2,)), move=Tuple([Discrete(3, start=5), MultiBinary(2)]))
    spaces = Spaces(Box(0, 1, (1,)), actions, "Game")
    policy = scripted(lambda _: {"aim": [2, 99], "move": (7, [0, 1])}, spaces.spec)
    [action] = spaces.actions(act(policy, [[[0]]]))
    assert action["aim"].tolist() == [2, 8]
    assert (action["move"][0], action["move"][1].tolist()) == (7, [0, 1])


def test_a_function_for_unity_gets_sensors_by_name_and_the_mask_on_request(scripted):
    def bot(observation, action_mask):
        assert observation["image"].shape == IMAGE.shape
        return observation["vector"][:2], [branch.argmax() for branch in action_mask[1]]

    observations = [[[0.5, -0.25, 0]], np.zeros((1, *IMAGE.shape), np.uint8)]
    actions = act(scripted(bot, spec_of(VECTOR, IMAGE)), observations, [0, 0, 1, 0, 1])
    assert (actions.continuous.tolist(), actions.discrete.tolist()) == ([[0.5, -0.25]], [[2, 1]])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        *((lambda _, x=x: x, "not in Discrete") for x in (3, -1, 0.5, None, "up", [0, 1], np.nan)),
        (lambda _: 1, r"returned 1, which the mask \[1, 0, 1\] forbids"),
        (lambda _: 1 / 0, r"bots:bot failed with ZeroDivisionError.*test_opponents.py, line"),
    ],
)
def test_a_function_that_fails_or_breaks_the_rules_is_named(scripted, function, message):
    with pytest.raises(RunError, match=message):
        act(scripted(function, spec_of(continuous=0, branches=(3,))), [[[0, 0, 0]]], [1, 0, 1])


def test_a_function_of_other_arguments_is_refused_before_it_plays(scripted):
    with pytest.raises(UsageError, match="must take one agent's observation"):
        scripted(lambda observation, agent: 0, spec_of())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("python:bots", "a module and a function"),
        ("python:json:load_s", "did you mean loads"),
        ("Random", "does not exist. Give a model's path, random or"),
    ],
)
def test_a_wrong_name_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        load_opponent(text, "A", spec_of())


def test_the_modules_of_opponents_are_known_without_importing_them():
    opponents = ["random", "results/old", "python:no.such:bot"]
    assert check_opponents(opponents) is None
    assert [each.module for each in functions_among(opponents)] == ["no.such"]


def test_a_model_plays_a_game_that_it_fits_and_no_other(tmp_path):
    rltrain.train(
        {
            "env_settings": {"env": "builtin:duel"},
            "checkpoint_settings": {"results_dir": str(tmp_path), "run_id": "old"},
            "behaviors": {"Duel": {"max_steps": 8, "network_settings": {"hidden_units": 4}}},
        }
    )
    predictor, observations = rltrain.load(tmp_path / "old"), [np.eye(11), np.zeros((11, 1))]
    answers = []
    for model in ("old", "old/Duel.onnx"):
        policy = load_opponent(str(tmp_path / model), "Renamed", predictor.spec)
        answers.append(act(policy, observations).discrete.tolist())
        with pytest.raises(UsageError, match=r"has observations \[11\], \[1\].*observations \[3\]"):
            load_opponent(str(tmp_path / model), "Duel", spec_of())
    assert answers[0] == answers[1]
