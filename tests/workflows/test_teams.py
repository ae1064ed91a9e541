"""Whole runs of POCA and of self-play."""

import logging

import pytest
from torch.testing import assert_close

from rltrain.training.self_play.alternating import AlternatingPlay
from rltrain.training.trainers.base import Trainer
from rltrain.workflows.evaluate import evaluate
from tests.outputs.mlagents_files import Learner
from tests.workflows.runs import Run, behavior

SELF_PLAY = {"save_steps": 20, "swap_steps": 10, "team_change": 30, "window": 3}
REPLAY = {"batch_size": 8, "buffer_size": 100, "buffer_init_steps": 20, "steps_per_update": 10}
LSTM = {"memory": {"memory_size": 4, "sequence_length": 4}}


def duel(results, asymmetric=False, **settings):
    run = Run(results, env="builtin:duel", asymmetric=asymmetric)
    names = ["Left", "Right"] if asymmetric else ["A"]
    run.config["behaviors"] = {name: behavior(self_play=SELF_PLAY) | settings for name in names}
    return run


def steps_of(summary):
    return [each["steps"] for each in summary["behaviors"].values()]


def test_poca_writes_its_tags_and_a_model_that_plays_as_its_checkpoint(tmp_path, caplog):
    caplog.set_level(logging.INFO, "rltrain")
    run = Run(tmp_path, env="builtin:sacrifice")
    run.train(trainer_type="poca")
    assert {
        "Environment/Group Cumulative Reward",
        "Policy/Extrinsic Value Estimate",
        "Policy/Extrinsic Baseline Estimate",
        "Losses/Baseline Loss",
    } <= set(run.events().Tags()["scalars"])
    assert "Environment/Group Cumulative Reward_hist" in run.events().Tags()["histograms"]
    assert "Mean Group Reward" in caplog.text
    assert evaluate(run.path / "A.onnx") == evaluate(run.path / "A" / "checkpoint.pt")

    run.train(trainer_type="poca", resume=True, max_steps=0)
    assert run.checkpoint().state["critic.largest_team"] == 3


@pytest.mark.parametrize(
    ("env", "keywords", "network"),
    [
        ("group", {"images": 1, "entity_lists": 1, "goal": True, "step_size": 0.5}, LSTM),
        ("crowd", {}, {"normalize": True}),
    ],
)
def test_poca_trains_every_weight(tmp_path, env, keywords, network):
    run = Run(tmp_path, env=f"builtin:{env}", **keywords)
    run.config["behaviors"]["A"]["network_settings"] |= network
    run.train(trainer_type="poca", max_steps=0)
    before = run.checkpoint().state
    run.train(trainer_type="poca", resume=True)
    # Lone agents have no groupmates, and among equal keys a query counts for nothing.
    idle = ("query", "key", "largest_team", "missed", *(["doer"] if env == "crowd" else []))
    after = run.checkpoint().state
    unmoved = [key for key in before if before[key].numel() and before[key].equal(after[key])]
    assert [key for key in unmoved if not set(idle) & set(key.split("."))] == []


def test_poca_starts_from_the_actor_of_an_ml_agents_checkpoint(tmp_path, caplog):
    theirs, run = Learner(), Run(tmp_path, env="builtin:group")
    theirs.save(tmp_path / "old", optimizer="adam")
    run.train(trainer_type="poca", initialize_from="old", max_steps=0)
    assert_close(run.checkpoint().state["policy.mean.weight"], theirs.gaussian.mu.weight)
    assert "start afresh: critic" in caplog.text and "does not fit" not in caplog.text


@pytest.mark.parametrize("asymmetric", [False, True], ids=["symmetric", "asymmetric"])
@pytest.mark.parametrize("trainer", ["ppo", "poca", "sac", "dqn"])
def test_self_play_goes_around_any_trainer(tmp_path, caplog, trainer, asymmetric):
    caplog.set_level(logging.INFO, "rltrain")
    replay = {"hyperparameters": REPLAY} if trainer in ("sac", "dqn") else {}
    run = duel(tmp_path, asymmetric, trainer_type=trainer, **replay)
    summary = run.train()
    assert "Team 0 learns now" in caplog.text and "Team 1 learns now" in caplog.text
    for name, counts in summary["behaviors"].items():
        assert counts["steps"] == 100 and counts["gradient_steps"]
        state = run.checkpoint(name).progress["self_play"]
        oldest, *_, newest = (weights["body.layers.0.weight"] for weights, _ in state["pool"])
        assert len(state["pool"]) == 3 and not oldest.equal(newest)
        assert run.curve("Self-play/ELO", name)[-1] == (100, pytest.approx(state["rating"], abs=2))
        assert run.log("training_status")[name]["elo"] == state["rating"]


