"""A thread that does one job whenever it is asked, beside the caller's own."""

import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue

Outcome = SimpleQueue[Exception | None]


class Helper:
    """Unlike an executor it wakes quickly, and still serves once the main thread has ended."""

    def __init__(self, job: Callable[[], None]) -> None:
        self._requests: SimpleQueue[Outcome | None] = SimpleQueue()
        arguments = job, self._requests
        threading.Thread(target=_serve, args=arguments, name="strand", daemon=True).start()
        weakref.finalize(self, self._requests.put, None)

    def run_beside(self, own_job: Callable[[], None]) -> None:
        self._requests.put(outcome := Outcome())
        try:
            own_job()
        finally:
            if error := outcome.get():
                raise error


def _serve(job: Callable[[], None], requests: SimpleQueue[Outcome | None]) -> None:
    while outcome := requests.get():
        try:
            job()
            outcome.put(None)
        except Exception as error:
            outcome.put(error)
