"""An object that lives in a fresh interpreter, and whose methods are called over a pipe.

`multiprocessing` would run the user's script again in the child, and so start a second training.
"""

import logging
import os
import pickle
import secrets
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from multiprocessing.connection import Client, Connection, Listener
from typing import IO, Any

import psutil

from rltrain.errors import RltrainError, RunError
from rltrain.logs import show_logs
from rltrain.processes import guard

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class ChildGone(RunError):
    """The process ended without an answer."""


class Child:
    """Holds `make(*arguments)`, which must have a `close`. Starting it does not wait for it."""

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        self._key = secrets.token_bytes(32)
        self._recipe = make, arguments
        self._process = psutil.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=ONE_THREAD | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the trainer, which then closes its children
        )
        print(self._process.pid, file=_guard(), flush=True)
        with suppress(OSError), self._process.stdin as stream:  # an early death shows later
            stream.write(self._key)

    @cached_property
    def connection(self) -> Connection:
        """Readable once an answer, or the child's end, has come."""
        with self._process.stdout as stream:
            connection = Client(pickle.load(stream), authkey=self._key)
        connection.send(self._recipe)
        return connection

    def send(self, method: str, *arguments: Any) -> None:
        try:
            self.connection.send((method, arguments))
        except (EOFError, OSError):
            raise self._gone() from None

    def receive(self) -> Any:
        """The result of the oldest unanswered `send`, or its error."""
        try:
            result, error = self.connection.recv()
        except (EOFError, OSError):
            raise self._gone() from None
        if error:
            raise error
        return result

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def close(self, patience: float = 0) -> None:
        """Give it so many seconds to close its object, then end it and all that it started."""
        family = guard.family_of(self._process)
        if patience and "connection" in vars(self):
            with suppress(OSError, psutil.TimeoutExpired):
                self.connection.send(None)
                self._process.wait(patience)
        guard.kill(family)
        self._process.wait()

    def _gone(self) -> ChildGone:
        with suppress(psutil.TimeoutExpired):
            return ChildGone(f"Its process ended with status {self._process.wait(2)}.")
        return ChildGone("Its process closed the connection.")


@cache
def _guard() -> IO[str] | None:
    command = [sys.executable, "-P", guard.__file__]
    return subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True).stdin


def serve() -> None:
    """The child's side."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    show_logs(debug=False)
    logging.getLogger("rltrain").setLevel(logging.WARNING)
    with Listener(authkey=sys.stdin.buffer.read()) as listener:
        pickle.dump(listener.address, sys.stdout.buffer)
        sys.stdout.flush()
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what it prints is no result
        connection = listener.accept()

    held = None
    with suppress(EOFError, OSError):  # the trainer is gone
        make, making = connection.recv()
        while request := connection.recv():
            method, arguments = request
            try:
                held = make(*making) if held is None else held
                answer: tuple[Any, Exception | None] = getattr(held, method)(*arguments), None
            except RltrainError as error:
                answer = None, error
            except Exception:
                answer = None, RunError(traceback.format_exc().rstrip())
            connection.send(answer)
    if held is not None:
        held.close()
