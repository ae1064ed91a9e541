import errno
import logging
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from numpy.testing import assert_array_equal

import rltrain
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.parameters import ConstantSampler, UniformSampler
from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.environments.manager import for_scoring, open_environment
from rltrain.environments.subprocess import auto_workers, process
from rltrain.environments.subprocess import environment as subprocess_environment
from rltrain.environments.subprocess.environment import SubprocessEnvironment
from rltrain.environments.subprocess.shared_block import attach_block, create_block
from rltrain.errors import RunError, UsageError
from rltrain.outputs.checkpoint import read_checkpoint
from rltrain.specs import Actions
from tests.environments.subprocess.tasks import FAULTS, FailingOnce
from tests.processes.fake_clock import ManualClock, assert_ends

TASKS = "tests.environments.subprocess.tasks"
MOODY = f"gym:{TASKS}:FailingOnce-v0"
ACTIONS = {fault: action for action, fault in FAULTS.items()}


def opened(env, num_workers, num_envs=3, **more):
    chosen = EnvSettings(env=env, num_workers=num_workers, num_envs=num_envs, seed=5, **more)
    run = RunSettings(env_settings=chosen, default_settings=BehaviorSettings())
    return closing(open_environment(run))


def awaited(environment):
    """The next news, past the polls that came too early."""
    while True:
        news = environment.poll()
        busy = getattr(environment, "_trial", None) or (
            getattr(environment, "current", environment)._news is None
        )
        if not busy:
            return news
        assert news == ((), (), ())
        environment.send([])


