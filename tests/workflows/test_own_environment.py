"""`rltrain.train(environment=...)`, with the manual's example and mistakes in it."""

import logging
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import rltrain
from rltrain.environments.checked import EnvironmentFactory
from rltrain.environments.interface import News
from rltrain.errors import RunError, UsageError
from rltrain.specs import Actions, ActionSpec, BehaviorSpec, Decisions, ObservationSpec
from rltrain.workflows.evaluate import evaluate
from tests.examples import example

EXAMPLE = example("python.md", "python", "class Homing")
DEFINED = {}
exec(EXAMPLE.partition("\nwalker = ")[0], DEFINED)
Homing, SPEC = DEFINED["Homing"], DEFINED["SPEC"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_first_example_runs(capsys, monkeypatch):
    monkeypatch.setattr(logging, "basicConfig", lambda level: None)
    exec(example("python.md", "python", "basicConfig"), {})
    assert "max_steps " in capsys.readouterr().out


def test_the_example_learns_and_is_evaluated(caplog):
    exec(EXAMPLE, names := {})

    summary = names["summary"]
    assert summary.keys() == rltrain.Summary.__required_keys__
    assert summary["behaviors"]["Walker"].keys() == rltrain.BehaviorSummary.__required_keys__
    assert summary["behaviors"]["Walker"]["mean_reward"] > 0.9  # chance earns 1/8
    assert Path("results/ppo/Walker/best.onnx").exists()
    assert [each.message for each in caplog.records if each.levelno > logging.INFO] == []
    with pytest.raises(UsageError, match="python:Homing stands for a class"):
        evaluate(Path("results/ppo"), episodes=1, seed=0)


def test_evaluation_gets_its_own_copy_and_both_are_closed(caplog):
    made, closed = [], []

    class Counted(Homing):
        def __init__(self):
            super().__init__()
            made.append(self)

        def close(self):
            closed.append(self)

    entry = {"max_steps": 16, "evaluation": {"episodes": 1}}
    config = {"behaviors": {"Any": entry}, "env_settings": {"env": "gym:Absent", "num_envs": 3}}
    summary = rltrain.train(config, environment=partial(Counted))

    assert list(summary["behaviors"]) == ["Any"]
    assert len(made) == 2 and set(closed) == set(made)
    assert "env_settings.num_envs has no effect" in caplog.text


def test_what_makes_no_new_environment_is_refused():
    with pytest.raises(UsageError, match="not a Homing object: evaluation needs a copy"):
        EnvironmentFactory(Homing())
    with pytest.raises(UsageError, match="dict does not extend"):
        EnvironmentFactory(dict)()
    only = Homing()
    maker = EnvironmentFactory(lambda: only)
    maker()
    with pytest.raises(UsageError, match="same object twice"):
        maker()


def deciding(**fields):
    return lambda steps: News([steps._replace(decisions=steps.decisions._replace(**fields))])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda steps: None, "the result of poll must be of type News, but is NoneType"),
        (lambda steps: News(steps), "each entry of news.steps must be of type Steps"),
        (lambda steps: News([steps, steps]), "two Steps are of one behavior and team"),
        (lambda steps: News([steps._replace(behavior="W")]), "'W' is not among specs"),
        (lambda steps: News([steps._replace(endings=steps.decisions)]), "of type Endings"),
        (deciding(reward=0.0), "decisions.reward must be of type ndarray, but is float"),
        (deciding(reward=np.zeros(8)), "reward must be float32 of shape (8,)"),
        (deciding(observations=np.zeros((8, 1))), "observations must be of type tuple"),
        (deciding(observations=()), "each of the spec's 1 sensors, not 0"),
        (
            deciding(observations=(np.zeros(8, np.float32),)),
            "observations[0] must be float32 of shape (8, 1), with a row for each agent, "
            "but is float32 of shape (8,)",
        ),
        (deciding(agent=np.zeros(8, np.int64)), "an agent twice"),
        (deciding(mask=np.zeros((8, 2), bool)), "leaves a branch no choice"),
    ],
)
def test_a_mistake_in_the_steps_is_named(spoil, words):
    class Spoilt(Homing):
        def poll(self):
            return spoil(*self.news.steps)

    environment = EnvironmentFactory(Spoilt)()
    environment.reset()
    with pytest.raises(RunError, match="The environment Spoilt: ") as caught:
        environment.poll()
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("specs", "words"),
    [
        (SPEC, "specs must be of type Mapping"),
        ({"A": BehaviorSpec(SPEC.observations[0], SPEC.actions)}, "must be of type tuple"),
        ({"A": BehaviorSpec((ObservationSpec("x", 3),), SPEC.actions)}, "as in (3,), not 3"),
        ({"A": BehaviorSpec((ObservationSpec("x", (3,), "int8"),), SPEC.actions)}, "or 'uint8'"),
        ({"A": BehaviorSpec(SPEC.observations, ActionSpec(0, (0,)))}, "branches must be a tuple"),
    ],
)
def test_a_mistake_in_the_specs_is_named(specs, words):
    spoilt = Homing()
    spoilt.specs = specs
    with pytest.raises(RunError) as caught:
        EnvironmentFactory(lambda: spoilt)()
    assert words in str(caught.value)


def test_a_batch_is_a_converted_copy_but_fractions_never_become_bytes():
    spec = BehaviorSpec((*SPEC.observations, ObservationSpec("eye", (1,), "uint8")), SPEC.actions)
    place = np.float32([[1]])
    batch = Decisions.of(spec, [7], [place, [[0.5]]], [1])
    place += 1
    assert [each.tolist() for each in batch.observations] == [[[1]], [[0.5]]]
    assert (batch.reward.dtype, batch.mask.tolist()) == (np.float32, [[True, True]])


def test_random_actions_cover_what_is_allowed_and_nothing_else():
    mask = np.tile([True, False, True, False, True], (300, 1))
    actions = Actions.random(ActionSpec(1, (3, 2)), 300, np.random.default_rng(0), mask)
    assert set(map(tuple, actions.discrete.tolist())) == {(0, 1), (2, 1)}
    assert -1 <= actions.continuous.min() < -0.9 and 0.9 < actions.continuous.max() <= 1


def test_arguments_that_the_class_would_not_get_are_refused():
    config = {"default_settings": {"evaluation": {"env_kwargs": {"wind": 2}}}}
    with pytest.raises(UsageError, match=r"evaluation\.env_kwargs cannot be applied"):
        rltrain.train(config, environment=object)
