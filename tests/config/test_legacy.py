import logging

import pytest

from rltrain.config.loading import convert_config, dump_yaml, load_settings
from rltrain.config.network import MemorySettings
from rltrain.config.parameters import CompletionCriteria, MultiRangeUniformSampler
from rltrain.config.reward_signals import RewardSignalSettings
from rltrain.config.self_play import SelfPlaySettings

DEFAULT = "default: {trainer: ppo, use_recurrent: false, batch_size: 32, memory_size: 16}\n"


@pytest.fixture
def upgrade(write, caplog):
    """Load a legacy file, and hold that its conversion means the same and is final."""

    def upgrade(text, **companions):
        old = write(text)
        new = convert_config(old, **companions)
        settings = load_settings(old, **companions)
        said = len(caplog.records)
        with caplog.at_level(logging.INFO):
            assert convert_config(write(new, "new.yaml")) == new
            assert load_settings("new.yaml") == settings
            assert load_settings(write(dump_yaml(settings), "saved.yaml")) == settings
        assert len(caplog.records) == said
        return settings

    return upgrade


def test_sections_and_aliases_lie_over_default(upgrade):
    settings = upgrade(
        DEFAULT
        + "A: {use_recurrent: true, sequence_length: 48, learning_rate_schedule: constant}\n"
        "C: B\nB: A\nD: default"
    )
    a = settings.behaviors["A"]
    assert a.network_settings.memory == MemorySettings(sequence_length=48, memory_size=16)
    assert (a.hyperparameters.batch_size, a.hyperparameters.beta_schedule) == (48, "linear")
    assert settings.behaviors["C"] == a
    assert settings.behaviors["D"] == settings.default_settings


def test_early_curiosity_shares_the_discount(upgrade):
    signals = upgrade(
        DEFAULT + "A: {gamma: 0.9, use_curiosity: true, curiosity_strength: 0.01, "
        "curiosity_enc_size: 256}"
    ).behaviors["A"].reward_signals  # fmt: skip
    assert signals["extrinsic"] == RewardSignalSettings(gamma=0.9)
    curiosity = signals["curiosity"]
    assert (curiosity.gamma, curiosity.strength) == (0.9, 0.01)
    assert curiosity.network_settings.hidden_units == 256


def test_a_section_inherits_nothing_from_a_block_that_it_replaced(upgrade):
    a = upgrade("""
        default:
          trainer: ppo
          use_recurrent: true
          reward_signals: {extrinsic: {gamma: 0.5}}
          self_play: {window: 3}
          pretraining: {demo_path: d}
        A:
          use_recurrent: false
          reward_signals: {extrinsic: {strength: 2}}
          self_play: {play_against_current_self_ratio: 0.25}
          pretraining:
    """).behaviors["A"]
    assert a.reward_signals == {"extrinsic": RewardSignalSettings(strength=2)}
    assert a.self_play == SelfPlaySettings(
        swap_steps=20000, team_change=100000, play_against_latest_model_ratio=0.25
    )
    assert (a.network_settings.memory, a.behavioral_cloning) == (None, None)


def test_a_section_with_gail_alone_gains_no_extrinsic_reward(upgrade, caplog):
    settings = upgrade(DEFAULT + "A: {reward_signals: {gail: {demo_path: d}}}")
    (gail,) = settings.behaviors["A"].reward_signals.values()
    assert gail.network_settings.hidden_units == 64
    assert settings.default_settings is None
    assert "A would inherit its extrinsic reward" in caplog.text


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ("train_interval: 6, num_update: 4", (1.5, 1.5)),
        ("train_interval: 6, steps_per_update: 10", (10, 10)),
        ("train_interval: 6, reward_signals: {extrinsic: , reward_signal_num_update: 2}", (6, 3)),
    ],
)
def test_sac_update_rates(upgrade, keys, rates):
    sac = upgrade(DEFAULT + f"A: {{trainer: sac, beta: 1, {keys}}}").behaviors["A"].hyperparameters
    assert (sac.steps_per_update, sac.reward_signal_steps_per_update) == rates