def plain(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return [*map(plain, value)] if isinstance(value, tuple | list | range) else value


def history(environment, polls=60):
    """All news under random allowed actions, with resets and new parameters in between."""
    random, told = np.random.default_rng(0), []
    environment.set_parameters({"bonus": UniformSampler()})
    environment.reset()
    for poll in range(polls):
        told.append(plain(news := awaited(environment)))
        answers = []
        for behavior, _, _, decisions in news.steps:
            spec, count = environment.specs[behavior].actions, len(decisions.agent)
            scores = random.random(decisions.mask.shape) * decisions.mask
            branches = np.split(scores, np.cumsum(spec.branches, dtype=int), axis=1)[:-1]
            choices = np.int64([each.argmax(1) for each in branches]).reshape(len(branches), count)
            continuous = np.float32(random.uniform(-1, 1, (count, spec.continuous_size)))
            answers.append(Actions(continuous, choices.T))
        environment.send(answers)
        if poll % 10 == 5:
            environment.set_parameters({"bonus": ConstantSampler(value=poll)})
        if poll % 12 == 3:
            environment.reset()
    return told


def observed(environment):
    news = awaited(environment)
    return news.steps[0].decisions.observations[0], news


def act(environment, *choices):
    environment.send([Actions(np.zeros((len(choices), 0)), np.int64(choices)[:, None])])


@pytest.fixture
def eager(monkeypatch):
    """Any environment counts as slow, and workers as quicker."""
    monkeypatch.setattr(auto_workers, "workers_for", lambda *_: 2)
    monkeypatch.setattr(auto_workers, "LEAST_GAIN", 0)


@pytest.mark.parametrize(
    ("env", "keywords", "workers"),
    [
        ("gym:Taxi", {}, 2),
        (f"pettingzoo:{TASKS}", {"turns": True}, 2),
        (f"pettingzoo:{TASKS}", {"turns": False}, 2),
        ("builtin:crowd", {"agents": 1}, 3),  # whose copies often have nothing to say
        ("builtin:crowd", {"agents": 30, "continuous": True}, 1),
        ("builtin:group", {"images": 1, "entity_lists": 1, "branches": 2}, 2),
        ("builtin:duel", {"asymmetric": True}, 2),  # which has statistics
    ],
)
def test_workers_give_the_news_of_one_process(env, keywords, workers):
    settings = {"env_kwargs": keywords, "max_episode_steps": 7}
    with opened(env, 0, **settings) as here, opened(env, workers, **settings) as there:
        assert isinstance(there, SubprocessEnvironment)
        assert there.specs == here.specs
        assert history(there) == history(here)


@pytest.mark.parametrize("size", [1, 100, 4097])
def test_both_sides_see_a_block_of_the_size_that_was_asked_for(size):
    # With a size rounded up to pages on one side, the other would read only part of the records.
    block, name = create_block(size)
    with block, attach_block(name, size) as attached:
        attached[:] = b"x" * len(attached)
        assert block[:] == b"x" * size


def test_without_shared_memory_the_news_comes_through_the_pipe(monkeypatch, caplog):
    def full(size):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(process, "create_block", full)
    with opened("gym:CartPole-v1", 0) as here, opened("gym:CartPole-v1", 1) as there:
        assert history(there, polls=8) == history(here, polls=8)
    assert caplog.text.count("--shm-size") == 1


def test_workers_take_over_a_slow_environment_unnoticed(eager):
    with opened("builtin:crowd", 0) as here, opened("builtin:crowd", None) as chosen:
        assert history(chosen) == history(here)
        assert isinstance(chosen.current, SubprocessEnvironment)


@pytest.mark.parametrize(
    ("env", "gain", "reason"),
    [
        (MOODY, 0, "other results"),  # it observes its process
        ("gym:Taxi", 1e9, "no quicker"),
        ("gym:OnlyHere-v0", 0, "no environment 'OnlyHere-v0'"),
    ],
)
def test_copies_stay_where_workers_would_not_do(env, gain, reason, eager, monkeypatch, caplog):
    monkeypatch.setitem(gymnasium.registry, "OnlyHere-v0", EnvSpec("OnlyHere-v0", FailingOnce))
    monkeypatch.setattr(FailingOnce, "misbehave", lambda *_: None)
    monkeypatch.setattr(auto_workers, "LEAST_GAIN", gain)
    caplog.set_level(logging.INFO)
    with opened(env, 0) as here, opened(env, None) as chosen:
        assert history(chosen) == history(here)
        assert not isinstance(chosen.current, SubprocessEnvironment)
    assert reason in caplog.text


@pytest.mark.parametrize(
    ("step", "cpu_step", "copies", "rounds", "cores", "expected"),
    [
        (0.0002, 0.0002, 16, 1e6, 8, 0),  # quick
        (0.008, 0.008, 8, 1e6, 2, 2),  # a worker for each core
        (0.008, 0.008, 8, 1e6, 1, 0),
        (0.008, 0.008, 8, 100, 2, 0),  # a short run
        (0.008, 0.008, 8, 1e6, 6, 4),  # a fifth and a sixth would not shorten a step
        (0.0016, 0.0016, 60, 1e6, 32, 3),  # half a millisecond each
        (0.040, 0.001, 8, 1e6, 2, 8),  # waiting needs no core
        (0.320, 0.0, 64, 1e6, 2, 16),
    ],
)
def test_the_number_of_workers(step, cpu_step, copies, rounds, cores, expected):
    assert auto_workers.workers_for(step, cpu_step, copies, rounds, cores) == expected


@pytest.mark.parametrize(
    ("env", "workers", "expected"),
    [
        ("gym:A", 0, (3, 0)),
        ("gym:A", None, (3, None)),
        ("gym:A", 4, (3, None)),
        ("gym:A", 8, (3, 3)),
        ("pettingzoo:a", 8, (1, 1)),
        ("Game", 8, (1, None)),
    ],
)
def test_evaluation_keeps_only_workers_that_set_copies_apart(env, workers, expected):
    scoring = for_scoring(EnvSettings(env=env, num_envs=8, num_workers=workers), episodes=3)
    assert (scoring.num_envs, scoring.num_workers) == expected


def test_training_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(subprocess_environment, "TICK", 0.0005)  # so that polls come too early, too

    def weights(workers):
        behavior = {"max_steps": 400, "hyperparameters": {"buffer_size": 128, "batch_size": 64}}
        summary = rltrain.train(
            {
                "behaviors": {"Crowd": behavior | {"network_settings": {"hidden_units": 8}}},
                "env_settings": {"env": "builtin:crowd", "num_envs": 3, "seed": 1}
                | {"num_workers": workers},
                "checkpoint_settings": {"results_dir": str(tmp_path), "run_id": f"w{workers}"},
            }
        )
        assert summary["behaviors"]["Crowd"]["gradient_steps"]
        return read_checkpoint(tmp_path / f"w{workers}" / "Crowd" / "checkpoint.pt").state

    torch.testing.assert_close(weights(2), weights(0), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ("raise", ["tasks.py", "RuntimeError: the gears jammed"]),
        ("exit", ["status 7"]),
        ("hang", ["silent for 1 s", "time.sleep(600)"]),
    ],
)
def test_a_failed_worker_is_replaced(fault, told, caplog, capfd, monkeypatch):
    printed = []

    def output():
        printed.append(capfd.readouterr().err)
        return caplog.text + "".join(printed)

    def only_the_hung_worker_is_awaited():
        shown = "time.sleep(600)" in output() and "Restarting" not in caplog.text
        return shown and not environment._workers[0]._unanswered

    clock = ManualClock(monkeypatch)
    with opened(MOODY, 2, timeout_wait=1) as environment:
        clock.run_while(only_the_hung_worker_is_awaited)
        environment.set_parameters({"level": ConstantSampler(value=1)})
        environment.reset()
        first, _ = observed(environment)
        environment.set_parameters({"level": ConstantSampler(value=2)})
        act(environment, 0, 0, ACTIONS[fault])
        second, news = observed(environment)

        assert news.abandoned == [1, 2]
        assert not len(news.steps[0].endings.agent)
        assert_array_equal(news.steps[0].decisions.reward, [1, 0, 0])
        assert len({*first[:, 0], *second[:, 0]}) == 6
        assert_array_equal(second[:, 1], [1, 2, 2])
        assert_array_equal(second[:, 2] == first[:, 2], [True, False, False])
        assert not psutil.pid_exists(int(first[2, 2]))
        assert not second[:, 3].any(), "a worker imported torch"
        assert all(each in output() for each in ["copies 1 to 2", *told])

        act(environment, 0, 0, 0)
        assert not observed(environment)[1].abandoned
        act(environment, 0, ACTIONS["raise"], 0)
        with pytest.raises(RunError, match=r"(?s)jammed.*--restarts-rate-limit-n 1"):
            awaited(environment)


