import json
import shutil

import onnx
import pytest
from click.testing import CliRunner

from rltrain.cli.main import main
from tests.workflows.runs import Run, behavior


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    pole = Run(folder, "pole", "gym:CartPole-v1")
    pole.train({"behaviors.A.network_settings.normalize": True}, evaluation={"episodes": 1})
    pair = Run(folder, "pair", behaviors=["A", "B"], branches=1)
    pair.config["behaviors"]["B"] = behavior()
    pair.train()

    old = onnx.load(pole.path / "A.onnx")
    [constant] = (node.input[0] for node in old.graph.node if "version_number" in node.output)
    [version] = (each for each in old.graph.initializer if each.name == constant)
    version.CopyFrom(onnx.helper.make_tensor(constant, version.data_type, [1], [2]))
    onnx.save(old, folder / "old.onnx")
    newer = onnx.load(pole.path / "A.onnx")
    [label] = newer.metadata_props
    label.value = json.dumps(json.loads(label.value) | {"format_version": 2})
    onnx.save(newer, folder / "newer.onnx")
    (folder / "broken.onnx").write_text("not a model")
    return folder


@pytest.fixture
def command(results, monkeypatch):
    monkeypatch.chdir(results)
    for module in ("main", "options"):  # the log stays pytest's
        monkeypatch.setattr(f"rltrain.cli.{module}.show_logs", lambda debug: None)
    return lambda line: CliRunner().invoke(main, ["eval", *line.split()], catch_exceptions=False)


def test_every_form_of_a_model_scores_the_same_and_stays_as_it_was(command, results, tmp_path):
    before = Run(results, "pole").files()
    moved = [
        shutil.copy(results / "pole" / "A" / name, tmp_path) for name in ("best.pt", "best.onnx")
    ]
    first, *others = (
        json.loads(command(f"{model} --json --episodes 7").stdout)
        for model in ("pole", "pole/A", "pole/A.onnx", *moved)
    )
    assert all(each == first for each in others)
    assert list(first["A"]) == ["episodes", "mean_reward", "std_reward"]
    assert first["A"]["episodes"] == 7
    assert json.loads(command("pole --json --episodes 7 --seed 1").stdout) != first
    assert Run(results, "pole").files() == before


def test_a_limit_on_steps_cuts_episodes_off(command):
    result = command("pole --set env_settings.max_episode_steps=3 --set env_settings.num_envs=4")
    assert result.stdout == "A: mean reward 3.000, std of reward 0.000, over 10 episodes\n"


@pytest.mark.parametrize(("model", "names"), [("pair", ["A", "B"]), ("pair/B.onnx", ["B"])])
def test_each_behavior_that_has_a_model_is_scored(command, model, names):
    assert list(json.loads(command(f"{model} --json").stdout)) == names


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("missing.pt", "missing.pt"),
        ("missing.onnx", "missing.onnx"),
        ("broken.onnx", "is not an ONNX model"),
        ("old.onnx", "lacks version_number 3"),
        ("newer.onnx", "a newer rltrain"),
        (".", "holds no checkpoint"),
        ("pole --env gym:Pendulum-v1", "Check env, env_kwargs"),
        ("pole/A.onnx --env gym:Pendulum-v1", "Check --env"),
        ("pair --env gym:CartPole-v1", "The model is for 'A', 'B'"),
        ("pole --episodes 0", "--episodes"),
    ],
)
def test_a_mistake_is_named(command, line, message, caplog):
    result = command(line)
    assert result.exit_code == 2
    assert message in caplog.text + result.stderr
