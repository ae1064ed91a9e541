import attrs
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rltrain.algorithms.build import build_algorithm
from rltrain.config.reward_signals import RewardSignalSettings
from rltrain.errors import UsageError
from rltrain.models.rebuilt_policy import SensorHints
from rltrain.models.saved_model import open_model
from rltrain.outputs.mlagents import read_any_checkpoint
from tests.outputs.mlagents_files import Learner
from tests.workflows.runs import Run, behavior

SHAPES = (3, 20, 20), (2,), (4, 5), (3,)
HINTS = SensorHints({0: (3, 20, 20), 2: (4, 5)}, [1])


@torch.no_grad()
def test_the_converted_actor_and_critic_give_their_numbers(tmp_path):
    signals = "curiosity", "extrinsic"
    theirs = Learner(SHAPES, 2, (3, 2), signals, normalize=True, goal=1, memory_size=6)
    path = theirs.save(tmp_path)
    observations, memory = [torch.randn(7, *shape) for shape in SHAPES], torch.randn(7, 6)

    rebuilt = open_model(tmp_path).rebuilt(HINTS)
    checkpoint, policy = rebuilt.checkpoint, rebuilt.policy
    inputs = [each[None] for each in policy.preprocess(observations)]
    [features], next_memory = policy.body(inputs, memory)
    ours = policy.distribution(features, torch.ones(7, 5, dtype=bool))
    features, expected_memory = theirs.body(observations, memory)
    assert_close(next_memory, expected_memory)
    assert_close(ours.mean, theirs.gaussian.mu(features))
    assert_close(ours.log_std, theirs.gaussian.log_sigma[0])
    assert_close(ours.branches, [branch(features).log_softmax(1) for branch in theirs.branches])

    reordered = dict.fromkeys(reversed(signals), RewardSignalSettings())
    settings = attrs.evolve(checkpoint.settings, reward_signals=reordered)
    algorithm = build_algorithm("A", checkpoint.spec, settings, 0, torch.device("cpu"))
    state = read_any_checkpoint(path).to_checkpoint(checkpoint.spec, settings).state
    algorithm.load_state_dict(state, strict=False)
    features, _ = theirs.critic_body(observations, memory)
    expected = torch.cat([theirs.heads[signal](features) for signal in reordered], 1)
    assert_close(algorithm.critic(inputs, memory)[0][0], expected)


def test_the_spread_of_sac_is_a_layer(tmp_path):
    theirs = Learner()
    del theirs.gaussian.log_sigma
    theirs.gaussian.log_sigma = layer = nn.Linear(8, 1)
    saved = read_any_checkpoint(theirs.save(tmp_path, optimizer="q_network"))
    assert (saved.trainer_type, saved.signals) == ("sac", [])
    assert_close(saved.policy["log_std.weight"], layer.weight)


def test_the_size_of_a_lone_plain_vector_is_deduced(tmp_path):
    Learner(SHAPES[:3]).save(tmp_path, optimizer="adam")
    spec = open_model(tmp_path).rebuilt(attrs.evolve(HINTS, goals=())).checkpoint.spec
    assert tuple(sensor.shape for sensor in spec.observations) == SHAPES[:3]


@pytest.mark.parametrize(
    ("shapes", "goals", "message"),
    [
        (
            {},
            (),
            "--shape 0=3xHEIGHTxWIDTH --shape 1=SIZE --shape 2=ENTITIESx5 --shape 3=SIZE --goal",
        ),
        ({**HINTS.shapes, 1: (2,)}, [3], "do not fit .* Check --shape and --goal"),
        ({**HINTS.shapes, 1: (2,), 0: (3, 84, 84)}, [1], "do not fit"),
        ({4: (1,)}, [1], "only the sensors 0 to 3"),
    ],
)
def test_missing_or_wrong_shapes_are_refused_with_the_flag(tmp_path, shapes, goals, message):
    Learner(SHAPES, goal=1).save(tmp_path)
    with pytest.raises(UsageError, match=message):
        open_model(tmp_path).rebuilt(SensorHints(shapes, goals))


def test_a_file_with_other_networks_is_refused(tmp_path):
    torch.save({"Policy": {"version_number": torch.ones(1)}}, tmp_path / "old.pt")
    with pytest.raises(UsageError, match="release of ML-Agents"):
        open_model(tmp_path / "old.pt").rebuilt()


