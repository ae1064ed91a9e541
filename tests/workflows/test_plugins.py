"""Trainers from other packages, with the manual's example."""

import json
import sys
import tomllib
from pathlib import Path

import pytest
import torch

import rltrain
from rltrain.config.loading import load_settings
from rltrain.config.plugins import GROUP, load_plugin
from rltrain.config.schema import schema_text
from rltrain.errors import UsageError
from rltrain.workflows.evaluate import evaluate
from tests.examples import example

HEAD = """
from attrs import frozen
from rltrain.algorithms.ppo import PPO
from rltrain.config.hyperparameters import Hyperparameters, PPOSettings, SACSettings
from rltrain.config.plugins import Plugin
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay a one-module package out as an installer would."""
    monkeypatch.chdir(tmp_path)
    modules = []

    def install(package, source, points):
        site, module = tmp_path / package, next(iter(points.values())).partition(":")[0]
        (info := site / f"{package.replace('-', '_')}-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
        lines = [f"{name} = {target}" for name, target in points.items()]
        (info / "entry_points.txt").write_text("\n".join([f"[{GROUP}]", *lines]))
        (site / f"{module}.py").write_text(source)
        monkeypatch.syspath_prepend(site)
        modules.append(module)

    yield install
    load_plugin.cache_clear()
    for module in modules:
        sys.modules.pop(module, None)


def naming(trainer, **hyperparameters):
    entry = {"trainer_type": trainer, "hyperparameters": hyperparameters}
    return {"behaviors": {"A": entry}, "env_settings": {"env": "builtin:simple"}}


def test_the_example_learns_resumes_and_is_scored_beside_a_broken_one(install, caplog):
    project = tomllib.loads(example("python.md", "toml", GROUP))["project"]
    source = example("python.md", "python", "class Reinforce")
    install(project["name"], source, project["entry-points"][GROUP])
    install("rotten", "import absent_dependency", {"rotten": "rotten:plugin"})
    Path("a.yaml").write_text(example("python.md", "yaml", "reinforce"))

    rltrain.train("a.yaml")
    onward = {"checkpoint_settings.resume": True, "behaviors.*.max_steps": 8200}
    assert rltrain.train("a.yaml", overrides=onward)["behaviors"]["Simple"]["steps"] == 8200

    for model in ("results/ppo", "results/ppo/Simple.onnx"):
        assert evaluate(Path(model), episodes=10, seed=0)["Simple"]["mean_reward"] > 0.9
    with pytest.raises(UsageError, match="beta: must be at least 0"):
        load_settings(naming("reinforce", beta=-1))
    with pytest.raises(UsageError, match="did you mean reinforce"):
        load_settings(naming("reinforse"))
    definitions = json.loads(schema_text())["definitions"]
    assert definitions["trainer.reinforce"]["properties"]["beta"]["default"] == 0.01
    assert "trainer.rotten" not in definitions and "Left out of the schema" in caplog.text


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import absent_dependency", "from bad, cannot be loaded: ModuleNotFoundError"),
        ("plugin = PPO", "must lead to a Plugin"),
        ("plugin = Plugin(PPO, PPOSettings)", "extends Hyperparameters"),
        (
            "@frozen\nclass Own(Hyperparameters):\n  x: int = 1\nplugin = Plugin(Own, PPO)",
            "declare its setting x",
        ),
        ("plugin = Plugin(SACSettings, PPO)", "must extend ReplayAlgorithm"),
    ],
)
def test_a_faulty_plugin_is_refused_with_the_cause(install, source, words):
    install("bad", HEAD + source, {"bad": "bad:plugin"})
    with pytest.raises(UsageError, match=words):
        rltrain.train(naming("bad"))


def test_one_plugin_does_not_resume_the_weights_of_another(install):
    source = HEAD + "plugin = Plugin(PPOSettings, PPO)"
    install("pair", source, dict.fromkeys(["one", "other"], "pair:plugin"))
    rltrain.train(naming("one"), overrides={"behaviors.A.max_steps": 0})
    with pytest.raises(UsageError, match="trainer_type was one and is now other"):
        rltrain.train(naming("other"), overrides={"checkpoint_settings.resume": True})


def test_a_plugin_cannot_take_a_name_that_is_in_use(install):
    for package in ("one", "two"):
        install(package, "raise SystemExit", dict.fromkeys(["ppo", "twin"], f"{package}:plugin"))
    assert load_settings(naming("ppo")).behaviors["A"].hyperparameters.num_epoch == 3
    with pytest.raises(UsageError, match="one and two each add a trainer twin"):
        load_settings(naming("twin"))


@pytest.mark.parametrize("name", ["present", "present:plugin"])
def test_a_checkpoint_imports_nothing_by_a_name_that_it_holds(install, name):
    install("present", "", {"other": "present:plugin"})
    rltrain.train(naming("ppo"), overrides={"behaviors.A.max_steps": 1})
    content = torch.load("results/ppo/A/checkpoint.pt", weights_only=True)
    content["settings"]["trainer_type"] = name
    torch.save(content, "forged.pt")

    with pytest.raises(UsageError, match="or install the package that adds it"):
        evaluate(Path("forged.pt"), episodes=1, seed=0)
    assert "present" not in sys.modules
