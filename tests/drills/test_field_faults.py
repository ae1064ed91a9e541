"""The faults of docs/faults.md that no other test covers."""

import re
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rltrain.specs import Actions
from rltrain.training.trainers.base import Trainer
from tests.environments.helpers import opened, play
from tests.workflows.runs import Run

ROOT = Path(__file__).parents[2]
POSIX_ONLY = re.compile(
    r"^\s*(import|from) (fcntl|grp|pty|pwd|resource|termios)\b|preexec_fn|[\"']fork(server)?[\"']"
    r"|\bos\.(fork|getuid|killpg|nice|sched_\w+|setsid)\(|\bsignal\.(alarm|SIG(ALRM|HUP|KILL|USR))",
    re.MULTILINE,
)


def test_users_get_lower_bounds_only():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [each for name, each in project["optional-dependencies"].items() if name != "dev"]
    needs = [need for group in (project["dependencies"], *extras) for need in group]
    needs.append("python" + project["requires-python"])
    assert [need for need in needs if not re.fullmatch(r"[\w-]+(\[\w+\])?>=[\d.]+", need)] == []


def test_the_package_makes_no_call_that_windows_lacks():
    assert POSIX_ONLY.search("os.fork()")
    sources = {path: path.read_text("utf-8") for path in ROOT.glob("rltrain/**/*.py")}
    assert [path for path, text in sources.items() if POSIX_ONLY.search(text)] == []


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
    old.train(resume=True, max_steps=200)
    new.train(initialize_from="old", init_path="best.pt", max_steps=0)
    assert new.weights() == old.weights(file="best.pt") != old.weights()
