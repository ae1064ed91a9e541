"""A gRPC server for one player, which hands each request to the trainer's thread."""

import socket
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from queue import SimpleQueue
from typing import Any

import grpc

from rltrain.environments.unity.messages import CLOSING, UnityMessage
from rltrain.errors import UsageError

SERVICE, METHOD = "communicator_objects.UnityToExternalProto", "Exchange"
GOODBYE = UnityMessage(header={"status": CLOSING}).SerializeToString()
_OPTIONS = (
    ("grpc.max_receive_message_length", -1),  # cameras soon pass the default of 4 MiB
    ("grpc.so_reuseport", 0),  # or two runs could share a port unawares
)


class PortsTaken(UsageError):
    """None of the given ports is free."""


class Connection:
    """A server on the first free port of `ports`. Each request must get one `reply`."""

    def __init__(self, host: str, ports: range, on_request: Callable[[bytes], None]):
        self._on_request = on_request
        self._replies: SimpleQueue[bytes] = SimpleQueue()
        self._closing = False
        self._told_to_stop = threading.Event()
        self._thread = _CallThread()
        self._server, self.port = self._listen(addresses_of(host), ports)
        self._thread.start()

    def reply(self, data: bytes) -> None:
        # Without the wait, the reply would sit here until the trainer next lets go of the GIL,
        # and the player could not step while the trainer works.
        call = self._thread.latest_job
        self._replies.put(data)
        call.result()

    def say_goodbye(self) -> None:
        """Answer the open request and any later one by telling the player to stop."""
        self._closing = True
        self._replies.put(GOODBYE)

    def wait_until_told(self, seconds: float) -> None:
        self._told_to_stop.wait(seconds)

    def close(self) -> None:
        self.say_goodbye()
        self._server.stop(grace=0.2).wait()
        self._thread.shutdown()

    def _exchange(self, request: bytes, _context: Any) -> bytes:
        reply = GOODBYE
        if not self._closing:
            self._on_request(request)
            reply = self._replies.get()
        if reply is GOODBYE:
            self._told_to_stop.set()
        return reply

    def _listen(self, addresses: list[str], ports: range) -> tuple[Any, int]:
        methods = {METHOD: grpc.unary_unary_rpc_method_handler(self._exchange)}
        handler = grpc.method_handlers_generic_handler(SERVICE, methods)
        # Looking first only keeps gRPC from logging errors. Its own bind is what claims a port.
        for port in ports:
            if all(_can_bind(address, port) for address in addresses):
                server = grpc.server(self._thread, [handler], options=_OPTIONS)
                try:
                    for address in addresses:
                        server.add_insecure_port(f"{_bracket(address)}:{port}")
                except RuntimeError:
                    server.start()  # only a server that has started gives its ports back
                    server.stop(grace=None)
                else:
                    server.start()
                    return server, port
        raise PortsTaken("No port is free for a Unity build. Lower --base-port.")


def addresses_of(host: str) -> list[str]:
    """The addresses to listen on. Unity calls `localhost`, which can be either loopback one."""
    if host in ("0.0.0.0", "::"):
        return [host]
    loopback = [address for address in ("127.0.0.1", "::1") if _can_bind(address, 0)]
    if host == "localhost":
        return loopback
    try:
        found = [str(entry[4][0]) for entry in socket.getaddrinfo(host, None)]
    except (OSError, UnicodeError):
        found = []
    if own := [address for address in found if _can_bind(address, 0)]:
        return list(dict.fromkeys(loopback + own))
    raise UsageError(
        f"env_settings.host: {host!r} is not an address of this machine. "
        "Use localhost, or 0.0.0.0 to let other machines in."
    )


def _can_bind(address: str, port: int) -> bool:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        socket.create_server((address, port), family=family).close()
    except OSError:
        return False
    return True


def _bracket(address: str) -> str:
    return f"[{address}]" if ":" in address else address


class _CallThread(threading.Thread, Executor):
    """Serves calls one at a time. Unlike a thread pool, it never keeps Python from exiting."""

    def __init__(self) -> None:
        super().__init__(name="unity-connection", daemon=True)
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        self.latest_job: Future[Any] = Future()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, function, args, kwargs))
        return future

    def run(self) -> None:
        for future, function, args, kwargs in iter(self._jobs.get, None):
            self.latest_job = future
            future.set_result(function(*args, **kwargs))  # gRPC's jobs catch their own errors

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._jobs.put(None)
