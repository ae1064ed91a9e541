"""Turns Ctrl-C and similar signals into a request to stop, which the loop reads when it is safe."""

import ctypes
import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

logger = logging.getLogger(__name__)

# Each system has only some of these. SIGHUP comes when the terminal is closed.
KEYBOARD_SIGNALS = ("SIGINT", "SIGBREAK")
STOP_SIGNALS = (*KEYBOARD_SIGNALS, "SIGTERM", "SIGHUP")
CTRL_CLOSE_EVENT = 2


class StopRequest(threading.Event):
    """An event that the first signal sets. A second Ctrl-C interrupts anything but a save."""

    _interruptible = True

    def on_signal(self, number: int, _: Any) -> None:
        if (
            self.is_set()
            and self._interruptible
            and signal.Signals(number).name in KEYBOARD_SIGNALS
        ):
            raise KeyboardInterrupt
        if not self.is_set():
            # From a thread, since the signal may have come in the middle of a line of the log.
            threading.Thread(target=logger.info, args=["Stopping. This may take a moment."]).start()
        self.set()

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        before, self._interruptible = self._interruptible, False
        try:
            yield
        finally:
            self._interruptible = before


@contextmanager
def stop_requests() -> Iterator[StopRequest]:
    request = StopRequest()
    numbers = [getattr(signal, name) for name in STOP_SIGNALS if hasattr(signal, name)]
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # Python gives signals to the main thread alone
    with ExitStack() as stack:
        for number in numbers:
            # Under nohup the terminal may close: that signal stays ignored.
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, request.on_signal))
        stack.enter_context(_delaying_console_close(request))
        yield request


@contextmanager
def _delaying_console_close(request: StopRequest) -> Iterator[None]:
    """Windows ends a process as soon as its handler of a closed console returns, or after 5 s."""
    if sys.platform != "win32":
        yield
        return
    finished = threading.Event()

    @ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)
    def handler(event: int) -> bool:
        if event != CTRL_CLOSE_EVENT:
            return False
        request.set()
        return finished.wait()

    ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
    try:
        yield
    finally:
        finished.set()
        ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, False)
