import json
import logging
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import pytest
from click.testing import CliRunner

from rltrain.cli.main import main
from rltrain.errors import RunError

LEGACY = str(Path(__file__).parents[2] / "configs" / "legacy_flat.yaml")


@pytest.fixture
def rltrain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("rltrain")
    monkeypatch.setattr(logger, "handlers", [])
    level = logger.level
    yield lambda *words: CliRunner().invoke(main, words, catch_exceptions=False)
    logger.setLevel(level)


@pytest.fixture
def workflow(rltrain, monkeypatch):
    """Stands in for training, and keeps the settings that reach it."""
    module = SimpleNamespace(train=lambda settings, **_: setattr(module, "settings", settings))
    Path("empty.yaml").write_text("default_settings: {}")
    monkeypatch.setitem(sys.modules, "rltrain.workflows.train", module)
    return module


def test_check_prints_results_on_stdout_and_remarks_on_stderr(rltrain):
    result = rltrain("check", LEGACY, "--json", "--set", "behaviors.CartPole.max_steps=1e3")
    assert json.loads(result.stdout)["behaviors"]["CartPole"]["max_steps"] == 1000
    assert result.stderr.startswith(f"[INFO] {LEGACY}: upgraded")


def test_convert_config_overwrites_only_when_asked(rltrain):
    Path("new.yaml").write_text("mine")
    assert rltrain("convert-config", LEGACY, "-o", "new.yaml").exit_code == 2
    assert Path("new.yaml").read_text() == "mine"
    assert rltrain("convert-config", LEGACY, "-o", "new.yaml", "--force").exit_code == 0
    assert Path("new.yaml").read_text() == rltrain("convert-config", LEGACY).stdout


def test_flags_reach_their_settings(rltrain, workflow):
    result = rltrain(
        *("run", "--run=sweeps/007", "--env", "build", "--num-e", "2", "--time-scale", "1.5"),
        *("--seed", "0", "--set", "env_settings.seed=9", "--no-graphics", "--torch-d", "cpu"),
        *("--determ", "--train", "--load", "--env-args", "--help", "-x", "", "--seed", "4"),
    )
    assert (result.exit_code, result.stdout) == (0, "")
    settings = workflow.settings
    env, start = settings.env_settings, settings.checkpoint_settings
    assert (env.env, env.num_envs, env.seed) == ("build", 2, 0)
    assert env.env_args == ("--help", "-x", "", "--seed", "4")
    assert (start.run_id, start.resume, start.force) == ("sweeps/007", True, False)
    assert (settings.engine_settings.time_scale, settings.engine_settings.no_graphics) == (
        1.5,
        True,
    )
    assert settings.torch_settings.device == "cpu"
    assert settings.default_settings.network_settings.deterministic


def test_a_flag_that_is_not_typed_leaves_the_file_alone(rltrain, workflow):
    Path("c.yaml").write_text(
        "checkpoint_settings: {inference: true}\nenv_settings: {base_port: 7}"
    )
    rltrain("run", "c.yaml")
    assert workflow.settings.checkpoint_settings.inference
    assert workflow.settings.env_settings.base_port == 7


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run --num-envs 0", "--num-envs: must be at least 1"),
        ("run --run-id ../x", "--run-id: '..' would lead out"),
        ("run --set env_settings.sed=1", "--set: env_settings.sed: unknown key; did you mean seed"),
        ("run --set seed", "expected PATH=VALUE"),
        ("run --set a=[", "--set: a: not valid YAML"),
        ("run --res", "--results-dir or --resume"),
        ("run --slow", "use --time-scale 1"),
        ("check missing.yaml", "missing.yaml: cannot be read"),
    ],
)
def test_bad_usage(rltrain, workflow, words, message):
    result = rltrain(*words.split())
    assert result.exit_code == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("debug", [[], ["--debug"], ["--set", "debug=true"]])
def test_a_failed_run_shows_a_traceback_only_when_debugging(rltrain, workflow, debug):
    def fail(settings, **_):
        raise RunError("100% lost")

    workflow.train = fail
    result = rltrain("run", "empty.yaml", *debug)
    assert result.exit_code == 1
    assert "[ERROR] 100% lost" in result.stderr
    assert ("Traceback" in result.stderr) == bool(debug)


def test_check_stays_light_and_survives_a_windows_code_page(tmp_path):
    (tmp_path / "c.yaml").write_text("behaviors: {学習: {framework: x}}", encoding="utf-8")
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rltrain", "check", tmp_path / "c.yaml"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        check=True,
    )
    assert "学習:" in result.stdout.decode()
    imported = {line.rpartition(b"|")[2].strip() for line in result.stderr.splitlines()}
    assert b"cattrs" in imported
    assert not imported & {b"torch", b"numpy", b"gymnasium"}


def test_a_refusal_of_the_system_shows_no_traceback(rltrain):
    result = rltrain("check", LEGACY, "--curriculum", "x" * 300)
    assert result.exit_code in (1, 2)  # Windows finds no such file
    assert "x" * 300 in result.stderr


def test_arguments_stay_as_typed_on_windows(rltrain, workflow, monkeypatch):
    Path("a.txt").touch()
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["rltrain", "run", "empty.yaml", "--env-args", "*.txt"])
    main(standalone_mode=False)
    assert workflow.settings.env_settings.env_args == ("*.txt",)


def test_training_and_scoring_import_no_slow_package_that_they_do_not_use():
    program = "import sys, rltrain.workflows.train, rltrain.workflows.evaluate; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "torch" in modules
    assert not {"onnx", "ml_dtypes", "grpc", "ray", "torch._dynamo"} & set(modules)


@pytest.mark.parametrize(
    ("flag", "path"),
    [("--threaded", "behaviors.*.threaded"), ("--tau=1", "behaviors.*.hyperparameters.tau")],
)
def test_a_setting_that_is_typed_as_a_flag_is_named(rltrain, flag, path):
    result = rltrain("run", flag)
    assert (result.exit_code, f"--set '{path}=VALUE'" in result.stderr) == (2, True)


def test_inspect_imports_torch_and_onnx_only_for_the_files_that_need_them():
    program = "import sys, rltrain.workflows.inspect; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "numpy" in modules
    assert not {"onnx", "torch"} & set(modules)
