"""A seeded sample of `python -m scripts.drills`, and proof that the drills notice a fault."""

from random import Random

import pytest

from rltrain.training.trainers.base import Trainer
from scripts.drills import disk, fuzzing, kills, memory
from scripts.drills.results import DrillResults


@pytest.fixture
def run(tmp_path):
    def run(drill, **size):
        drill(tmp_path, Random(0), results := DrillResults(), **size)
        return results

    return run


def test_a_run_that_is_killed_while_saving_resumes(run):
    results = run(kills.drill, kills=1, scenarios=["sac with saved replay"])
    assert results.failures == []
    assert results.counts == {"kills of sac with saved replay, while saving": 1}


def test_a_failing_disk_costs_no_checkpoint(run):
    results = run(disk.drill, moments=1)
    assert (results.failures, results.counts.total()) == ([], 5)


def test_the_disk_drill_notices_a_write_that_is_not_retried(tmp_path, monkeypatch):
    (held := disk.short_run(tmp_path, "held")).train()
    monkeypatch.setattr("rltrain.outputs.files.PAUSES", ())
    with pytest.raises(AssertionError, match=r"Cannot write .*manifest"):
        disk.hold(held, "manifest.json", disk.A_WHILE)


def test_damaged_input_is_refused(run):
    results = run(fuzzing.drill, cases=3)
    assert (results.failures, results.counts.total()) == ([], 24)


@pytest.mark.parametrize("leaks", [False, True])
def test_new_agents_take_no_more_memory(tmp_path, monkeypatch, leaks):
    score, kept = Trainer._add_episodes, []

    def score_and_keep(trainer, episodes):
        kept.extend(episodes.reward.tolist())
        score(trainer, episodes)

    if leaks:
        monkeypatch.setattr(Trainer, "_add_episodes", score_and_keep)
    first, most = memory.measure(tmp_path, "new ids", steps=12_800, seed=0)
    assert (most.objects - first.objects > 5_000) == leaks
