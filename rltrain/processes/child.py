"""An object that lives in a fresh interpreter, and whose methods are called over a pipe.

`multiprocessing` would run the user's script again in the child, and so start a second training.
"""

import faulthandler
import logging
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

from rltrain.errors import RltrainError, RunError
from rltrain.logs import protect_streams, show_logs
from rltrain.processes import guard, pipes

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# A child shares the user's console, so that its messages are seen. On Windows it must therefore
# ignore Ctrl-Break, and does so before its imports, which take a while.
_PROGRAM = (
    "import signal, sys; "
    "sys.platform == 'win32' and signal.signal(signal.SIGBREAK, signal.SIG_IGN); "
    f"sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve()"
)


class ChildGone(RunError):
    """The child process ended without an answer."""


class Child:
    """A process that holds the object `make(*arguments)`, which must have a `close` method.

    Creating a `Child` does not wait for the process to start. One thread at a time may use it, and
    any thread may close it.
    """

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        # Sent with the first request, since sending a large one waits for the child to start.
        self._pickled_constructor: bytes | None = pickle.dumps((make, arguments))
        self._sending = threading.Lock()
        self._pipe, childs_end = multiprocessing.Pipe()
        with childs_end:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(childs_end.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                env={**ONE_THREAD, **os.environ},
                **guard.IN_OWN_PROCESS_GROUP,
                **pipes.popen_keywords(childs_end.fileno()),
            )
        self._poll = pipes.poller(self._pipe)
        self._root = psutil.Process(self._process.pid)
        self._descendants: list[psutil.Process] = []
        guard.watch(self._process.pid)

    def send(self, method: str, *arguments: Any) -> None:
        """Call a method without waiting for its result. If the child is gone, `receive` says so."""
        request, self._pickled_constructor = (
            pickle.dumps((self._pickled_constructor, method, arguments)),
            None,
        )
        with self._sending, suppress(OSError):
            self._pipe.send_bytes(request)

    def ready(self, timeout: float) -> bool:
        """Whether `receive` has a result or an error, after waiting `timeout` seconds at most."""
        with suppress(OSError):  # how Windows tells that the child is gone
            return self._poll(max(timeout, 0))
        return True

    def receive(self) -> Any:
        """The result of the oldest unanswered `send`, or its error."""
        try:
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            raise self._gone() from None
        if error:
            raise error
        return result

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def remember_descendants(self) -> None:
        """Note the child's own processes for `close`. They cannot be found once it has ended."""
        self._descendants += guard.family_of(self._root)

    def ask_to_close(self) -> None:
        """Tell the child to close its object without waiting, so several can close at once."""
        self.remember_descendants()
        with self._sending, suppress(OSError):
            self._pipe.send_bytes(b"")

    def close(self, timeout: float = 0) -> None:
        """Give the child `timeout` seconds to close its object, then kill its process tree."""
        try:
            if timeout > 0:  # in a thread, since a child that hangs may have let the pipe fill
                threading.Thread(target=self.ask_to_close, daemon=True).start()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(timeout)
        finally:
            guard.kill(guard.family_of(self._root) + self._descendants)
        self._process.wait()

    def _gone(self) -> ChildGone:
        with suppress(subprocess.TimeoutExpired):
            return ChildGone(f"Its process ended with status {self._process.wait(2)}.")
        return ChildGone("Its process closed the connection.")


def serve() -> None:
    """The child's main loop, which answers calls until it is told to close."""
    pipe = pipes.open_inherited(int(sys.argv[1]))
    del sys.argv[1:]
    protect_streams()
    os.dup2(sys.stderr.fileno(), 1)  # standard output is kept for the trainer's results
    sys.stdout = sys.stderr
    faulthandler.enable()
    show_logs(debug=False)
    logging.getLogger("rltrain").setLevel(logging.WARNING)

    held = constructor = None
    with suppress(EOFError, OSError):  # the trainer is gone
        while request := pipe.recv_bytes():
            try:
                sent_constructor, method, arguments = pickle.loads(request)
                if held is None:
                    make, make_arguments = pickle.loads(
                        constructor := constructor or sent_constructor
                    )
                    held = make(*make_arguments)
                answer = pickle.dumps((getattr(held, method)(*arguments), None))
            except RltrainError as error:
                answer = pickle.dumps((None, error))
            except Exception:
                answer = pickle.dumps((None, RunError(traceback.format_exc().rstrip())))
            pipe.send_bytes(answer)
    if held is not None:
        held.close()
