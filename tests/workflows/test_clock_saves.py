"""Saving by the clock, and what saved replay may cost in time and room."""

from types import SimpleNamespace

import pytest

import rltrain
from rltrain.outputs import checkpoint_store
from rltrain.training.checkpointing.checkpointer import next_save_time
from rltrain.training.timer import RunTimer
from rltrain.training.trainers.base import Trainer
from tests.workflows.runs import PROBE, Run

REPLAYING = {
    "trainer_type": "dqn",
    "hyperparameters": {"batch_size": 8, "buffer_init_steps": 20, "save_replay_buffer": True},
}


@pytest.fixture
def clock(monkeypatch):
    """Each step takes ten seconds."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(RunTimer, "seconds", property(lambda _: clock.now))
    monkeypatch.setattr(Trainer, "learn", lambda each: setattr(clock, "now", clock.now + 10))
    return clock


@pytest.fixture
def run(tmp_path):
    run = Run(tmp_path, env=PROBE)
    run.config["behaviors"]["A"] |= REPLAYING
    return run


def test_a_young_run_saves_sooner():
    assert [*map(next_save_time, [0, 30, 60, 120, 240, 420])] == [30, 60, 120, 240, 420, 600]


def test_a_slow_run_is_saved_every_few_minutes_without_piling_up_files(run, clock):
    seen = []
    watcher = SimpleNamespace(on_summary=lambda *_: seen.append(run.numbered()))
    run.config["behaviors"]["A"] |= {"max_steps": 60, "summary_freq": 25}
    rltrain.train(run.config, callbacks=[watcher])
    assert seen == [[23], [41]]
    assert run.numbered() == [60]


def test_replay_that_is_slow_to_write_is_saved_less_often_but_at_the_stop(run, clock, monkeypatch):
    written = []

    def write_slowly(path, replay):
        written.append(int(path.name.split("-")[1].split(".")[0]))
        clock.now += 40

    monkeypatch.setattr(checkpoint_store, "write_replay", write_slowly)
    run.train(max_steps=110)
    assert written == [2, 77, 110]  # 40 seconds are 2 and a twentieth of 760


@pytest.mark.parametrize(("lacking", "kept"), [(10**6, 30), (1000, 31)])
def test_replay_never_fills_the_disk(run, monkeypatch, lacking, kept):
    run.train(max_steps=30)
    size = (run.path / "A" / "A-30.replay.npz").stat().st_size
    disk = SimpleNamespace(free=checkpoint_store.LEAST_SPARE_BYTES + size // 2 - lacking)
    monkeypatch.setattr(checkpoint_store, "disk_usage", lambda _: disk)
    run.train(resume=True, max_steps=31)
    assert [path.name for path in run.path.glob("A/*.npz")] == [f"A-{kept}.replay.npz"]
    assert run.checkpoint().steps == 31
