import json
import shutil

import onnx
import pytest
from click.testing import CliRunner

from rltrain import formats
from rltrain.cli.main import main
from rltrain.environments.builtin.environment import BuiltinEnvironment
from rltrain.workflows.evaluate import evaluate
from tests.environments.unity.loop import free_port
from tests.environments.unity.player import make_build
from tests.workflows.runs import PROBE, Run, behavior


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
    label.value = json.dumps(
        json.loads(label.value) | {"format_version": formats.MODEL_LABEL.version + 1}
    )
    onnx.save(newer, folder / "newer.onnx")
    for name in "AB":
        shutil.copy(pair.path / f"{name}.onnx", folder / f"lone-{name}.onnx")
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
    assert list(first["A"]) == ["episodes", "mean_reward", "std_reward", "statistics"]
    assert first["A"]["episodes"] == 7
    assert json.loads(command("pole --json --episodes 7 --seed 1").stdout) != first
    assert Run(results, "pole").files() == before


def test_a_limit_on_steps_cuts_episodes_off(command):
    result = command("pole --set env_settings.max_episode_steps=3 --set env_settings.num_envs=4")
    assert result.stdout == "A: mean reward 3.000, std of reward 0.000, over 10 episodes\n"


def test_other_behaviors_play_with_their_own_models_and_are_not_scored(command, monkeypatch):
    sent, send = [], BuiltinEnvironment.send

    def spy(environment, actions):
        sent[-1].extend(each.continuous.round(4).tolist() for each in actions)
        send(environment, actions)

    monkeypatch.setattr(BuiltinEnvironment, "send", spy)
    scored = {"pair": "AB", "pair/B.onnx": "B", "lone-B.onnx --with lone-A.onnx": "B"}
    for model, names in scored.items():
        sent.append([])
        assert list(json.loads(command(f"{model} --json --episodes 1").stdout)) == list(names)
    assert sent[0][:6] == sent[1][:6] == sent[2][:6]
    assert all(actions != [[0]] for actions in sent[0][:6])


def test_sampling_is_asked_for_and_gives_the_same_in_every_form(command):
    best = command("pole").stdout
    assert command("pole --deterministic").stdout == best
    assert command("pole --sample").stdout == command("pole/A.onnx --sample").stdout != best


def test_a_model_samples_in_unity_unless_told_otherwise(tmp_path):
    build = make_build(tmp_path / "build", agents=4)
    run, game = Run(tmp_path, env=str(build)), {"env_settings.base_port": free_port()}
    run.config["behaviors"] = {"Sign": behavior(max_steps=0)}
    run.train(game)
    game["env_settings.env"] = str(build)
    default, sampled, best = (
        evaluate(run.path / file, overrides=game, samples=samples, episodes=8)
        for file, samples in (("", None), ("Sign.onnx", True), ("", False))
    )
    assert default == sampled != best


def test_a_copied_model_plays_the_task_of_its_runs_evaluations(tmp_path):
    run = Run(tmp_path, env=PROBE, event="crash", at=4)  # which training never reaches
    run.config["environment_parameters"] = {"pay": 7}
    evaluation = {"episodes": 1, "env_kwargs": {}}
    run.train({"env_settings.max_episode_steps": 3}, max_steps=0, evaluation=evaluation)
    copy = shutil.copy(run.path / "A.onnx", tmp_path)
    assert evaluate(copy, imports=["tests.workflows.scripted_tasks"])["A"]["mean_reward"] == 3 * 7


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("missing.pt", "missing.pt"),
        ("missing.onnx", "missing.onnx"),
        ("broken.onnx", "is not an ONNX model"),
        ("old.onnx", "lacks version_number 3"),
        ("newer.onnx", "a newer rltrain"),
        (".", "holds no checkpoint"),
        ("pole --env gym:Pendulum-v1", "Check --env"),
        ("pole/A.onnx --env gym:Pendulum-v1", "Check --env"),
        ("pair --env gym:CartPole-v1", "The model is for 'A', 'B'"),
        ("lone-B.onnx", "also has the behavior 'A', which has no model"),
        ("pair/B.onnx --with lone-B.onnx", "plays that behavior itself"),
        ("pole --video broken.onnx", "broken.onnx exists"),
        ("pole --episodes 0", "--episodes"),
    ],
)
def test_a_mistake_is_named(command, line, message, caplog):
    result = command(line)
    assert result.exit_code == 2
    assert message in caplog.text + result.stderr


def test_an_override_reaches_into_a_list_of_the_models_own_task(tmp_path):
    run, limit = Run(tmp_path, env="gym:CartPole-v1"), "gymnasium.wrappers.TimeLimit"
    run.train({"env_settings.wrappers": [{limit: {"max_episode_steps": 6}}]}, max_steps=10)
    overrides = {"env_settings.wrappers.0": {limit: {"max_episode_steps": 3}}}
    assert evaluate(run.path, episodes=1, overrides=overrides)["A"]["mean_reward"] == 3
