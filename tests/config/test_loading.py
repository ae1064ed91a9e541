import json
import runpy
from pathlib import Path

import attrs
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.hyperparameters import POCASettings, PPOSettings, SACSettings
from rltrain.config.loading import (
    behavior_from_plain,
    convert_config,
    dump_yaml,
    load_settings,
    settings_from_plain,
    to_plain,
    with_seeds,
)
from rltrain.config.names import check_folder_name, check_run_id
from rltrain.config.network import MemorySettings
from rltrain.config.nodes import Node
from rltrain.config.parameters import ConstantSampler
from rltrain.errors import UsageError

ROOT = Path(__file__).parents[2]

RICH = """
default_settings:
  network_settings: {hidden_units: 32, memory: {}}
  self_play: {save_steps: 10}
behaviors:
  Läufer.v2:
    hyperparameters:
      learning_rate_schedule: [[0, 1e-3], [2e5, 3e-4]]
    reward_signals:
      gail: {demo_path: 'C:\\demos'}
    behavioral_cloning: {demo_path: "1e3"}
    evaluation: {env_kwargs: {wind: 2}}
    stop: {patience: 3}
  010:
    trainer_type: sac
    network_settings: {memory: null}
    self_play:
    even_checkpoints: true
env_settings:
  env_path: gym:CartPole-v1
  env_kwargs: {rate: 1e-2, name: "None", prizes: {0: [1, 2]}}
  env_args: [--level, 3]
environment_parameters:
  mass: 2
  grip: {sampler_type: gaussian, sampler_parameters: {seed: 7}}
  wall:
    curriculum:
      - name: None
        value: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[1, 2]]}}
        completion_criteria: {behavior: Läufer.v2, measure: progress, threshold: 0.5}
      - {name: no, value: 4}
"""


def test_a_rich_file_is_read_as_written(load):
    settings = load(RICH)
    runner, other = settings.behaviors["Läufer.v2"], settings.behaviors["010"]
    assert runner.hyperparameters.learning_rate_schedule == ((0, 0.001), (200000, 0.0003))
    assert runner.hyperparameters.beta_schedule == "linear"
    assert list(runner.reward_signals) == ["extrinsic", "gail"]
    assert runner.reward_signals["gail"].network_settings.hidden_units == 128
    assert (runner.network_settings.memory, runner.self_play.team_change) == (MemorySettings(), 50)
    assert (other.network_settings.memory, other.self_play) == (None, None)
    assert (other.network_settings.hidden_units, other.checkpoint_interval) == (32, 100000)
    assert settings.env_settings.env == "gym:CartPole-v1"
    assert settings.env_settings.env_kwargs == {"rate": 0.01, "name": "None", "prizes": {0: [1, 2]}}
    assert settings.env_settings.env_args == ("--level", "3")
    (lesson,) = settings.environment_parameters["mass"].curriculum
    assert (lesson.name, lesson.value) == ("mass", ConstantSampler(value=2))
    assert [x.name for x in settings.environment_parameters["wall"].curriculum] == ["None", "no"]


def test_every_way_out_leads_back_without_warnings(load, write, caplog):
    settings = load(RICH)
    assert load(dump_yaml(settings)) == settings
    assert load(convert_config(write(RICH))) == settings
    assert settings_from_plain(to_plain(settings)) == settings
    for behavior in settings.behaviors.values():
        assert behavior_from_plain(json.loads(json.dumps(to_plain(behavior)))) == behavior
    assert not caplog.records


def test_seeds_are_drawn_once_and_samplers_count_on(load):
    seeded = with_seeds(load(RICH, overrides={"env_settings.seed": 40}))
    parameters = seeded.environment_parameters.values()
    assert [x.value.seed for p in parameters for x in p.curriculum] == [40, 7, 41, 42]
    drawn = with_seeds(load(RICH))
    assert drawn.env_settings.seed >= 0
    assert with_seeds(load(dump_yaml(drawn))) == drawn


def test_inherited_derived_values_stay_and_other_trainers_keep_their_defaults(load):
    behaviors = load("""
        default_settings:
          hyperparameters: {batch_size: 64, beta: 0.1}
          network_settings: {num_layers: 5}
        behaviors:
          A: {hyperparameters: {learning_rate_schedule: constant}, network_settings: null}
          B: {trainer_type: sac}
          C: {trainer_type: poca}
    """).behaviors
    assert behaviors["A"].hyperparameters == PPOSettings(
        batch_size=64, beta=0.1, learning_rate_schedule="constant",
        beta_schedule="linear", epsilon_schedule="linear",
    )  # fmt: skip
    assert behaviors["A"].network_settings.num_layers == 5
    assert behaviors["B"].hyperparameters == SACSettings(batch_size=64)
    assert behaviors["C"].hyperparameters == POCASettings(batch_size=64, beta=0.1)


