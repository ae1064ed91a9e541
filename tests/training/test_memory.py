"""No second copy of a buffer, saved replays that fail to load, and the check of a run's memory."""

import errno
import logging
import re
import tracemalloc
import zipfile

import numpy as np
import psutil
import pytest

from rltrain.errors import RunError, UsageError
from rltrain.experience import ring as ring_module
from rltrain.experience.ring import Ring
from rltrain.outputs import replay_file
from rltrain.outputs.replay_file import write_replay
from rltrain.processes import resources as memory
from rltrain.specs import ActionSpec, BehaviorSpec, Decisions, Endings, ObservationSpec, Steps
from rltrain.training import memory_check
from rltrain.training.build import trainer_class
from rltrain.training.memory_check import MemoryCheck
from rltrain.training.trainers import base
from tests.support import algorithm_for
from tests.workflows.runs import Run, behavior

WIDE = BehaviorSpec((ObservationSpec("wide", (2500,)),), ActionSpec(branches=(2,)))  # 10 kB a row
NARROW = BehaviorSpec((ObservationSpec("narrow", (1,)),), WIDE.actions)


def trainer_for(kind, spec=WIDE, name="A", settings=(), **hyperparameters):
    settings = {"network_settings": {"hidden_units": 2, "num_layers": 1}} | dict(settings)
    hyperparameters = {"batch_size": 8} | hyperparameters
    algorithm = algorithm_for(spec, trainer_type=kind, hyperparameters=hyperparameters, **settings)
    return trainer_class(algorithm)(name, algorithm, None)


def play(trainer, agents, steps=1):
    """Each observation is filled with a number of its own."""
    spec, ids = trainer.spec, np.arange(agents)
    for _ in range(steps):
        values = np.float32(trainer.ring.time * agents + ids)
        seen = [np.tile(values[:, None], spec.observations[0].shape)]
        decisions = Decisions.of(spec, ids, seen, reward=np.zeros(agents))
        trainer.act(Steps(trainer.name, 0, Endings.empty(spec), decisions))
    return trainer


def peak_of(action, *arguments):
    """The most bytes that Python and numpy hold during a call, beyond what they held before."""
    tracemalloc.start()
    try:
        action(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(ring_module, "CHUNK_BYTES", 200_000)


def saved(tmp_path, kind, spec=WIDE, agents=20, steps=70, buffer_size=1000):
    trainer = trainer_for(kind, spec, buffer_size=buffer_size, save_replay_buffer=True)
    write_replay(tmp_path / "replay", play(trainer, agents, steps).replay())
    return trainer, tmp_path / "replay"


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("kind", ["dqn", "rainbow", "acer"])
@pytest.mark.parametrize("buffer_size", [700, 1000, 1600])
def test_a_replay_is_streamed_into_a_buffer_of_any_size(tmp_path, kind, buffer_size):
    before, path = saved(tmp_path, kind)
    after = trainer_for(kind, buffer_size=buffer_size)

    assert peak_of(after.restore_replay, path) < 3e6  # of the file's 10e6

    old, new = before.ring, after.ring
    assert new.count == old.count + 20  # the open episodes' last observations
    assert new.count - new.oldest == min(buffer_size, old.capacity, new.count)
    numbers = np.arange(new.oldest, old.count)
    was, now = old.gather(numbers), new.gather(numbers)
    assert (now.observations[0] == was.observations[0]).all()
    assert (new.gather(now.next).observations[0] == old.gather(was.next).observations[0]).all()


@pytest.mark.usefixtures("small_chunks")
def test_priorities_of_many_small_rows_load_in_less_memory_than_the_rows_take(tmp_path):
    before, path = saved(tmp_path, "rainbow", NARROW, agents=1000, steps=101, buffer_size=100_000)
    after = trainer_for("rainbow", NARROW, buffer_size=100_000)
    assert peak_of(after.restore_replay, path) < before.ring.raw.nbytes / 2
    assert after.sampler.priorities.total == 99_000


def test_saving_holds_no_second_copy(tmp_path):
    trainer = trainer_for("rainbow", buffer_size=8000, save_replay_buffer=True)
    play(trainer, 200, 42)
    assert peak_of(lambda: write_replay(tmp_path / "replay", trainer.replay())) < 40e6  # of 80e6


@pytest.mark.parametrize("harm", ["missing", "cut", "changed", "counters", "priorities", "sensors"])
def test_a_replay_that_is_unsound_leaves_an_empty_buffer_that_trains(tmp_path, harm):
    before, path = saved(tmp_path, "rainbow", NARROW)
    content, state = bytearray(path.read_bytes()), before.replay()
    if harm == "missing":
        path.unlink()
    elif harm == "cut":
        path.write_bytes(content[:-100])
    elif harm == "changed":
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
    elif harm == "counters":
        write_replay(path, state | {"capacity": np.array(10**12)})
    elif harm == "priorities":  # which is found only once the rows are in the ring
        write_replay(path, state | {"priorities": state["priorities"][:5]})
    after = trainer_for("rainbow", WIDE if harm == "sensors" else NARROW, buffer_init_steps=8)
    cause = {"missing": "is missing", "sensors": "does not fit"}.get(harm, "is damaged")

    with pytest.raises(UsageError, match=cause):
        after.restore_replay(path)

    assert after.ring.count == after.ring.agent_capacity == after.sampler.priorities.total == 0
    play(after, 4, 4).learn()
    assert after.algorithm.gradient_steps
    assert after.sampler.draw(50, 0)[0].max() < 12


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (MemoryError(), "not enough memory.*buffer_size"),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), "not enough memory"),
        (OSError(errno.EIO, "Input/output error"), "Cannot read.*Input/output error.*resume again"),
    ],
)
@pytest.mark.parametrize("place", ["the rows", "the directory"])
def test_a_passing_failure_is_not_called_damage(tmp_path, monkeypatch, failure, cause, place):
    _, path = saved(tmp_path, "acer", NARROW)
    after, read = trainer_for("acer", NARROW), replay_file.StoredArray.__getitem__

    def fail(*_):
        raise failure

    def read_all_but_rows(array, part):
        return fail() if array.dtype.names else read(array, part)

    with monkeypatch.context() as patch:
        if place == "the rows":
            patch.setattr(replay_file.StoredArray, "__getitem__", read_all_but_rows)
        else:
            patch.setattr(zipfile, "_EndRecData", fail)
        with pytest.raises(RunError, match=cause):
            after.restore_replay(path)
    assert after.ring.count == after.ring.needed_from == 0
    after.restore_replay(path)
    assert after.ring.count == 1400


