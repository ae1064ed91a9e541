from pathlib import Path

import pytest
import yaml

from rltrain.config.loading import load_settings
from rltrain.config.space import Choices, Range
from rltrain.config.sweep import load_sweep
from rltrain.errors import UsageError

CONFIGS = Path(__file__).parents[2] / "configs"
BASE = "env_settings: {env: 'builtin:simple'}\nbehaviors: {Walk: {hyperparameters: {beta: 0.1}}}"
RATE = "behaviors.Walk.hyperparameters.learning_rate"
NETWORK = "behaviors.*.network_settings"


@pytest.fixture
def load(tmp_path):
    def load(*lines, base=BASE, **overrides):
        (tmp_path / "base.yaml").write_text(base)
        (tmp_path / "sweep.yaml").write_text("\n".join(["base: base.yaml", *lines]))
        return load_sweep(tmp_path / "sweep.yaml", overrides)

    return load


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("sweeps/*.yaml")), ids=lambda path: path.name)
def test_each_example_is_accepted(path):
    assert load_sweep(path).settings.search


def test_a_file_as_windows_saves_it(tmp_path):
    (tmp_path / "base.yaml").write_text(BASE)
    text = f"base: base.yaml\r\nbudget:\r\n  trials: 5e1\r\nsearch:\r\n  {RATE}: [1e-3, 1e-2]\r\n"
    (tmp_path / "sweep.yaml").write_bytes(text.encode("utf-8-sig"))
    settings = load_sweep(tmp_path / "sweep.yaml").settings
    assert (settings.budget.trials, settings.search) == (50, {RATE: Choices((0.001, 0.01))})


@pytest.mark.parametrize(
    ("path", "bounds", "whole"),
    [
        ("behaviors.Walk.max_steps", "{min: 1e3, max: 5e5}", True),
        ("behaviors.Walk.hyperparameters.lambd", "{min: 0, max: 1}", False),
        ("environment_parameters.wind", "{min: 0, max: 4}", False),
        ("env_settings.env_kwargs.size", "{min: 1, max: 4}", True),
        ("env_settings.env_kwargs.size", "{min: 1, max: 4.0}", False),
    ],
)
def test_a_range_takes_the_type_of_its_setting(load, path, bounds, whole):
    assert load("search:", f"  {path}: {bounds}").settings.search[path].whole is whole


def test_values_are_tidy_and_stay_in_their_range():
    assert Range(min=0, max=1, whole=False).at(0.1 + 0.2) == 0.3
    assert Range(min=0.9, max=0.9999999, whole=False).at(0.9999999) == 0.9999999


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (f"{RATE}z: [1, 2]", "unknown key; did you mean learning_rate?"),
        (f"{NETWORK}.hiden_units: [8, 16]", "changes no setting"),
        ("behaviors.Wakl.max_steps: [8, 16]", "no behaviour Wakl; did you mean Walk?"),
        ("env_settings.seed: [1, 2]", "cannot be searched"),
        ("behaviors: {Walk: {max_steps: [1, 2]}}", "expected a whole dotted path"),
        (f"{RATE}: 0.1", "expected a whole dotted path"),
        (f"{RATE}: [0.1]", "a fixed value belongs under `set`"),
        (f"{RATE}: [0.1, fast]", "expected a finite number"),
        (f"{RATE}: {{min: 1}}", "max is missing"),
        (f"{RATE}: {{min: 1, max: 2, logs: true}}", "did you mean log?"),
        (f"{RATE}: {{min: 2, max: 1}}", "must be below max"),
        (f"{RATE}: {{min: -1, max: 1}}", "must be at least 0"),
        (f"{RATE}: {{min: 0, max: 1, log: true}}", "above 0 on a log scale"),
        (f"{RATE}: {{min: 1, max: 9, log: true, step: 1}}", "cannot go with log"),
        (f"{RATE}: {{min: 0, max: 1, step: 2}}", "wider than the range"),
        (f"{NETWORK}.hidden_units: {{min: 8, max: 16, step: 0.5}}", "is a whole number"),
        (f"{NETWORK}.memory.memory_size: {{min: 8, max: 16}}", "must be even, not 9"),
    ],
)
def test_a_bad_path_or_range_is_refused_at_its_line(load, entry, cause):
    with pytest.raises(UsageError, match=r"^\S*sweep\.yaml:3: search\.") as refusal:
        load("search:", f"  {entry}")
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("line", "base", "message"),
    [
        ("prun: no", BASE, "sweep.yaml:2: prun: unknown key; did you mean prune?"),
        ("behavior: Wakl", BASE, "sweep.yaml:2: behavior: the base has no such behaviour"),
        ("set: {debugg: true}", BASE, "sweep.yaml:2: set.debugg: unknown key"),
        ("sampler: absent.yaml", BASE, "sweep.yaml:2: sampler: there is no"),
        ("", "behaviors: {Walk: {}}", "sweep.yaml:1: base: trains in the Unity Editor"),
        ("", f"{BASE}\ndebug: 7", "base.yaml:3: debug: expected true or false"),
    ],
)
def test_other_mistakes_name_their_file_and_line(load, line, base, message):
    with pytest.raises(UsageError) as refusal:
        load(line, f"search: {{{RATE}: [1, 2]}}", base=base)
    assert message in str(refusal.value)


def test_a_runs_config_is_told_from_a_sweep():
    with pytest.raises(UsageError, match="is a run's config"):
        load_sweep(CONFIGS / "cartpole.yaml")


def test_trainers_are_searched_beside_a_setting_that_only_one_has(load):
    sweep = load(
        "search:",
        "  behaviors.Walk.trainer_type: [ppo, sac]",
        "  behaviors.Walk.hyperparameters.tau: {min: 0, max: 1}",
    )
    assert not sweep.settings.search["behaviors.Walk.hyperparameters.tau"].whole
    values = dict(zip(sweep.settings.search, ("sac", 0.5), strict=True))
    walk = load_settings(yaml.safe_load(sweep.yaml_with(values))).behaviors["Walk"]
    assert (walk.trainer_type, walk.hyperparameters.tau) == ("sac", 0.5)


def test_an_old_base_is_searched_and_written_in_todays_layout(load):
    base = (CONFIGS / "legacy_flat.yaml").read_text()
    path = "behaviors.CartPole.hyperparameters.batch_size"
    fixed = "set: {behaviors.CartPole.max_steps: 7, env_settings.env: 'gym:A-v0'}"
    sweep = load(fixed, f"search: {{{path}: [8, 9]}}", base=base, **{"env_settings.env": "gym:B"})
    written = yaml.safe_load(sweep.yaml_with({path: 9}))
    behavior = written["behaviors"]["CartPole"]
    assert (behavior["hyperparameters"]["batch_size"], behavior["max_steps"]) == (9, 7)
    assert written["env_settings"]["env"] == "gym:B"