@pytest.mark.parametrize("setting", ["initialize_from", "init_path"])
@pytest.mark.parametrize("source", ["old", "old/A", "old/A/A-1234.pt"])
def test_a_run_starts_from_their_weights_at_step_zero(tmp_path, caplog, setting, source):
    theirs, run = Learner(normalize=True), Run(tmp_path)
    theirs.save(tmp_path / "old")
    start = {setting: source if setting == "initialize_from" else str(tmp_path / source)}
    run.train({"behaviors.A.network_settings.normalize": True}, max_steps=0, **start)
    state, statistics = run.checkpoint().state, theirs.body.processors[0].normalizer
    assert run.numbered() == [0]
    assert_close(state["policy.mean.weight"], theirs.gaussian.mu.weight)
    assert_close(state["critic.head.weight"], theirs.heads["extrinsic"].weight)
    assert_close(state["policy.preprocess.stages.0.variance"], statistics.running_variance / 50)
    assert "start afresh: optimizer." in caplog.text
    assert "does not fit" not in caplog.text


def test_a_vector_that_has_shrunk_is_refused_until_its_places_are_given(tmp_path):
    (theirs := Learner([(2,)], normalize=True)).save(tmp_path / "old")
    run, network = Run(tmp_path), {"hidden_units": 8, "normalize": True}
    start = {"network_settings": network, "max_steps": 0, "initialize_from": "old"}
    with pytest.raises(UsageError, match="its `inserted` or `removed` places"):
        run.train(**start)
    run.train(**start, carry_over={"sensors": {"sensor_0": {"removed": [0]}}})
    mean = theirs.body.processors[0].normalizer.running_mean
    assert_close(run.checkpoint().state["policy.preprocess.stages.0.mean"], mean[1:])


def test_a_resume_keeps_their_step_lesson_curves_and_a_copy_of_their_files(tmp_path):
    run = Run(tmp_path)
    Learner().save(run.path, lessons={"step_size": 1})
    criteria = {"measure": "reward", "behavior": "A", "threshold": 99}
    lessons = [{"name": "a", "value": 0.5, "completion_criteria": criteria}] * 2
    run.config["environment_parameters"] = {
        "step_size": {"curriculum": [*lessons, {"name": "c", "value": 0.2}]}
    }
    before = run.files()
    for limit in (1300, 1350):
        assert run.train(resume=True, max_steps=limit)["behaviors"]["A"]["steps"] == limit
    assert run.curve("Environment/Lesson Number/step_size") == [(1250, 1), (1300, 1), (1350, 1)]
    after = run.files()
    assert {
        name: after.get(f"run_logs/backup/{name}", after.get(name)) for name in before
    } == before


def test_a_behavior_that_returns_only_in_a_later_launch_still_resumes(tmp_path):
    run = Run(tmp_path, behaviors=["A"])
    Learner().save(run.path, "A", 10)
    Learner().save(run.path, "B", 20)
    run.train(resume=True, max_steps=0)
    run.config["behaviors"]["B"] = behavior()
    summary = run.train({"env_settings.env_kwargs.behaviors": ["A", "B"]}, resume=True, max_steps=0)
    assert [each["steps"] for each in summary["behaviors"].values()] == [10, 20]


@pytest.mark.parametrize(
    ("theirs", "message"),
    [
        ({"normalize": True}, "normalize was on and is now off"),
        ({"memory_size": 4}, "memory was on and is now off"),
        ({"continuous": 2}, "had .* 2 continuous actions"),
        ({"shapes": [(2,)]}, "observations had other shapes"),
    ],
)
def test_a_resume_that_does_not_fit_is_refused_and_replaces_nothing(tmp_path, theirs, message):
    run = Run(tmp_path)
    Learner(**theirs).save(run.path)
    before = run.files()
    with pytest.raises(UsageError, match=message):
        run.train(resume=True)
    assert before.items() <= run.files().items()


@pytest.mark.parametrize("start", [{"resume": True}, {"initialize_from": "run", "force": True}])
@pytest.mark.parametrize("ours", [True, False])
def test_a_renamed_behavior_is_refused_with_both_names(tmp_path, ours, start):
    run = Run(tmp_path)
    run.train(max_steps=0) if ours else Learner().save(run.path)
    before = run.files()
    run.config["behaviors"] = {"B": behavior()}
    with pytest.raises(UsageError, match="no checkpoint of 'B', only of 'A'"):
        run.train(**start)
    assert before.items() <= run.files().items()


def test_a_resume_keeps_their_rating(tmp_path):
    run = Run(tmp_path)
    Learner().save(run.path)
    (run.path / "run_logs" / "training_status.json").write_text('{"A": {"elo": 1543.5}}')
    run.train(resume=True, max_steps=0, self_play={})
    assert run.checkpoint().progress["self_play"]["rating"] == 1543.5