def test_a_replay_that_would_overfill_the_container_is_not_loaded(tmp_path, monkeypatch):
    _, path = saved(tmp_path, "dqn")
    roomy, modest = (trainer_for("dqn", buffer_size=size) for size in (1000, 500))
    monkeypatch.setattr(base, "memory_in_use", lambda: 10**6)
    monkeypatch.setattr(memory, "memory_quota", lambda: 8 * 10**6)
    with pytest.raises(RunError, match=r"needs 10\.1 MB.*container or job may use 8\.0 MB"):
        roomy.restore_replay(path)
    modest.restore_replay(path)


def test_new_agents_do_not_move_a_replay_buffer():
    trainer = play(trainer_for("dqn", buffer_size=5000), 10, 5)
    assert peak_of(play, trainer, 100) < 10e6  # of 50e6


def test_a_ring_that_grows_gives_back_its_old_memory_as_it_goes():
    ring = Ring(WIDE, 20_000, memory=0, critic_memory=0, sample=0, policy_info=0)  # 200 MB
    ring.needed_from, records, resident = 0, np.zeros(1000, ring.layout), []
    for first in range(0, 20_000, 1000):
        records["agent"] = first + np.arange(1000)
        ring.extend(records)

    class Watched(np.ndarray):
        def __setitem__(self, *arguments):
            super().__setitem__(*arguments)
            resident.append(psutil.Process().memory_info().rss)

    allocate, before = ring.allocate, psutil.Process().memory_info().rss
    ring.allocate = lambda *sizes: allocate(*sizes).view(Watched)
    ring.extend(records)

    assert ring.capacity > 20_000
    assert (ring.columns.agent[:20_000] == np.arange(20_000)).all()
    assert max(resident) - before < 100e6


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("kind", ["ppo", "poca"])
def test_an_update_holds_no_second_copy(kind):
    network = {"hidden_units": 4, "num_layers": 1, "normalize": True}
    signals = {"extrinsic": {}, "rnd": {"network_settings": network}}
    settings = {"network_settings": network, "reward_signals": signals, "time_horizon": 4}
    trainer = trainer_for(kind, settings=settings, buffer_size=600, batch_size=20, num_epoch=1)
    play(trainer, 20, 33).learn()  # the first imports and records what it needs
    before = trainer.algorithm.gradient_steps
    play(trainer, 20, 32)
    assert peak_of(trainer.learn) < 3e6  # of 6e6
    assert trainer.algorithm.gradient_steps > before


