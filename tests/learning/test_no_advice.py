"""No shipped config draws advice, when run to its end."""

import re
from pathlib import Path

import pytest

import rltrain
from rltrain.config.loading import load_settings
from rltrain.training import advice
from rltrain.workflows.record import record
from tests.environments.unity.player import make_build

CONFIGS = Path(__file__).parents[2] / "configs"
EXAMPLES = sorted(path for path in CONFIGS.rglob("*.yaml") if path.parent.name != "sweeps")


@pytest.mark.learn
@pytest.mark.parametrize("config", EXAMPLES, ids=lambda path: path.relative_to(CONFIGS).as_posix())
def test_a_shipped_config_draws_no_advice(config, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    overrides = {"env_settings.seed": 1}
    if config.name == "unity.yaml":
        overrides["env_settings.env"] = str(make_build(tmp_path / "build", agents=64))
    elif config.name == "legacy_flat.yaml":
        overrides |= {"env_settings.env": "gym:CartPole-v1", "env_settings.num_envs": 8}
    elif config.name == "cloning_cartpole.yaml":
        expert = overrides | {"checkpoint_settings.run_id": "expert"}
        rltrain.train(CONFIGS / "cartpole.yaml", overrides=expert)
        record(Path("results/expert"), Path("results/expert.demo"), episodes=10, seed=0)
    elif re.match("gym:(HalfCheetah|Hopper)", load_settings(config).env_settings.env):
        pytest.importorskip("mujoco")

    rltrain.train(config, overrides=overrides)

    assert [each.message for each in caplog.records if each.name == advice.__name__] == []
