import pytest

from rltrain.config.settings import EnvSettings
from rltrain.errors import RunError
from rltrain.processes.watchdog import Watchdog
from tests.processes.fake_clock import ManualClock


@pytest.fixture
def clock(monkeypatch):
    return ManualClock(monkeypatch)


def seconds_until_overdue(watchdog, clock):
    """Wait for process 0, in steps of a quarter of a second."""
    for quarters in range(1, 1000):
        clock.advance(0.25)
        watchdog.count_silence([0])
        if watchdog.is_overdue(0):
            return quarters / 4
    return None


def test_a_process_gets_extra_time_to_start_and_so_does_its_replacement(clock):
    watchdog = Watchdog(EnvSettings(timeout_wait=3), 2, extra_to_start=20, extra_to_answer=2)
    assert seconds_until_overdue(watchdog, clock) == 23.25
    watchdog.note_answer(0)
    assert seconds_until_overdue(watchdog, clock) == 5.25
    watchdog.count_restart(0, "It hung.")
    assert seconds_until_overdue(watchdog, clock) == 23.25
    assert not watchdog.is_overdue(1)  # which nobody waited for


def test_a_long_gap_of_the_caller_counts_as_half_a_second(clock):
    watchdog = Watchdog(EnvSettings(timeout_wait=3), 1)
    clock.advance(3600)
    assert watchdog.seconds_since_check() == 3600
    assert watchdog.count_silence([0]) == 0.5
    assert seconds_until_overdue(watchdog, clock) == 2.75


def test_each_process_may_restart_once_a_minute_and_ten_times_in_all(clock):
    watchdog = Watchdog(EnvSettings(), 2)
    watchdog.count_restart(0, "It hung.")
    watchdog.count_restart(1, "It hung.")
    clock.advance(59)
    with pytest.raises(RunError, match=r"It hung\.\n.*--restarts-rate-limit-n 1 "):
        watchdog.count_restart(0, "It hung.")
    clock.advance(1)
    for _ in range(9):
        watchdog.count_restart(0, "It hung.")
        clock.advance(60)
    with pytest.raises(RunError, match="--max-lifetime-restarts 10 "):
        watchdog.count_restart(0, "It hung.")
    assert (watchdog.restarts(0), watchdog.restarts(1)) == (10, 1)


def test_minus_one_lifts_the_limits(clock):
    watchdog = Watchdog(EnvSettings(max_lifetime_restarts=-1, restarts_rate_limit_n=-1), 1)
    for _ in range(99):
        watchdog.count_restart(0, "It hung.")
    assert watchdog.restarts(0) == 99


def test_a_restart_outside_the_limits_uses_none_of_them_up(clock):
    watchdog = Watchdog(EnvSettings(max_lifetime_restarts=1), 1)
    for is_limited in (False, True, False):
        watchdog.count_restart(0, "It is gone.", is_limited=is_limited)
    assert watchdog.restarts(0) == 3