def test_all_errors_come_at_once_in_file_order(refusal):
    assert refusal("""
        behaviors:
          A:
            hyperparameters:
              num_epochs: 5
              batch_size: 8
              lambd: 9.5
              tau: 1
            network_settings:
              memory: {memory_size: 7, sequence_length: 16}
            learning_rate: 1
        debug: flase
    """).splitlines()[1:] == [
        "  c.yaml:4: behaviors.A.hyperparameters.num_epochs: unknown key; did you mean num_epoch?",
        "  c.yaml:6: behaviors.A.hyperparameters.lambd: must be at least 0 and at most 1, not 9.5",
        "  c.yaml:7: behaviors.A.hyperparameters.tau: unknown key; "
        "delete it or change trainer_type, since it is only for "
        "sac, flash_sac, acer, dqn, rainbow, ddpg, td3, maddpg, "
        "apex_dqn, apex_ddpg",
        "  c.yaml:9: behaviors.A.network_settings.memory.memory_size: must be even, not 7: "
        "half is hidden state, half cell state",
        "  c.yaml:9: behaviors.A.network_settings.memory.sequence_length: 16 is above "
        "batch_size, 8; a batch must hold at least one sequence",
        "  c.yaml:10: behaviors.A.learning_rate: unknown key; it belongs in hyperparameters",
        "  c.yaml:11: debug: expected true or false, found 'flase'",
    ]


@pytest.mark.parametrize(
    ("entry", "place"),
    [
        ("{mixed_precision: true}", "torch_settings"),
        ("{hyperparameters: {threaded: true}}", "a behaviour, beside trainer_type"),
    ],
)
def test_a_key_in_the_wrong_block_is_told_its_place(refusal, entry, place):
    assert f"it belongs in {place}" in refusal(f"behaviors: {{A: {entry}}}")


def lessons(first):
    return f"behaviors: {{A: }}\nenvironment_parameters: {{p: {{curriculum: [{first}, {{name: z, value: 1}}]}}}}"  # noqa: E501


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("- a", "key: value"),
        ("behaviours: {A: {trainer_type: ppo}}", "did you mean behaviors?"),
        ("behaviors:\n\tA: {}", "c.yaml:2: not valid YAML: it has a tab"),
        ("debug:\xa0no\nbehaviors: {}", "line 1 has a no-break space"),
        ('env_settings: {env: "C:\\Users"}', "single quotes"),
        ("debug: !!python/object/apply:print [1]", "only plain values"),
        ("debug: &a [*a]", "nested more than 32"),
        pytest.param("debug: " + "[" * 600 + "]" * 600, "nested more than 32", id="deep"),
        pytest.param("#" * 1_000_001, "at most 1,000,000 bytes", id="long"),
        pytest.param(
            "a0: &a0 {x: 1}\n"
            + "".join(f"a{i + 1}: &a{i + 1} {{<<: [{f'*a{i},' * 9}]}}\n" for i in range(9)),
            "over 50,000 values",
            id="aliases",
        ),
        ("behaviors: {A: {max_steps: 10.7}}", "whole number"),
        ("behaviors: {A: {max_steps: '1,000'}}", "finite number"),
        ("behaviors: {A: {max_steps: true}}", "finite number"),
        ("behaviors: {A: {stop: {reward: .nan}}}", "finite number"),
        ("env_settings: {env_kwargs: {a: [.inf]}}", "env_kwargs.a.0: expected a finite"),
        ("behaviors: {A: {trainer_type: PPO}}", "did you mean ppo?"),
        ("behaviors: {A: {reward_signals: {curiousity: {}}}}", "did you mean curiosity?"),
        ("behaviors: {A: {reward_signals: {gail: {}}}}", "demo_path is missing"),
        ("behaviors: {A: {reward_signals: {}}}", "nothing to learn from"),
        ("behaviors: {A: {hyperparameters: {beta_schedule: [[5, 1]]}}}", "start at step 0"),
        ("behaviors: {A: {trainer_type: sac, hyperparameters: {buffer_size: 9}}}", "no batch"),
        ("behaviors: {A: {even_checkpoints: true, keep_checkpoints: 0}}", "at least 1"),
        ("behaviors: {A: {stop: {patience: 2}}}", "counts evaluations"),
        ("behaviors: {../A: {}}", "cannot hold '/'"),
        ("behaviors: {a: {}, A: {}}", "share a folder"),
        ("checkpoint_settings: {initialize_from: ../x}", "lead out"),
        ("env_settings: {env: a, env_path: b}", "only one"),
        (
            "environment_parameters: {p: {sampler_type: uniform, "
            "sampler_parameters: {min_value: 2}}}",
            "above max_value",
        ),
        (lessons("{name: a, value: 0}"), "needs completion_criteria"),
        (lessons("{name: a, value: 0, completion_criteria: {behavior: a}}"), "did you mean A?"),
        (
            lessons("{name: a, value: 0, completion_criteria: {measure: progress, threshold: 2}}"),
            "from 0 to 1",
        ),
    ],
)
def test_a_fault_is_refused_once_with_its_cause(refusal, text, cause):
    message = refusal(text)
    assert cause in message
    assert "\n" not in message


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("behaviors: {A: {network_settings: {sparse_features: true}}}", "without `normalize"),
        ("behaviors: {A: {network_settings: {use_recurrent: true}}}", "unknown key, ignored"),
        ("behaviors: {A: {max_steps: 1, max_steps: 2}}", "repeats the key"),
        ("behaviors: {A: {hyperparameters: {buffer_size: 8}}}", "above buffer_size"),
        ("behaviors: {default: {}}", "use default_settings"),
    ],
)
def test_a_surprise_draws_a_warning(load, caplog, text, warning):
    load(text)
    (message,) = caplog.messages
    assert warning in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("behaviors: {A: {max_steps: 010}}", "reads 010 as 8"),
        ("env_settings: {env_kwargs: {start: 12:30}}", "reads 12:30 as 750"),
        (
            "env_settings: {seed: 1}\nenv_settings: {num_envs: 2}",
            "line 1, whose seed would be lost",
        ),
    ],
)
def test_what_yaml_would_read_otherwise_than_meant_is_refused(refusal, text, cause):
    assert cause in refusal(text)