def test_a_replacement_does_not_repeat_a_seeded_parameter():
    with opened(MOODY, 1, 1) as environment:
        environment.set_parameters({"level": UniformSampler(seed=3)})
        environment.reset()
        first, _ = observed(environment)
        act(environment, ACTIONS["exit"])
        assert observed(environment)[0][0, 1] != first[0, 1]


def test_a_crashed_worker_leaves_no_simulator_running():
    with opened(f"gym:{TASKS}:Simulated-v0", 1, 1, restarts_rate_limit_n=0) as environment:
        environment.reset()
        program = int(observed(environment)[0][0, 1])
        act(environment, ACTIONS["exit"])
        with pytest.raises(RunError, match="status 7"):
            awaited(environment)
    assert_ends(program)


@pytest.mark.parametrize("place", ["start", "reset"])
def test_what_never_worked_is_not_restarted(place, caplog):
    with (
        pytest.raises(RunError, match="the gears jammed"),
        opened(MOODY, 1, env_kwargs={"fail_in": place}) as environment,
    ):
        environment.reset()
        awaited(environment)
    assert "Restarting" not in caplog.text


def test_closing_closes_every_copy_and_spare_workers_are_not_started(tmp_path, caplog):
    with opened(MOODY, 9, 2, env_kwargs={"closed": str(tmp_path / "log")}) as environment:
        environment.reset()
        processes = {*observed(environment)[0][:, 2].astype(int).tolist()}
        environment.close()
    assert len(processes) == 2
    assert not any(map(psutil.pid_exists, processes))
    assert (tmp_path / "log").read_text() == "closed\n" * 2
    assert "Starting 2" in caplog.text


def test_an_environment_of_the_calling_script_stays_in_its_process(monkeypatch, caplog):
    with pytest.raises(UsageError, match="no environment 'OnlyHere-v0'"):
        opened("gym:OnlyHere-v0", 1)
    assert not caplog.text
    monkeypatch.setitem(gymnasium.registry, "OnlyHere-v0", EnvSpec("OnlyHere-v0", FailingOnce))
    with opened("gym:OnlyHere-v0", 1) as environment:
        environment.reset()
        assert set(observed(environment)[0][:, 2]) == {psutil.Process().pid}
    assert "gym:my_module:MyTask-v0" in caplog.text


def test_a_module_that_trains_when_imported_does_not_multiply(tmp_path, monkeypatch):
    (tmp_path / "unguarded.py").write_text(
        "from rltrain.config.settings import EnvSettings, RunSettings\n"
        "from rltrain.environments.manager import open_environment\n"
        "chosen = EnvSettings(env='builtin:simple', num_workers=1, seed=1)\n"
        "open_environment(RunSettings(env_settings=chosen))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RunError, match="Put that call under"):
        opened("gym:unguarded:Task-v0", 1)


def test_unity_has_no_workers(caplog):
    with pytest.raises(UsageError, match="no Unity build"):
        opened("builds/Absent", 2)
    assert caplog.text.count("processes already") == 1


TRAINER = f"""
import time, numpy as np
from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.environments.manager import open_environment
from rltrain.specs import Actions

chosen = EnvSettings(env={MOODY!r}, num_envs=2, num_workers=2, seed=1)
environment = open_environment(RunSettings(env_settings=chosen))
environment.reset()
while not environment.poll().steps:
    pass
environment.send([Actions(np.zeros((2, 0)), np.array([[0], [{ACTIONS["hang"]}]]))])
assert not environment.poll().steps
print(*[worker._block_name for worker in environment._workers], flush=True)
time.sleep(600)
"""


def test_nothing_outlives_a_killed_trainer():
    root = Path(__file__).parents[3]
    with psutil.Popen([sys.executable, "-c", TRAINER], stdout=subprocess.PIPE, cwd=root) as trainer:
        blocks, family = trainer.stdout.readline().split(), trainer.children(recursive=True)
        trainer.kill()
    assert len(blocks) == 2
    assert len(family) >= 3  # an idle worker, one that hangs, and the guard
    for member in family:
        assert_ends(member.pid)
    assert not any(Path(name.decode()).exists() for name in blocks)
