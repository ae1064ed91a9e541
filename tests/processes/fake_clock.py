"""Lets tests of timeouts decide when time passes, so that a busy machine cannot fail them."""

import time
from contextlib import suppress

import psutil

from rltrain.processes import watchdog


class ManualClock:
    """Replaces the watchdogs' clock, and stands still unless the test moves it."""

    def __init__(self, monkeypatch):
        self._now, self._runs = 0.0, lambda: False
        monkeypatch.setattr(watchdog, "clock", self._read)

    def advance(self, seconds):
        self._now += seconds

    def run_while(self, condition):
        """From now on, time passes quickly whenever `condition()` is true."""
        self._runs = condition

    def _read(self):
        if self._runs():
            self.advance(watchdog.LONGEST_COUNTED_GAP)
        return self._now


def retry(seconds=60):
    """Loop, but fail rather than hang."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield
    raise TimeoutError


def assert_ends(process_id):
    with suppress(psutil.NoSuchProcess):
        for _ in retry():
            if psutil.Process(process_id).status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.02)
