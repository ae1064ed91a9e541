"""Whole sweeps, through the command, with real processes."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import psutil
import pytest
import yaml

import rltrain
from rltrain.config.sweep import load_sweep
from rltrain.workflows.evaluate import evaluate
from tests.environments.unity.loop import free_port, retry
from tests.environments.unity.player import make_build

pytestmark = pytest.mark.learn

ROOT = Path(__file__).parents[2]
SWEEP = [sys.executable, "-m", "rltrain", "sweep", "--run-id", "sweep"]
FOLDER = Path("results/sweep")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)


def stop_once(command, due, how):
    """Give the exit status, once the sweep and all that it started have ended."""
    process = psutil.Popen(command)
    try:
        for _ in retry(900):
            assert process.poll() is None
            if due():
                break
            time.sleep(0.05)
        family = process.children(recursive=True)
        process.send_signal(how)
        status = process.wait(120)
    finally:
        if process.poll() is None:
            process.kill()
    left = psutil.wait_procs(family, timeout=15)[1]
    assert [each for each in left if each.status() != psutil.STATUS_ZOMBIE] == []
    return status


def finish(command):
    subprocess.run(command, check=True, timeout=1800)
    return json.loads((FOLDER / "results.json").read_text())


def small_sweep(**settings):
    search = {"behaviors.*.hyperparameters.learning_rate": [0, 0.01]}
    defaults = {"base": "base.yaml", "search": search, "parallel": 2, "seeds": 1}
    Path("a.yaml").write_text(yaml.dump(defaults | {"finalists": 1, "final_seeds": 1} | settings))
    behavior = {
        "hyperparameters": {"batch_size": 32, "buffer_size": 128, "learning_rate": 0},
        "network_settings": {"hidden_units": 16, "num_layers": 1},
        "max_steps": 3000,
    }
    Path("base.yaml").write_text(yaml.dump({"default_settings": behavior}))
    return [*SWEEP, "a.yaml"]


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C cannot be sent to one process")
def test_cartpole_with_a_crash_and_an_interruption_ends_better_than_its_base():
    Path("crash").touch()
    example, env = (
        ROOT / "configs/sweeps/cartpole.yaml",
        "gym:tests.learning.crashing_task:Crashing-v1",
    )
    command = [*SWEEP, str(example), "--env", env]
    assert stop_once(command, (FOLDER / "trial-6").exists, signal.SIGINT) == 0
    assert not (FOLDER / "best.yaml").exists()

    results = finish(command)
    assert len(results["trials"]) == 12
    errors = [row["error"] for row in results["trials"] if row["error"]]
    assert errors == ["Its process ended with status 13."]
    [base] = [row for row in results["final"] if row["trial"] == 0]
    assert results["best"]["score"] > base["score"]

    # The fresh seeds chose among three finalists, so seeds that chose nothing have the last word.
    def score(config, seed):
        overrides = {"env_settings.seed": seed, "env_settings.env": "gym:CartPole-v1"}
        rltrain.train(config, overrides=overrides | {"checkpoint_settings.force": True})
        return evaluate("results/ppo", episodes=20, seed=seed)["CartPole"]["mean_reward"]

    configs = FOLDER / "best.yaml", load_sweep(example).config
    best, base = ([score(config, seed) for seed in range(1, 6)] for config in configs)
    print(f"On five more seeds: {best} against {base}")
    assert fmean(best) > fmean(base)


def test_builds_side_by_side_outlast_a_kill(tmp_path):
    command = small_sweep(set={"env_settings.base_port": free_port()})
    command += ["--env", str(make_build(tmp_path / "build"))]

    def saved():
        return [path for path in FOLDER.glob("*/*/Sign/Sign-*.pt") if path.stem != "Sign-0"]

    assert stop_once(command, saved, getattr(signal, "SIGKILL", signal.SIGTERM)) != 0
    results = finish(command)
    assert [row["state"] for row in results["trials"]] == ["complete"] * 2
    assert results["best"]["score"] > 0.9
    assert any("Resuming Sign" in log.read_text() for log in FOLDER.glob("*/*/*/console.log"))


# The node works in a folder of its own, as if it had another disk.
ON_A_CLUSTER = """
ip link set lo up
mkdir node
(cd node && exec "$RAY" start --head --block --node-ip-address 127.0.0.1 --port 6379 --num-cpus 2 \
    --include-dashboard false --object-store-memory 100000000 --temp-dir "$SCRATCH") >ray.log 2>&1 &
until grep -qs "runtime started" ray.log; do
    kill -0 $! || { cat ray.log; exit 1; }
    sleep 1
done
"$@" --cluster 127.0.0.1:6379
"""


def test_trials_run_on_a_cluster(monkeypatch):
    pytest.importorskip("ray")
    # The cluster can reach nothing but itself, and all of it ends with the command.
    apart = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    if not all(map(shutil.which, ["unshare", "ip"])) or subprocess.call([*apart, "true"]):
        pytest.skip("needs a network namespace")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    monkeypatch.setenv("RAY", str(Path(sys.executable).with_name("ray")))
    with tempfile.TemporaryDirectory() as scratch:  # a socket's path must be short
        monkeypatch.setenv("SCRATCH", scratch)
        command = [*small_sweep(), "--env", "builtin:simple"]
        results = finish([*apart, "sh", "-ec", ON_A_CLUSTER, "sh", *command])
    assert results["best"]["score"] > 0.9
    assert (FOLDER / "best.yaml").exists()
    assert len(list(Path("node", FOLDER).glob("trial-*"))) == 3
    assert list(FOLDER.glob("trial-*")) == []
