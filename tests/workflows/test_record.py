import json

import attrs
import numpy as np
import pytest
from click.testing import CliRunner

from rltrain.cli.main import main
from rltrain.environments.unity.demo_reader import read_demo
from rltrain.environments.unity.demo_writer import write_demo
from rltrain.errors import UsageError
from rltrain.specs import ObservationSpec
from rltrain.training.trainers.demonstrations import load_demonstrations
from rltrain.workflows.evaluate import evaluate
from rltrain.workflows.record import EpisodeRecorder, record
from tests.support import ENTITIES, GOAL, IMAGE, VECTOR, Crowd, algorithm_for, spec_of
from tests.workflows.runs import Run

STACK = ObservationSpec("stack", (4, 20, 21), "uint8")
FLOATS = ObservationSpec("floats", (2, 20, 21))
BYTES = ObservationSpec("bytes", (5,), "uint8")


@pytest.mark.parametrize("order", ["hwc", "chw"])
def test_a_crowd_comes_back_as_whole_episodes_in_the_order_that_they_began(tmp_path, order):
    spec = spec_of(VECTOR, GOAL, ENTITIES, IMAGE, STACK, FLOATS, BYTES)
    spec = attrs.evolve(spec, metadata={"float_image_order": order})
    crowd, recorder = (
        Crowd(algorithm_for(spec).policy, 1000, seed=len(order)),
        EpisodeRecorder(spec, 8, 1000),
    )
    step, abandon = crowd.actor.step, crowd.actor.abandon
    crowd.actor.step = lambda steps: (actions := step(steps), recorder.add(steps, actions))[0]
    crowd.actor.abandon = lambda copies: (abandon(copies), recorder.abandon(copies))
    for _ in range(70):
        crowd.wander(5)
    with (path := tmp_path / "crowd.demo").open("wb") as file:
        write_demo(file, "Crowd", spec, [each.records for each in recorder.episodes], 0.0)

    demo, moves = read_demo(path), load_demonstrations(path, "Crowd", spec).moves
    begun = {each.moments[0].key: each for each in crowd.episodes}
    firsts = [each.tobytes() for each in demo.observations[0][np.roll(demo.done, 1)]]
    episodes = [begun[key] for key in firsts]
    assert len(episodes) == 8
    assert firsts == sorted(firsts, key=list(begun).index)
    assert demo.interrupted[demo.done].tolist() == [x.end == "interrupted" for x in episodes]
    assert {each.end for each in episodes} == {"ended", "interrupted"}
    moments = [moment for each in episodes for moment in each.moments[:-1]]
    for n, column in enumerate(moves.observations):
        assert np.array_equal(column, [each.observations[n] for each in moments])
    assert np.array_equal(moves.continuous, [each.continuous for each in moments])
    assert np.array_equal(moves.discrete, [each.discrete for each in moments])
    assert demo.reward[demo.steps() + 1].tolist() == [each.reward for each in moments]
    assert demo.spec.observations[:-1] == spec.observations[:-1]


@pytest.mark.parametrize("model", [".", "A.onnx"])
def test_a_recording_holds_the_episodes_that_evaluation_scores(tmp_path, model):
    run, output = Run(tmp_path, env="gym:CartPole-v1"), tmp_path / "new" / "pole.demo"
    run.train({"env_settings.num_envs": 3})
    words = ["record", str(run.path / model), "-o", str(output), "--episodes", "4"]
    assert CliRunner().invoke(main, words).exit_code == 0
    told = json.loads(CliRunner().invoke(main, ["inspect", str(output), "--json"]).stdout)
    total = 4 * evaluate(run.path / model, episodes=4)["A"]["mean_reward"]
    assert (told["done_records"], told["reward_sum"], told["pairs"]) == (4, total, total + 4)


def test_a_long_episode_is_cut_off_as_in_evaluation(tmp_path):
    (run := Run(tmp_path)).train({"env_settings.max_episode_steps": 3}, max_steps=0)
    record(run.path, tmp_path / "a.demo", episodes=2)
    demo = read_demo(tmp_path / "a.demo")
    assert demo.done.tolist() == demo.interrupted.tolist() == [False, False, False, True] * 2


def test_of_several_behaviors_one_must_be_chosen(tmp_path):
    run, output = Run(tmp_path, behaviors=["A", "B"], branches=1), tmp_path / "a.demo"
    run.config["behaviors"]["B"] = run.config["behaviors"]["A"]
    run.train(max_steps=0)
    record(run.path, output, behavior="B", episodes=1)
    assert read_demo(output).brain_name == "B?team=0"
    for choice, refusal in [(None, "'A', 'B'.*--behavior"), ("C", "only 'A', 'B'")]:
        with pytest.raises(UsageError, match=refusal):
            record(run.path, output, behavior=choice)
    assert [path.name for path in tmp_path.glob("a.*")] == ["a.demo"]
    assert read_demo(output).brain_name == "B?team=0"


def test_no_file_is_written_that_could_not_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr("rltrain.workflows.record.MOST_RECORDS", 10)
    (run := Run(tmp_path, branches=1)).train(max_steps=0)
    with pytest.raises(UsageError, match="Lower --episodes"):
        record(run.path, tmp_path / "a.demo")
    refused = CliRunner().invoke(main, ["record", str(run.path), "-o", str(tmp_path / "a.pt")])
    assert refused.exit_code == 2
    assert not list(tmp_path.glob("a.*"))
