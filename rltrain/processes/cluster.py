"""Child processes on the nodes of a Ray cluster. Nothing else in the package imports Ray."""

import logging
import pickle
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self
from urllib.parse import urlsplit

from rltrain.errors import RltrainError, UsageError
from rltrain.processes.child import Child, ChildGone

HOW_TO_START = "Give the HOST:PORT that `ray start --head` printed, or `auto` on one of its nodes."


class NodeLost(ChildGone):
    """The child's machine left the cluster, through no fault of the child."""


class Cluster:
    """A connection to a cluster that is running already."""

    def __init__(self, address: str) -> None:
        try:
            import ray
        except ModuleNotFoundError:
            raise UsageError('--cluster needs Ray. Run: pip install "rltrain[ray]"') from None
        on_termination = signal.getsignal(signal.SIGTERM)
        try:
            if address != "auto":  # Ray itself would keep trying for many minutes
                head = urlsplit("//" + address.removeprefix("ray://"))
                socket.create_connection((head.hostname, head.port or 0), timeout=10).close()
            ray.init(address, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            cause = str(error).strip().rstrip(".")
            raise UsageError(f"Cannot join Ray at {address!r}: {cause}.\n{HOW_TO_START}") from error
        with suppress(ValueError):  # off the main thread, Ray has left the signal alone too
            signal.signal(signal.SIGTERM, on_termination)  # Ray's handler would not save the run
        self._ray = ray

    @property
    def cpus(self) -> int:
        return int(self._ray.cluster_resources().get("CPU", 0))

    def child(self, make: Callable[..., Any], *arguments: Any) -> "RemoteChild":
        """Start a child, which takes one of the cluster's CPUs as soon as one is free."""
        return RemoteChild(self._ray, pickle.dumps((make, arguments)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ray.shutdown()


class RemoteChild:
    """A `Child` on a node of the cluster.

    It runs as a child of a Ray actor, so that its crash can be told from the loss of its node.
    """

    def __init__(self, ray: Any, constructor: bytes) -> None:
        self._ray = ray
        as_actor = ray.remote(num_cpus=1, max_concurrency=2, scheduling_strategy="SPREAD")
        self._actor = as_actor(_NodeActor).remote(constructor)
        self._placed = self._actor.ping.remote()

    @property
    def is_queued(self) -> bool:
        return not self._ray.wait([self._placed], timeout=0)[0]

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            answer = self._ray.get(self._actor.call.remote(method, pickle.dumps(arguments)))
        except self._ray.exceptions.RayTaskError as error:
            raise RltrainError(f"A node cannot run rltrain. Install it there.\n{error}") from None
        except self._ray.exceptions.OutOfMemoryError as error:
            raise ChildGone("Ray ended it, since its node ran out of memory.") from error
        except self._ray.exceptions.RayError as error:
            if getattr(error, "actor_init_failed", False):
                raise UsageError(f"A node cannot run rltrain. Install it there.\n{error}") from None
            raise NodeLost("Its node is lost.") from error
        if isinstance(answer, RltrainError):
            raise answer
        return pickle.loads(answer)

    def close(self, timeout: float = 0) -> None:
        with suppress(self._ray.exceptions.RayError):
            self._ray.get(self._actor.close.remote(timeout), timeout=timeout + 1)
        self._ray.kill(self._actor)


class _NodeActor:
    """The Ray actor. It passes pickles on unread, since reading them would import torch."""

    def __init__(self, constructor: bytes) -> None:
        self._child = Child(_Unpacker, constructor)

    def ping(self) -> None:
        """Does nothing. Its answer shows that Ray has found a CPU for the actor."""

    def call(self, method: str, arguments: bytes) -> bytes | RltrainError:
        try:
            return self._child.call("call", method, arguments)
        except RltrainError as error:
            return error

    def close(self, timeout: float) -> None:
        self._child.close(timeout)


class _Unpacker:
    """Holds the object in the child, and unpickles the calls that the actor has passed on."""

    def __init__(self, constructor: bytes) -> None:
        make, arguments = pickle.loads(constructor)
        self._held = make(*arguments)

    def call(self, method: str, arguments: bytes) -> bytes:
        return pickle.dumps(getattr(self._held, method)(*pickle.loads(arguments)))

    def close(self) -> None:
        self._held.close()