def test_a_resume_takes_up_the_pool_the_ratings_and_the_turn(tmp_path, monkeypatch):
    run, learning = duel(tmp_path), []
    run.train(max_steps=50)  # 31 steps of one team, and 19 of the other
    before, team = run.checkpoint().progress["self_play"], run.log("manifest")["learning_team"]
    run.train(resume=True, max_steps=50)
    assert_close(run.checkpoint().progress["self_play"], before, rtol=0, atol=0)

    opponent = AlternatingPlay.opponent

    def watched(self, team):
        if (actor := opponent(self, team)) is None:
            learning.append((team, self.learner.steps))
        return actor

    monkeypatch.setattr(AlternatingPlay, "opponent", watched)
    run.train(resume=True, max_steps=70)
    assert learning[0] == (team, 50)
    assert next(each for each in learning if each[0] != team) == (1 - team, 62)


def test_behaviors_finish_and_resume_at_their_own_steps(tmp_path):
    run = duel(tmp_path, asymmetric=True)
    assert steps_of(run.train({"behaviors.Left.max_steps": 40})) == [40, 100]
    # The turn was saved with Right, which has nothing left to learn.
    assert steps_of(run.train(resume=True)) == [100, 100]


def test_inference_has_no_opponents_and_changes_no_checkpoint(tmp_path, monkeypatch):
    run = duel(tmp_path, asymmetric=True, max_steps=40)
    run.train()
    saved = {name: data for name, data in run.files().items() if name.endswith((".pt", ".json"))}
    act, met = Trainer.act, []

    def act_for_a_while(self, *steps):
        met.append(self)
        if len(met) > 200:
            raise KeyboardInterrupt
        return act(self, *steps)

    monkeypatch.setattr(Trainer, "act", act_for_a_while)
    assert min(steps_of(run.train(resume=True, inference=True))) > 100
    assert not any(trainer.self_play.opponents for trainer in met)
    assert saved.items() <= run.files().items()


@pytest.fixture
def rising_and_falling(monkeypatch):
    """A rating that peaks at 1250, at step 50."""
    monkeypatch.setattr(Trainer, "elo", property(lambda self: 1250.0 - abs(self.steps - 50)))


@pytest.mark.usefixtures("rising_and_falling")
@pytest.mark.parametrize(
    ("stop", "reason", "steps", "best"),
    [
        ({}, "max_steps", 100, 50),
        ({"elo": 1235}, "reward", 35, 30),
        ({"patience": 2}, "patience", 70, 50),
    ],
)
def test_the_best_model_and_stopping_follow_the_rating(tmp_path, stop, reason, steps, best):
    run = duel(tmp_path, evaluation={"interval": 10}, stop=stop)
    summary = run.train()
    assert (summary["stopped_because"], steps_of(summary)) == (reason, [steps])
    assert run.checkpoint(file="best.pt").progress["steps"] == best
    assert run.curve("Evaluation/ELO")[:2] == [(10, 1210), (20, 1220)]


def test_a_rating_that_cannot_move_does_not_keep_the_first_model_as_the_best(tmp_path):
    self_play = SELF_PLAY | {"play_against_latest_model_ratio": 1}
    run = duel(tmp_path, self_play=self_play, evaluation={"interval": 20}, stop={"patience": 2})
    assert run.train()["stopped_because"] == "max_steps"
    assert run.checkpoint(file="best.pt").progress["steps"] == 100


@pytest.mark.usefixtures("rising_and_falling")
def test_a_lesson_ends_at_its_rating_and_only_then_may_the_run_stop(tmp_path):
    run = duel(tmp_path, summary_freq=10, stop={"elo": 1210})
    criteria = {"measure": "elo", "behavior": "A", "threshold": 1228}
    lessons = [
        {"name": "a", "value": 1, "completion_criteria": criteria},
        {"name": "b", "value": 2},
    ]
    run.config["environment_parameters"] = {"level": {"curriculum": lessons}}
    assert steps_of(run.train()) == [29]
    assert run.log("training_status")["level"]["lesson_num"] == 1
