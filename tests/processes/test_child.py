import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from rltrain.errors import RunError, UsageError
from rltrain.processes.child import Child, ChildGone
from tests.processes.fake_clock import assert_ends
from tests.processes.held_object import Held


@pytest.fixture
def child(tmp_path):
    with closing(Child(Held, tmp_path)) as started:
        yield started


def test_results_and_errors_come_in_order(tmp_path, capfd):
    with closing(Child(Held, tmp_path)) as child:
        for request in [("divide", 4), ("divide", 0), ("refuse",)]:
            child.send(*request)
        assert child.receive() == 0.25
        with pytest.raises(RunError, match=r"(?s)held_object\.py.*ZeroDivisionError"):
            child.receive()
        with pytest.raises(UsageError, match="no"):
            child.receive()
        assert not child.ready(0)
        assert child.call("echo", b"x" * 10**6) == b"x" * 10**6
        child.close(timeout=60)
    assert (tmp_path / "closed").exists()
    assert capfd.readouterr() == ("", "a remark" + os.linesep)


def test_a_library_that_configures_root_logging_does_not_double_its_log(tmp_path, capfd):
    with closing(Child(Held, tmp_path)) as child:
        child.call("warn", "学習")
    assert capfd.readouterr().err.splitlines() == ["[WARNING] 学習"]


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows has Ctrl-Break")
def test_it_outlives_ctrl_break(child):
    child.call("press_ctrl_break")
    assert child.call("divide", 4) == 0.25


def test_a_failure_to_make_the_object_is_the_first_answer():
    with closing(Child(Held, None)) as child, pytest.raises(RunError, match="TypeError"):
        child.call("echo", 1)


def test_its_end_is_noticed_although_a_program_of_its_own_runs_on(child):
    program = psutil.Process(child.call("start_program"))
    try:
        for _ in range(2):
            with pytest.raises(ChildGone, match="status 3"):
                child.call("exit")
    finally:
        program.kill()


@pytest.mark.parametrize("timeout", [0, 0.1])
def test_closing_ends_another_threads_call_and_the_childs_programs(child, timeout, tmp_path):
    program = psutil.Process(child.call("start_program"))
    child.send("hang")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(child.call, "echo", b"x" * 10**7)  # more than the pipe holds
        while not (tmp_path / "hanging").exists():
            time.sleep(0.01)
        child.close(timeout)
        assert isinstance(call.exception(), ChildGone)
    assert_ends(program.pid)
