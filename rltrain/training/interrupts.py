"""Turning Ctrl-C and its like into a request that the loop can honour at a safe moment."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Each system has only some of these. The last two come when the terminal is closed or broken.
STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that the first signal sets. A second Ctrl-C interrupts whatever is running."""
    requested = threading.Event()

    def request(number: int, _: Any) -> None:
        if requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        requested.set()

    numbers = [getattr(signal, name) for name in STOP_SIGNALS if hasattr(signal, name)]
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # Python gives signals to the main thread alone
    # Under nohup the terminal may close: that signal stays ignored.
    hangup = getattr(signal, "SIGHUP", None)
    numbers = [
        each for each in numbers if each != hangup or signal.getsignal(each) != signal.SIG_IGN
    ]
    previous = {number: signal.signal(number, request) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
