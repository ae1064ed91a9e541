import json
import re
from pathlib import Path

import pytest
import yaml

from rltrain.config.loading import convert_config, load_settings, to_plain
from rltrain.config.registry import REGISTRY
from rltrain.config.schema import schema_text
from rltrain.errors import UsageError
from tests.config.schema_validator import validator_of

CONFIGS = Path(__file__).parents[2] / "configs"
EXAMPLES = sorted(path for path in CONFIGS.rglob("*.yaml") if path.parent.name != "sweeps")
SCHEMA = json.loads(schema_text())


class EditorsLoader(yaml.SafeLoader):
    """To YAML 1.2, which editors read, `5e5` is a number."""


EditorsLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def is_valid(text, loader=EditorsLoader):
    return validator_of(SCHEMA).is_valid(yaml.load(text, loader))


def test_it_is_a_schema_with_meanings_bounds_and_each_trainers_defaults():
    validator_of(SCHEMA).check_schema(SCHEMA)
    tau = SCHEMA["definitions"]["trainer.dqn"]["properties"]["tau"]
    assert (tau["minimum"], tau["maximum"], tau["default"]) == (0, 1, 0.02)
    assert tau["description"].startswith("How far the target networks")


@pytest.mark.parametrize("config", EXAMPLES, ids=lambda path: path.relative_to(CONFIGS).as_posix())
def test_each_example_is_valid(config):
    text = convert_config(config) if "legacy" in config.name else config.read_text("utf-8")
    assert is_valid(text) and is_valid(text, yaml.SafeLoader)


@pytest.mark.parametrize("trainer", REGISTRY)
def test_settings_that_are_written_out_in_full_are_valid(trainer):
    config = {
        "default_settings": {"trainer_type": trainer, "evaluation": {}},
        "env_settings": {"env": "builtin:simple"},
        "environment_parameters": {"a": 1},
    }
    validator_of(SCHEMA).validate(to_plain(load_settings(config)))


@pytest.mark.parametrize(
    "text",
    [
        "behaviors: {A: {max_steps: 5e5, summary_freq: 1.0e4, time_horizon: '1_000'}}",
        "behaviors: {A: {reward_signals: {extrinsic: }, self_play: }, B: }",
        "behaviors: {A: {hyperparameters: {beta_schedule: [[0, 1e-2], [1e4, 0]]}}}",
        "{default_settings: {trainer_type: sac}, behaviors: {A: {hyperparameters: {tau: 1}}}}",
        "{default_settings: {trainer_type: sac}, "
        "behaviors: {A: {trainer_type: ppo, hyperparameters: {beta: 1}}}}",
        "{default_settings: {behavioral_cloning: {demo_path: a}}, "
        "behaviors: {A: {behavioral_cloning: {steps: 5}}}}",
        "{env_settings: {env_path: Game, env_args: [-n, 3]}, checkpoint_settings: {run_id: 7}}",
        "environment_parameters: {a: {sampler_type: gaussian, sampler_parameters: {mean: 2}}}",
        "environment_parameters: {a: {curriculum: [{name: only, value: 3}]}}",
    ],
)
def test_what_rltrain_accepts_is_valid(text, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    load_settings(tmp_path / "a.yaml")
    assert is_valid(text) and is_valid(text, yaml.SafeLoader)


@pytest.mark.parametrize(
    "text",
    [
        "behaviours: {}",
        "behaviors: {A: {trainer_type: pop}}",
        "behaviors: {A: {max_steps: many}}",
        "behaviors: {A: {max_steps: 2.5e0}}",
        "behaviors: {A: {max_steps: -5e5}}",
        "behaviors: {A: {stop: {minutes: 0}}}",
        "behaviors: {A: {hyperparameters: {tau: 0.1}}}",
        "behaviors: {A: {trainer_type: sac, hyperparameters: {beta: 0.1}}}",
        "behaviors: {A: {trainer_type: sac, hyperparameters: {tau: 2}}}",
        "{default_settings: {trainer_type: sac}, behaviors: {A: {hyperparameters: {beta: 1}}}}",
        "default_settings: {hyperparameters: {learning_rate_schedule: cosine}}",
        "default_settings: {hyperparameters: {learning_rate_schedule: [[0]]}}",
        "default_settings: {reward_signals: {curiousity: {}}}",
        "default_settings: {reward_signals: {extrinsic: {use_vail: true}}}",
        "default_settings: {network_settings: {normalize: 3}}",
        "env_settings: {num_envs: 0}",
        "environment_parameters: {a: {sampler_type: uniform, sampler_parameters: {mean: 2}}}",
        "environment_parameters: {a: {curriculum: [{name: only}]}}",
    ],
)
def test_what_rltrain_refuses_is_invalid(text, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UsageError):
        load_settings(tmp_path / "a.yaml")
    assert not is_valid(text)
