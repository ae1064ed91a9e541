"""The benchmark's arithmetic, with scripted trainers whose figures are known."""

import sys
from argparse import Namespace
from contextlib import ExitStack

import pytest

from rltrain.config.loading import load_settings
from scripts.benchmarking import games, peers, scaling, scenes, solving, speed
from scripts.benchmarking.runs import WORKLOADS, Failed, Run, Summary, changed, descendants, timed
from scripts.benchmarking.solving import Attempt
from tests.wine import not_under_wine

measures_memory = not_under_wine("psutil cannot read the memory that a process has to itself")


def program(text):
    return [sys.executable, "-u", "-c", text]


def trainer(seconds_a_step, score):
    """Reports five times, after a start-up of 50 s. Both are expressions in `seed` and `step`."""
    return program(f"""
import sys, yaml
seed, entry = int(sys.argv[-1]), yaml.safe_load(open("config.yaml"))["behaviors"]["A"]
for step in range(entry["summary_freq"], entry["max_steps"] + 1, entry["summary_freq"]):
    seconds = 50 + step * {seconds_a_step}
    print(f"[INFO] A. Step: {{step}}. Time Elapsed: {{seconds:.3f}} s. {score}. Training.")
    print(f"[INFO] B. Step: {{step}}. Time Elapsed: 1.000 s. Mean Reward: 9.000. Training.")
""")


@measures_memory
def test_a_unity_row_has_medians_without_start_up_and_returns_at_one_step(monkeypatch, tmp_path):
    ours = trainer("0.001", "Mean Reward: -0.1. Mean Group Reward: {step / 1000:.3f}")
    theirs = trainer("(0.002, 0.010, 0.004)[seed - 1]", "Mean Reward: {-seed:.3f}")
    monkeypatch.setattr(speed, "RLTRAIN", ours)
    workload = speed.Workload({"behaviors": {"A": {"max_steps": "1e3"}}}, tmp_path)
    options = Namespace(scale=0.5, repeats=3, mlagents_learn=theirs)

    first, second = (line.split(" | ") for line in speed.rows("U", workload, options))

    assert first[1:4] == ["500", "rltrain", "1,000"]
    assert first[6] == "group 0.500 (0.500, 0.500, 0.500)"  # not the longer runs' last
    assert second[2:4] == ["ML-Agents", "250"]
    assert second[6:8] == ["-2.000 (-1.000, -2.000, -3.000)", "4.00"]


@measures_memory
def test_a_peer_keeps_its_quicker_thread_count(monkeypatch):
    choices = {"slow": trainer("0.1", ""), "quick": trainer("0.02", "")}
    monkeypatch.setattr(speed, "RLTRAIN", trainer("0.01", ""))
    monkeypatch.setattr(speed, "peer_commands", lambda *_: [choices])
    workload = speed.Workload({"behaviors": {"A": {"max_steps": 1000}}})

    _, peer = speed.rows("W", workload, Namespace(scale=1, repeats=2))

    assert peer.startswith("| W | 1,000 | quick | 50 |")


@pytest.mark.parametrize(("steady", "steps"), [(100, None), (133, None), (134, 600), (1000, 3100)])
def test_a_quick_run_is_lengthened_to_three_seconds_past_its_first_summary(steady, steps):
    assert speed.steps_for_a_rate(steady, period=100) == steps


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (program("print('Oh no'); exit(3)"), "status is 3.\nOh no"),
        (program("print('A. Step: 1. Time Elapsed: 1.000 s.')"), "too short"),
        (["no-such-trainer"], "no-such-trainer --seed 1 failed"),
    ],
)
@measures_memory
def test_a_run_without_a_rate_says_why(command, cause):
    with pytest.raises(Failed, match=cause):
        timed("", command, {}, seed=1)


@measures_memory
def test_memory_counts_workers_but_no_player():
    parent = program("""
import subprocess, sys, time
for role in ("worker", "--" + "mlagents-port"):
    subprocess.Popen([sys.executable, "-uc", "import time; print('up'); time.sleep(60)", role])
time.sleep(60)
""")
    with Run(parent, {}, seed=1) as run:
        run.wait(lambda: run.log.count("up") == 2)
        assert {each.cmdline()[-1] for each in descendants(run.process)} - {"1"} == {"worker"}
    assert run.process.poll() is not None


def test_an_unsolved_run_counts_as_endless():
    ours = [Attempt(True, 4), Attempt(False, 1), Attempt(True, 2)]
    theirs = [Attempt(True, 10), Attempt(True, 30), Attempt(True, 14)]
    lost = [Attempt(False, 5), Attempt(False, 6), Attempt(True, 7)]
    assert solving.median_and_gain(ours, ours) == ("4.0", "")
    assert solving.median_and_gain(theirs, ours) == ("14.0", "3.50")
    assert solving.median_and_gain(lost, ours) == ("unsolved", "")
    assert solving.median_and_gain(theirs, lost) == ("14.0", "")


@measures_memory
def test_rltrain_says_what_the_benchmark_waits_for():
    config = {
        "env_settings": {"env": "gym:CartPole-v1", "num_envs": 8},
        "default_settings": {"max_steps": 10_000, "summary_freq": 500, "stop": {"reward": 5}},
    }
    with Run(solving.RLTRAIN, config, seed=1) as run:
        assert run.wait(lambda: solving.SOLVED in run.log)
    assert run.summaries[0].step == 500
    assert run.summaries[0].scores["Mean Reward"] > 5