@pytest.fixture
def container(monkeypatch):
    """A limit of 1 GB, of which the process has filled none."""
    monkeypatch.setattr(memory, "memory_quota", lambda: 10**9)
    monkeypatch.setattr(memory_check, "memory_in_use", lambda: 0)


@pytest.mark.usefixtures("container")
def test_behaviors_that_fit_alone_are_refused_together():
    first, second = (trainer_for("dqn", name=f"B{n}", buffer_size=n * 10_000) for n in (5, 6))
    MemoryCheck().check([second])
    with pytest.raises(UsageError, match=r"take 1\.1 GB.*'B6'.*Lower hyperparameters\.buffer_size"):
        MemoryCheck().check([first, second])


@pytest.mark.usefixtures("container")
def test_buffers_count_only_as_far_as_the_run_can_fill_them(caplog):
    trainers = [
        trainer_for("dqn", settings={"max_steps": 1000}, buffer_size=110_000) for _ in range(2)
    ]
    with caplog.at_level(logging.INFO):
        MemoryCheck().check(trainers)
    assert "about 1.1 GB, of which max_steps leaves time to fill 10.1 MB" in caplog.text


@pytest.mark.usefixtures("container")
def test_each_asynchronous_worker_has_a_buffer():
    trainer = trainer_for("acer", buffer_size=25_000)
    trainer.learns_elsewhere = True
    MemoryCheck(workers=2).check([trainer])
    with pytest.raises(UsageError, match=r"3 workers keep.*buffer_size or num_workers"):
        MemoryCheck(workers=3).check([trainer])


def test_networks_count_with_their_optimizers(container, monkeypatch):
    network = {"hidden_units": 100, "num_layers": 1}
    trainer = trainer_for("ppo", settings={"network_settings": network}, buffer_size=8)
    monkeypatch.setattr(memory, "memory_quota", lambda: 7 * 10**6)  # the weights alone take 2 MB
    with pytest.raises(UsageError, match=r"networks and optimizers of 'A': 8\.0 MB.*hidden_units"):
        MemoryCheck().check([trainer])


@pytest.mark.usefixtures("container")
def test_open_trajectories_are_refused_at_the_start_and_later_only_warned_of(caplog):
    early, late = (
        trainer_for("ppo", settings={"time_horizon": 1000}, buffer_size=16) for _ in range(2)
    )
    check = MemoryCheck()
    check.check([early])
    with pytest.raises(UsageError, match=r"open trajectories of the 100 agents.*time_horizon"):
        check.check([play(early, 100)])

    check = MemoryCheck()
    check.check([play(late, 2)])
    late.algorithm.gradient_steps += 1
    check.check([play(late, 100)])
    assert "memory may run out" in caplog.text


def test_the_stated_size_is_what_the_buffer_grows_to(caplog):
    trainer = trainer_for("ppo", settings={"time_horizon": 30}, buffer_size=40, batch_size=40)
    with caplog.at_level(logging.INFO):
        MemoryCheck().check([play(trainer, 20)])
    for _ in range(100):
        play(trainer, 20).learn()
    stated = float(re.search(r"takes about ([\d.]+) MB with 20 agents", caplog.text)[1]) * 1e6
    assert stated / 2 < trainer.ring.capacity * trainer.ring.layout.itemsize <= stated


def test_a_run_is_refused_for_its_agents_before_it_changes_its_folder(tmp_path, container):
    run = Run(tmp_path)
    run.train()
    before = run.files()
    run.config["behaviors"]["A"] = behavior(time_horizon=10**8, max_steps=10**9)
    with pytest.raises(UsageError, match="Lower time_horizon"):
        run.train({"env_settings.num_envs": 4000, "env_settings.num_workers": 0}, force=True)
    assert run.files() == before


def test_a_huge_horizon_that_only_asks_for_whole_episodes_is_not_refused(tmp_path, container):
    run = Run(tmp_path)
    run.config["behaviors"]["A"] = behavior(time_horizon=10**9, max_steps=10**10)
    assert run.train(stop={"minutes": 1e-6})["stopped_because"] == "minutes"
