"""Faults that trainers often have, and that no other test covers."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rltrain.specs import Actions
from rltrain.training.trainers.base import Trainer
from tests.environments.helpers import opened, play
from tests.workflows.runs import Run

ROOT = Path(__file__).parents[2]


def test_the_package_makes_no_call_that_windows_lacks(tmp_path):
    command = [sys.executable, "-m", "tests.drills.without_posix", str(tmp_path)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "run" / "A.onnx").exists()


def test_the_export_is_tried_before_the_first_step(tmp_path, monkeypatch):
    run, act, exported = Run(tmp_path), Trainer.act, []

    def look_and_act(trainer, *steps):
        exported.append((run.path / "A.onnx").exists())
        return act(trainer, *steps)

    monkeypatch.setattr(Trainer, "act", look_and_act)
    run.train(max_steps=1)
    assert exported[0]


def test_a_task_that_resets_itself_gives_the_same_steps(monkeypatch):
    def pole():
        return gymnasium.wrappers.Autoreset(gymnasium.make("CartPole-v1"))

    def push_left(decisions):
        return Actions(np.zeros((1, 0)), np.zeros((1, 1), np.int64))

    def steps_of(env):
        return [
            [(batch.observations[0].tolist(), batch.reward.tolist()) for batch in steps[2:]]
            for steps in play(opened(env, seed=3), push_left, 30)
        ]

    monkeypatch.setitem(gymnasium.registry, "Resetting-v0", EnvSpec("Resetting-v0", pole))
    plain = steps_of("gym:CartPole-v1")
    assert steps_of("gym:Resetting-v0") == plain
    assert any(rewards for (_, rewards), _ in plain)  # an episode has ended


def test_a_new_run_starts_from_the_best_model(tmp_path):
    old, new = Run(tmp_path, "old"), Run(tmp_path, "new")
    old.train(evaluation={"interval": 50, "episodes": 1})
    old.train(resume=True, max_steps=200, evaluation=None)
    new.train(initialize_from="old", init_path="best.pt", max_steps=0)
    assert new.weights() == old.weights(file="best.pt") != old.weights()
