import subprocess
import sys
from threading import Barrier

import pytest

from rltrain.threads import ThreadGroup


def test_all_jobs_run_at_once():
    group = ThreadGroup()
    for count in (1, 3, 2):
        everyone = Barrier(count, timeout=60)
        group.run([everyone.wait] * count)
        assert not everyone.broken


def test_the_callers_own_failure_comes_first():
    with pytest.raises(SystemExit):
        ThreadGroup().run([sys.exit, lambda: 1 / 0])


@pytest.mark.parametrize(
    ("job", "error"), [(lambda: 1 / 0, ZeroDivisionError), (sys.exit, SystemExit)]
)
def test_a_failure_of_another_thread_reaches_the_caller_and_the_next_call_works(job, error):
    group, done = ThreadGroup(), []
    with pytest.raises(error):
        group.run([lambda: None, job])
    group.run([lambda: done.append("own"), lambda: done.append("other")])
    assert sorted(done) == ["other", "own"]


def test_a_thread_that_outlives_the_main_one_can_still_run_jobs():
    program = """if True:
        import threading
        from rltrain.threads import ThreadGroup

        def train():
            threading.main_thread().join()
            ThreadGroup().run([lambda: None, lambda: print("ran")])

        threading.Thread(target=train).start()
    """
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"ran"
