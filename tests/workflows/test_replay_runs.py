"""Whole runs of the replay learners: when they update, resuming, and graphs of losses."""

import logging
import re

import numpy as np
import pytest
import torch

from rltrain.errors import UsageError
from rltrain.models.saved_model import open_model
from scripts.drills.kills import read_replay
from tests.workflows.runs import Run, behavior


def replaying(tmp_path, kind, name="run", env="gym:CartPole-v1", **hyperparameters):
    run = Run(tmp_path, name, env)
    hyperparameters = {
        "batch_size": 8,
        "buffer_size": 70,
        "buffer_init_steps": 20,
    } | hyperparameters
    run.config["behaviors"]["A"] |= {"trainer_type": kind, "hyperparameters": hyperparameters}
    return run


def updates(summary):
    return summary["behaviors"]["A"]["gradient_steps"]


@pytest.mark.parametrize(
    ("steps_per_update", "warm_up", "expected"), [(4, 20, 21), (0.5, 90, 21), (10, 0, 10)]
)
def test_updates_follow_the_steps_since_the_warm_up(tmp_path, steps_per_update, warm_up, expected):
    run = replaying(tmp_path, "dqn", steps_per_update=steps_per_update, buffer_init_steps=warm_up)
    assert updates(run.train()) == expected


def test_a_time_limit_is_bootstrapped_from_and_a_true_end_is_not(tmp_path):
    hyperparameters = {"learning_rate": 0.02, "tau": 0.5, "steps_per_update": 0.5}
    run = replaying(
        tmp_path, "dqn", env="gym:tests.workflows.scripted_tasks:TimeLimit-v0", **hyperparameters
    )
    run.train({"behaviors.A.reward_signals.extrinsic.gamma": 0.5}, max_steps=250)
    policy = open_model(run.path).rebuilt().policy
    features, _ = policy.body([torch.tensor([[[0.0], [1]]])], torch.zeros(2, 0))
    values = policy.values(policy.head(features, torch.zeros(0))).amax(-1)
    assert values.flatten().tolist() == pytest.approx([0.5, 1], abs=0.05)


@pytest.mark.parametrize("kind", ["sac", "rainbow", "td3"])
def test_a_resumed_run_has_its_replay_and_updates_on_without_a_pause(tmp_path, kind):
    hyperparameters = {
        "save_replay_buffer": True,
        "steps_per_update": 3,
        "prioritized_replay": True,
    }
    run = replaying(tmp_path, kind, **hyperparameters)
    assert updates(run.train()) == 27
    state, replay = run.weights(prefix=""), read_replay(run.path / "A" / "A-100.replay.npz")

    run.train(resume=True)  # which has nothing to do but load and save
    again = read_replay(run.path / "A" / "A-100.replay.npz")
    assert run.weights(prefix="") == state
    kept = np.arange(again["oldest"], replay["count"])
    assert len(kept) >= 69  # the open episode's last observation took the oldest row's place
    for column in ("observation_0", "discrete", "reward", "terminal"):
        assert (again["rows"][column][kept % 70] == replay["rows"][column][kept % 70]).all()
    assert (again["priorities"][: len(kept)] == replay["priorities"][-len(kept) :]).all()

    assert updates(run.train(resume=True, max_steps=110)) == 31


def test_steps_taken_after_finishing_are_not_made_up_for_on_resuming(tmp_path):
    run = Run(tmp_path, behaviors=["A", "B"], branches=1)
    hyperparameters = {"batch_size": 8, "steps_per_update": 4, "save_replay_buffer": True}
    run.config["behaviors"] = {
        "A": behavior(trainer_type="sac", hyperparameters=hyperparameters, max_steps=20),
        "B": behavior(),
    }
    first = run.train()
    assert (first["behaviors"]["A"]["steps"], updates(first)) == (100, 4)
    assert updates(run.train(resume=True, max_steps=108)) == 4 + 3


def test_without_its_replay_a_resumed_run_refills_first(tmp_path, caplog):
    run = replaying(tmp_path, "dqn", steps_per_update=1)
    assert updates(run.train()) == 81
    (run.path / "A" / "A-100.replay.npz").unlink()
    with caplog.at_level(logging.INFO):
        assert updates(run.train(resume=True, max_steps=125)) == 81 + 6
    assert "fills again" in caplog.text


def test_the_buffers_size_is_stated_and_one_that_cannot_fit_is_refused(tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        replaying(tmp_path, "rainbow", buffer_size=10**6).train(max_steps=0)
    assert 40 < float(re.search(r"takes about ([\d.]+) MB", caplog.text)[1]) < 100
    with pytest.raises(UsageError, match=r"Lower hyperparameters\.buffer_size"):
        replaying(tmp_path, "rainbow", "huge", buffer_size=10**13).train()


@pytest.mark.parametrize(
    ("kind", "graphs"),
    [
        ("ppo", {"loss": ("policy.", "critic.")}),
        ("sac", {"actor": "policy.", "critic": "critics.", "entcoef": "log_temperatures"}),
        ("rainbow", {"loss": "policy."}),
        ("td3", {"actor": "policy.", "critic": "critics."}),
    ],
)
def test_graphs_show_every_trained_weight_and_change_nothing(tmp_path, kind, graphs):
    off, on = (
        Run(tmp_path, name, "gym:CartPole-v1") if kind == "ppo" else replaying(tmp_path, kind, name)
        for name in ("off", "on")
    )
    off.train(max_steps=50)
    on.train(max_steps=50, model_graphs=True)
    assert on.weights(prefix="") == off.weights(prefix="")
    assert not (off.path / "A" / "graphs").exists()

    texts = {path.stem: path.read_text() for path in (on.path / "A" / "graphs").iterdir()}
    assert texts.keys() == graphs.keys()
    state = on.checkpoint().state
    for name, prefix in graphs.items():
        shown = set(re.findall(r'label="([\w.]+)\\n', texts[name]))
        trained = {key for key in state if key.startswith(prefix) and state[key].numel()}
        trained.discard("policy.atom_shifts")  # a buffer
        assert trained <= shown
        assert not any("target" in key for key in shown)
        nodes = set(re.findall(r"(\d+) \[label", texts[name]))
        assert {n for edge in re.findall(r"(\d+) -> (\d+)", texts[name]) for n in edge} == nodes