class SlowingRun(ExitStack):
    """Stands in for a trainer whose steps take three times as long from its 20th summary on."""

    def __init__(self, command, config, seed):
        super().__init__()
        self.summaries, self.seconds, self.megabytes = [], 0.0, 0.0
        self.process, self.is_paused = self, False

    def suspend(self):
        self.is_paused = True

    def resume(self):
        self.is_paused = False

    def wait(self, until):
        while not until():
            assert not self.is_paused
            count = len(self.summaries) + 1
            self.seconds += (1 if count < 20 else 3) * scaling.PERIOD / 10_000
            self.summaries.append(Summary("A", count * scaling.PERIOD, self.seconds, {}))
        return True


def test_scaling_compares_each_case_at_its_own_step(monkeypatch):
    monkeypatch.setattr(scaling, "Run", SlowingRun)
    cases = {"early": {"step": 0}, "late": {"step": 25 * scaling.PERIOD}}

    early, late = scaling.rows("steps", cases, Namespace(scale=1, repeats=1))

    assert early.startswith("| steps | early | 100.0 |")
    assert late.startswith("| steps | late | 300.0 |")
    assert late.endswith("| 3.00 |")


def test_the_peers_do_the_same_work():
    configs = {name: changed(each, summary_freq=1) for name, each in WORKLOADS["speed"].items()}
    for config in configs.values():
        load_settings(config)
    w1, w2, _, w4 = map(peers.same_work, configs.values())
    assert [job["copies"] * job["settings"]["n_steps"] for job in (w1, w2)] == [2048, 2048]
    assert w4["settings"] == {
        "learning_rate": 1e-3,
        "batch_size": 64,
        "policy_kwargs": {"net_arch": [64, 64]},
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "train_freq": 4,
    }


@measures_memory
def test_a_scene_is_timed_by_its_players_report():
    reporting = program("""
import json, os
counts = {"decisions": 100 * len(os.environ["PLAYER_TASK"]), "seconds": 2}
json.dump({"counts": counts}, open(os.environ["PLAYER_REPORT"], "w"))
""")
    assert scenes.played("six...", reporting, {}, 1).rate == 300


def test_an_overlapped_scene_is_timed_to_its_end_against_the_peers_quicker_form(monkeypatch):
    def played(scene, command, config, seed):
        runs = {  # decisions, and the seconds of the player and of the command
            "ours": [(600, 2, 5), (650, 0.1, 4)],  # its last update outlasts the player
            "theirs": [(600, 6, 10), (600, 12, 16)],
        }
        return scenes.Played(*runs[command[0]]["threaded" in config["default_settings"]], 1)

    monkeypatch.setattr(scenes, "RLTRAIN", ["ours"])
    monkeypatch.setattr(scenes, "played", played)
    options = Namespace(repeats=1, mlagents_learn=["theirs"])
    rows = scenes.rows("six", speed.Workload({"default_settings": {"max_steps": 1}}), options)
    cells = [[cell.strip() for cell in row.split("|")[4:6]] for row in rows]
    assert cells == [["300", "3.00"], ["600", "6.00"], ["100", ""], ["50", ""]]


def test_a_games_mark_counts_over_all_copies_once_the_lucky_episodes_are_past(tmp_path):
    (tmp_path / "curve-1.csv").write_text("10,5,0.1\n20,5,0.2\n40,-1,0.4\n70,4,0.7\n90,9,0")
    (tmp_path / "curve-2.csv").write_text("33,5,0.3\n55,4,0.5\n88,5,0.8\n")
    episodes = games.episodes_in(tmp_path)  # 5, 5, 5, -1, 4, 4, 5

    assert games.cost_of_mark(episodes, mark=4, count=2) == (0.7, 70 + 55)
    assert games.cost_of_mark(episodes, mark=4, count=3) == (0.8, 70 + 88)
    assert games.cost_of_mark(episodes, mark=4.6, count=2) == games.Cost()


@measures_memory
def test_a_game_has_the_config_of_init_and_a_miss_counts_as_endless(monkeypatch, tmp_path):
    init = program("import sys; open('config.yaml', 'w').write(str(sys.argv[4:]))")
    ours = program("""
import sys, yaml
assert yaml.safe_load(open("config.yaml")) == ["--prefer", "time", "--memory"]
open("curve-1.csv", "w").write(f"1,0,0.1\\n{sys.argv[-1]},1,2\\n")
""")
    theirs = program("""
import sys
open("curve-1.csv", "w").write(f"1,0,0.1\\n2000,{int(sys.argv[-1]) % 2},{sys.argv[-1]}\\n")
""")
    monkeypatch.setattr(games, "INIT", init)
    monkeypatch.setattr(games, "RLTRAIN", ours)
    config = {"behaviors": {"A": {"network_settings": {"memory": {}}}}}
    options = Namespace(prefer=["time"], repeats=3, mlagents_learn=theirs, give_up=60)

    first, second = games.rows("g", games.Game("g", tmp_path, config, 1, 1), options)

    assert first.endswith("| 2.0 / 2.0 / 2.0 | 2.0 |  | 101 / 102 / 103 | 102 |")
    assert "| 101.0 / missed / 103.0 | 103.0 | 51.50 | 2,000 / missed / 2,000 |" in second
