"""Calling a tracking service from a thread, so that it can neither end a run nor hold it up."""

import logging
import queue
import threading
from collections.abc import Callable

from rltrain.config.named_code import FAILURES
from rltrain.errors import redacted

logger = logging.getLogger(__name__)

START_SECONDS = 10.0  # that a starting run waits for the service
END_SECONDS = 30.0  # that an ending run waits for each answer
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 600.0  # seconds between attempts to connect

Call = Callable[[], object]


class TrackerThread:
    """Calls `connect` until it succeeds, and then each call that was sent, once and in order."""

    def __init__(self, service: str, connect: Call) -> None:
        self._service, self._connect = service, connect
        self._calls: queue.SimpleQueue[Call | None] = queue.SimpleQueue()  # None is the last
        self._has_tried, self._is_closing = threading.Event(), threading.Event()
        self._answers, self._has_warned = 0, False
        self._thread = threading.Thread(target=self._work, name=service, daemon=True)

    def start(self) -> None:
        self._thread.start()
        self._has_tried.wait(START_SECONDS)

    def send(self, call: Call) -> None:
        self._calls.put(call)

    def close(self) -> None:
        """Wait for the remaining calls, for as long as the service keeps answering."""
        self._calls.put(None)
        self._is_closing.set()
        before = -1
        while self._thread.is_alive() and self._answers > before:
            before = self._answers
            self._thread.join(END_SECONDS)
        if self._thread.is_alive():
            self._warn(f"no answer in {END_SECONDS:g} s")

    def _work(self) -> None:
        pause = FIRST_PAUSE
        while True:
            is_last_chance = self._is_closing.is_set()
            if self._attempt(self._connect):
                break
            if is_last_chance:
                return
            self._is_closing.wait(pause)
            pause = min(2 * pause, LONGEST_PAUSE)
        while call := self._calls.get():
            self._attempt(call)

    def _attempt(self, call: Call) -> bool:
        try:
            call()
        except FAILURES as error:
            self._warn(f"{type(error).__name__}: {error}")
            return False
        else:
            self._answers += 1
            return True
        finally:
            self._has_tried.set()

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            logger.warning(
                "%s failed (%s), so its copy of the curves may have gaps. The run is not "
                "affected, and its folder has every point.",
                *(self._service, redacted(cause)),
            )
        self._has_warned = True
