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
    """The process ended without an answer."""


class Child:
    """Holds `make(*arguments)`, which must have a `close`. Starting it does not wait for it.

    One thread at a time may use it, and any thread may close it.
    """

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        # Sent with the first request, since sending a large one waits for the child to start.
        self._recipe: bytes | None = pickle.dumps((make, arguments))
        self._sending = threading.Lock()
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                env={**ONE_THREAD, **os.environ},
                **guard.IN_OWN_PROCESS_GROUP,
                **pipes.handing_on(theirs.fileno()),
            )
        self._poll = pipes.poller(self._pipe)
        self._root = psutil.Process(self._process.pid)
        self._family: list[psutil.Process] = []
        guard.watch(self._process.pid)

    def send(self, method: str, *arguments: Any) -> None:
        """Ask without waiting. If the child is gone, `receive` says so."""
        request, self._recipe = pickle.dumps((self._recipe, method, arguments)), None
        with self._sending, suppress(OSError):
            self._pipe.send_bytes(request)

    def ready(self, timeout: float) -> bool:
        """Wait so many seconds at most for `receive` to have a result or an error."""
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

    def note_family(self) -> None:
        """Remember for `close` what it has started, which cannot be found once it has ended."""
        self._family += guard.family_of(self._root)

    def dismiss(self) -> None:
        """Tell it to close its object, so that several children can do so at once."""
        self.note_family()
        with self._sending, suppress(OSError):
            self._pipe.send_bytes(b"")

    def close(self, patience: float = 0) -> None:
        """Give it so many seconds to close its object, then end it and all that it started."""
        try:
            if patience > 0:  # in a thread, since a child that hangs may have let the pipe fill
                threading.Thread(target=self.dismiss, daemon=True).start()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(patience)
        finally:
            guard.kill(guard.family_of(self._root) + self._family)
        self._process.wait()

    def _gone(self) -> ChildGone:
        with suppress(subprocess.TimeoutExpired):
            return ChildGone(f"Its process ended with status {self._process.wait(2)}.")
        return ChildGone("Its process closed the connection.")


def serve() -> None:
    """The child's side."""
    pipe = pipes.taken_over(int(sys.argv[1]))
    del sys.argv[1:]
    protect_streams()
    os.dup2(sys.stderr.fileno(), 1)  # what it prints is no result
    sys.stdout = sys.stderr
    faulthandler.enable()
    show_logs(debug=False)
    logging.getLogger("rltrain").setLevel(logging.WARNING)

    held = recipe = None
    with suppress(EOFError, OSError):  # the trainer is gone
        while request := pipe.recv_bytes():
            try:
                first_recipe, method, arguments = pickle.loads(request)
                if held is None:
                    make, making = pickle.loads(recipe := recipe or first_recipe)
                    held = make(*making)
                answer = pickle.dumps((getattr(held, method)(*arguments), None))
            except RltrainError as error:
                answer = pickle.dumps((None, error))
            except Exception:
                answer = pickle.dumps((None, RunError(traceback.format_exc().rstrip())))
            pipe.send_bytes(answer)
    if held is not None:
        held.close()