def test_a_leading_zero_that_changes_nothing_is_read(load):
    assert load("env_settings: {seed: 007}").env_settings.seed == 7


def test_an_override_adds_a_behavior_only_on_purpose(load, refusal):
    listed, served = "behaviors: {Walker: {}}", "behaviors: {Walker: {}}\ndefault_settings: {}"
    assert "did you mean Walker" in refusal(served, overrides={"behaviors.Wlaker.max_steps": 5})
    assert "no behaviour Goalie" in refusal(listed, overrides={"behaviors.Goalie.max_steps": 5})
    for text, first in (served, {}), (listed, {"behaviors.Goalie": {}}):
        settings = load(text, overrides=first | {"behaviors.Goalie.max_steps": 5})
        assert settings.behaviors["Goalie"].max_steps == 5


def test_only_an_argument_forces(load):
    assert not load("checkpoint_settings: {force: yes}").checkpoint_settings.force
    assert load_settings({"checkpoint_settings": {"force": True}}).checkpoint_settings.force
    assert load("debug: no", overrides={"checkpoint_settings.force": 1}).checkpoint_settings.force


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_encodings(tmp_path, encoding):
    (tmp_path / "c.yaml").write_bytes("behaviors:\r\n  学習: {}".encode(encoding))
    assert load_settings(tmp_path / "c.yaml").behaviors == {"学習": BehaviorSettings()}


def test_anchors_are_copied_before_an_override_changes_one(load):
    behaviors = load(
        """
        behaviors:
          A: &base {network_settings: {num_layers: 3}, time_horizon: 5}
          B.1: {<<: *base, time_horizon: 6}
        """,
        overrides={
            "behaviors.B.1.network_settings.num_layers": 4,
            "behaviors.A.reward_signals.rnd.strength": 0.5,
            "behaviors.*.max_steps": "1e3",
        },
    ).behaviors
    summary = [
        (b.network_settings.num_layers, b.time_horizon, b.max_steps) for b in behaviors.values()
    ]
    assert summary == [(3, 5, 1000), (4, 6, 1000)]
    assert list(behaviors["A"].reward_signals) == ["extrinsic", "rnd"]


