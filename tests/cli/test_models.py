import json
import shutil

import onnx
import pytest
from click.testing import CliRunner

from rltrain import formats
from rltrain.cli.main import main
from tests.outputs.mlagents_files import Learner
from tests.workflows.runs import Run, behavior


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in ("main", "options"):  # the log stays pytest's
        monkeypatch.setattr(f"rltrain.cli.{module}.show_logs", lambda debug: None)
    return lambda line: CliRunner().invoke(main, line.split(), catch_exceptions=False)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("results"), behaviors=["A", "B"])
    run.config["behaviors"]["B"] = behavior()
    run.train()
    return run


@pytest.fixture
def pair(original, tmp_path):
    shutil.copytree(original.path, tmp_path / "run")
    return Run(tmp_path)


@pytest.mark.parametrize("model", ["run --behavior B", "run/B", "run/B/B-100.pt"])
def test_export_gives_the_model_that_the_run_left(command, pair, tmp_path, model):
    assert command(f"export {model} -o out/B.onnx").exit_code == 0
    files = pair.files()
    assert (tmp_path / "out" / "B.onnx").read_bytes() == files["B.onnx"] == files["B/B-100.onnx"]
    assert files["A.onnx"] != files["B.onnx"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("export run -o x.onnx", "'A', 'B'. Choose one with --behavior"),
        ("export run --behavior C -o x.onnx", "no checkpoint of 'C', only of 'A', 'B'"),
        ("export run/run_logs -o x.onnx", "holds no checkpoint"),
        ("export run/A -o run/A/checkpoint.pt", "must end in .onnx"),
        ("export run/A --goal 0 -o x.onnx", "records its sensors itself"),
        ("export run/A --shape 3x84 -o x.onnx", "expected NUMBER=SHAPE"),
        ("export run/A --shape 0=3x9999x9999 -o x.onnx", "from 1 to 2048"),
        ("export run/A.onnx -o x.onnx", "is not a checkpoint"),
        ("inspect run/configuration.yaml", ".pt, .onnx"),
        ("inspect missing.onnx", "Cannot read missing.onnx"),
        ("inspect empty.onnx", "not an ONNX model"),
        ("inspect text.onnx", "not an ONNX model"),
    ],
)
def test_bad_arguments_are_refused(command, pair, tmp_path, caplog, line, message):
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "text.onnx").write_text("hello")
    assert command(line).exit_code == 2
    assert message in caplog.text


def test_a_checkpoint_of_mlagents_is_inspected_and_exported(command, tmp_path):
    Learner([(1, 20, 20), (4,)], 0, (3, 2), memory_size=6).save(tmp_path / "old", "Seeker")
    described = json.loads(command("inspect old/Seeker/checkpoint.pt --json").stdout)
    assert (described["behavior_name"], described["steps"]) == ("Seeker", 1234)
    assert described["observations"] == [{"shape": [1, None, None]}, {"shape": [None]}]

    assert command("export old --shape 0=1x20x20 -o new.onnx").exit_code == 0
    described = json.loads(command("inspect new.onnx --json").stdout)
    assert described["inputs"] == {
        "obs_0": ["batch", 1, 20, 20],
        "obs_1": ["batch", 4],
        "action_masks": ["batch", 5],
        "recurrent_in": ["batch", 1, 6],
    }
    assert described["constants"]["discrete_action_output_shape"] == [[3, 2]]
    assert described["metadata"]["env_settings"] == {}


def test_an_entity_list_of_an_unknown_package_needs_the_flag(command, tmp_path, caplog):
    Learner([(4, 5), (2,)]).save(tmp_path / "old")
    assert command("export old --shape 0=4x5 -o new.onnx").exit_code == 2
    assert "--unity-package" in caplog.text
    assert not (tmp_path / "new.onnx").exists()
    for package, form in ((2, "barracuda"), (3, "sentis")):
        line = f"export old --shape 0=4x5 -o new.onnx --unity-package {package}"
        assert command(line).exit_code == 0
        assert json.loads(command("inspect new.onnx --json").stdout)["entity_list_form"] == form


def test_an_entity_list_outside_unity_needs_no_package(command, tmp_path):
    Run(tmp_path, entity_lists=1).train(max_steps=0)
    assert command("export run -o new.onnx").exit_code == 0
    assert (tmp_path / "new.onnx").read_bytes() == (tmp_path / "run" / "A.onnx").read_bytes()


def test_a_gymnasium_model_carries_its_task_and_the_map_to_its_actions(command, tmp_path):
    Run(tmp_path, env="gym:Pendulum-v1", g=9.0).train(max_steps=0)
    label = json.loads(command("inspect run/A.onnx --json").stdout)["metadata"]
    assert (label["format_version"], label["behavior"]) == (formats.MODEL_LABEL.version, "A")
    assert label["env_settings"] == {"env": "gym:Pendulum-v1", "env_kwargs": {"g": 9.0}}
    assert label["spec"]["metadata"]["gymnasium"]["actions"][0]["radius"] == [2]
    assert "env: gym:Pendulum-v1\n" in command("inspect run/A/checkpoint.pt").stdout


def test_export_replaces_only_an_earlier_export_of_the_behavior(command, pair, tmp_path, caplog):
    files = pair.files()
    shutil.copytree(pair.path, tmp_path / "other")
    unlabelled = onnx.load(pair.path / "A.onnx")
    unlabelled.ClearField("metadata_props")
    onnx.save(unlabelled, tmp_path / "bought.onnx")
    (tmp_path / "B.onnx").write_bytes(files["B.onnx"])
    reasons = {"bought": "did not write it", "B": "model of 'B'", "other/A": "belongs to the run"}
    for name, reason in reasons.items():
        before = (tmp_path / f"{name}.onnx").read_bytes()
        assert command(f"export run/A -o {name}.onnx").exit_code == 2
        assert reason in caplog.text
        assert (tmp_path / f"{name}.onnx").read_bytes() == before
    for words in ("B.onnx --force", "B.onnx", "run/A.onnx"):
        assert command(f"export run/A -o {words}").exit_code == 0
    assert (tmp_path / "B.onnx").read_bytes() == files["A.onnx"]
