"""Running a few jobs at once, on threads that are kept from one call to the next."""

import threading
import weakref
from collections.abc import Callable, Sequence
from queue import SimpleQueue

Job = Callable[[], object]
Outcomes = SimpleQueue[BaseException | None]
Requests = SimpleQueue[tuple[Job, Outcomes] | None]


class ThreadGroup:
    """The calling thread, and as many others as the jobs need.

    Unlike an executor's threads they wake quickly, and still work after the main thread has ended.
    """

    def __init__(self) -> None:
        self._requests: list[Requests] = []  # of each other thread

    def run(self, jobs: Sequence[Job]) -> None:
        """Run each job on a thread of its own, and wait for all."""
        own, *others = jobs
        while len(self._requests) < len(others):
            self._requests.append(requests := Requests())
            threading.Thread(target=_serve, args=[requests], name="compute", daemon=True).start()
            weakref.finalize(self, requests.put, None)
        outcomes = Outcomes()
        for job, requests in zip(others, self._requests, strict=False):
            requests.put((job, outcomes))
        try:
            own()
        finally:
            errors = [outcomes.get() for _ in others]
        for error in filter(None, errors):
            raise error


def _serve(requests: Requests) -> None:
    while request := requests.get():
        _answer(*request)
        del request  # whose job may hold the group, which could then never be freed


def _answer(job: Job, outcomes: Outcomes) -> None:
    try:
        job()
        outcomes.put(None)
    except BaseException as error:
        outcomes.put(error)