def test_overrides_reach_lists_and_beat_env_path(load, refusal):
    path = "environment_parameters.wall.curriculum.{}.value"
    settings = load(RICH, overrides={path.format(1): 9, "env_settings.env": Path("build")})
    assert settings.environment_parameters["wall"].curriculum[1].value.value == 9
    assert settings.env_settings.env == "build"
    assert "2 is no index" in refusal(RICH, overrides={path.format(2): 9})


@pytest.mark.parametrize(
    ("typed", "expected"),
    [((), (True, None)), (("resume",), (True, None)), (("initialize_from",), (False, "old"))],
)
def test_resume_or_initialize_from(typed, expected):
    both = {"resume": True, "initialize_from": "old"}
    overrides = {f"checkpoint_settings.{key}": both[key] for key in typed}
    start = load_settings({"checkpoint_settings": both}, overrides=overrides).checkpoint_settings
    assert (start.resume, start.initialize_from) == expected


def test_converting_adds_only_what_ml_agents_needs(write):
    text = "behaviors: {A: {hyperparameters: {batch_size: 1e2}}}\nenv_settings: {env_path: a}"
    assert yaml.safe_load(convert_config(write(text))) == {
        "behaviors": {"A": {"trainer_type": "ppo", "hyperparameters": {"batch_size": 100}}},
        "env_settings": {"env_path": "a"},
    }


@pytest.mark.parametrize(
    "name", ["", "..", "a/b", "a\\b", "C:x", "a?team=0", "a.", "NUL.txt", "é" * 101]
)
def test_unsafe_folder_names(name):
    assert check_folder_name(name)


def test_run_ids_may_hold_subfolders_but_cannot_escape():
    assert [check_run_id(name) for name in ("sweeps/a", "3D Ball.v2", "console")] == [None] * 3
    assert all(map(check_run_id, ["/a", "a/../../b", "..\\b", "C:\\a"]))


def test_the_classes_hold_their_own_ranges():
    with pytest.raises(ValueError, match="batch_size: must be at least 1"):
        attrs.evolve(PPOSettings(), batch_size=0)


def paths(tree, prefix=""):
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield f"{prefix}{key}"
        if isinstance(child, dict | list):
            yield from paths(child, f"{prefix}{key}.")


PLAIN = to_plain(load_settings(yaml.safe_load(RICH)))
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)


@given(st.dictionaries(st.sampled_from(list(paths(PLAIN))), JUNK, min_size=1, max_size=3))
def test_junk_anywhere_is_refused_or_survives_a_round_trip(overrides):
    try:
        settings = load_settings(PLAIN, overrides=overrides)
    except UsageError:
        return
    assert settings_from_plain(to_plain(settings)) == settings


def test_the_settings_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "settings_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["render"](), "run the script again"


def test_what_is_ignored_is_told_once_and_not_by_the_saved_settings(load, caplog):
    settings = load("""
        behaviors:
          A:
            reward_signals:
              rnd: {network_settings: {memory: {}, image_size: 9, shared_encoder: true}}
        environment_parameters:
          p: {curriculum: [{name: a, value: 0, completion_criteria: {behavior: A}}]}
    """)
    assert load(dump_yaml(settings)) == settings
    assert [message.rpartition(": ")[2] for message in caplog.messages] == [
        "a reward signal has no memory",
        "it is set for the whole behaviour",
        "a reward signal has its own encoder",
        "the last lesson never ends",
    ]


@pytest.mark.parametrize("entries", ["{A: {}}", "{}"])
def test_a_rated_lesson_needs_self_play_wherever_that_is_set(load, refusal, entries):
    text = f"""
        behaviors: {entries}
        environment_parameters:
          p:
            curriculum:
              - {{name: a, value: 0, completion_criteria: {{behavior: A, measure: elo}}}}
              - {{name: b, value: 1}}
        default_settings: """
    assert load(text + "{self_play: {}}").default_settings.self_play
    assert refusal(text + "{}").endswith("A has no self_play")


@pytest.mark.parametrize("name", ["Builds/Game.EXE", "Game.x86_64", "Game.app/", "gym:Pong-v5"])
def test_an_environment_in_place_of_a_config_is_pointed_to_its_flag(name):
    with pytest.raises(UsageError, match=r"is an environment, and not a config\. Put --env"):
        load_settings(Path(name))


def test_a_key_that_a_file_may_misspell_is_refused_from_the_command_line():
    overrides = {"default_settings.self_play.oponents": Node("random", "--set")}
    with pytest.raises(UsageError, match="unknown key; did you mean opponents"):
        load_settings(None, overrides=overrides)