def test_every_dropped_key_is_named(upgrade, caplog):
    caplog.set_level(logging.INFO)
    upgrade(
        DEFAULT + "A: {pallets: 1, tau: 1, gamma: 1, model_path: m, self_play: {windw: 1}, "
        "reward_signals: {extrinsic: {gama: 1}, strength: 1}}\nversion: 3"
    )
    dropped = {message.split(": ")[1] for message in caplog.messages if "dropped" in message}
    assert dropped == {
        *("default.memory_size", "version", "A.pallets", "A.tau", "A.gamma", "A.model_path"),
        *("A.self_play.windw", "A.reward_signals.extrinsic.gama", "A.reward_signals.strength"),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A: {trainer: ppo}", "c.yaml:1: A: use_recurrent is missing"),
        ("A: {use_recurrent: false}", "c.yaml:1: A: trainer is missing"),
        (DEFAULT + "A: {trainer: offline_bc}", "c.yaml:2: A.trainer: the trainer offline_bc"),
        (DEFAULT + "A: {gamma: 2}\nB: A", "c.yaml:2: A.gamma: must be at least 0 and at most 1"),
        (DEFAULT + "A: {trainer: sac, num_update: 0}", "c.yaml:2: A.num_update: must be above 0"),
        (DEFAULT + "A: A", "c.yaml:2: A: its aliases go round in a circle"),
    ],
)
def test_errors_point_into_the_old_file(refusal, text, cause):
    assert refusal(text).startswith(cause)


CURRICULUM = '{\n\t"measure": "progress", "thresholds": [0.25], "parameters": {"wall": [1, 4]}}'
BODY = CURRICULUM.replace("\n\t", "")


@pytest.mark.parametrize(
    ("text", "companion"),
    [
        (DEFAULT + "A: {}", "folder"),
        (DEFAULT + "A: {}", "lone.json"),
        (DEFAULT + "A: {}", "all.yaml"),
        (f"behaviors: {{A: {{output_path: x}}}}\ncurriculum: {{A: {BODY}}}", None),
        (f"behaviors: {{A: {{trainer: ppo, use_recurrent: no, curriculum: {BODY}}}}}", None),
    ],
)
def test_every_generation_of_curriculum(upgrade, write, text, companion):
    write(CURRICULUM, "folder/A.v2.json")
    write("not a curriculum", "folder/A.json.meta")
    write(CURRICULUM, "lone.json")
    write(f"A: {BODY}", "all.yaml")
    first, last = upgrade(text, curriculum=companion).environment_parameters["wall"].curriculum
    assert (first.value.value, last.value.value, last.completion_criteria) == (1, 4, None)
    assert first.completion_criteria == CompletionCriteria(
        behavior="A", measure="progress", threshold=0.25, require_reset=True
    )


def test_samplers_and_their_clash_with_a_curriculum(upgrade, write, refusal):
    text = "resampling-interval: 5\nwall: {sampler-type: multirange_uniform, intervals: [[1, 3]]}"
    sampler = write(text, "s.yaml")
    (lesson,) = upgrade(DEFAULT, sampler=sampler).environment_parameters["wall"].curriculum
    assert lesson.value == MultiRangeUniformSampler(intervals=((1, 3),))
    clash = refusal(DEFAULT, sampler=sampler, curriculum=write(f"A: {BODY}", "all.yaml"))
    assert clash.startswith("s.yaml:2: wall: is also set at all.yaml:1")


def test_lessons_as_ml_agents_own_converter_writes_them(upgrade):
    first, last = upgrade("""
        behaviors: {A: }
        environment_parameters:
          wall:
            curriculum:
              - Lesson0: {value: 1, completion_criteria: {threshold: 2}}
              - Lesson1: {value: 2}
    """).environment_parameters["wall"].curriculum  # fmt: skip
    assert (first.name, last.name, first.completion_criteria.behavior) == (
        "Lesson0",
        "Lesson1",
        "A",
    )


@pytest.mark.parametrize(
    ("defaults", "extra", "width"),
    [
        ("null", "", 48),
        ("null", "network_settings: {}", 128),
        ("{reward_signals: {rnd: {encoding_size: 16}}}", "", 16),
    ],
)
def test_encoding_size_counts_only_without_network_settings(upgrade, defaults, extra, width):
    settings = upgrade(
        f"default_settings: {defaults}\n"
        f"behaviors: {{A: {{reward_signals: {{rnd: {{encoding_size: 48, {extra}}}}}}}}}"
    )
    assert settings.behaviors["A"].reward_signals["rnd"].network_settings.hidden_units == width


def test_an_override_changes_one_section_only(load):
    behaviors = load(
        DEFAULT + "A: {}\nB: A", overrides={"behaviors.A.hyperparameters.batch_size": 8}
    )
    assert [b.hyperparameters.batch_size for b in behaviors.behaviors.values()] == [8, 32]
