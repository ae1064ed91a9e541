"""The benchmark's arithmetic, with scripted trainers whose figures are known."""

import pytest

from rltrain.config.loading import load_settings
from scripts.benchmarking import allowance, games, peers, solving, speed
from scripts.benchmarking.runs import WORKLOADS, Run, changed
from scripts.benchmarking.solving import Attempt
from tests.wine import not_under_wine

measures_memory = not_under_wine("psutil cannot read the memory that a process has to itself")


@pytest.mark.parametrize(("steady", "steps"), [(100, None), (133, None), (134, 600), (1000, 3100)])
def test_a_quick_run_is_lengthened_to_three_seconds_past_its_first_summary(steady, steps):
    assert speed.steps_for_a_rate(steady, period=100) == steps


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


def test_a_games_mark_counts_over_all_copies_once_the_lucky_episodes_are_past(tmp_path):
    (tmp_path / "curve-1.csv").write_text("10,5,0.1\n20,5,0.2\n40,-1,0.4\n70,4,0.7\n90,9,0")
    (tmp_path / "curve-2.csv").write_text("33,5,0.3\n55,4,0.5\n88,5,0.8\n")
    episodes = games.episodes_in(tmp_path)  # 5, 5, 5, -1, 4, 4, 5

    assert games.cost_of_mark(episodes, mark=4, count=2) == (0.7, 70 + 55)
    assert games.cost_of_mark(episodes, mark=4, count=3) == (0.8, 70 + 88)
    assert games.cost_of_mark(episodes, mark=4.6, count=2) == games.Cost()


@pytest.mark.parametrize(("buffer_size", "steps"), [(2048, 20_000), (20_000, 44_000)])
def test_the_peer_is_timed_over_at_least_two_rounds_of_updates(buffer_size, steps):
    config = {"behaviors": {"A": {"hyperparameters": {"buffer_size": buffer_size}}}}
    assert allowance.steps_to_time(config) == steps
