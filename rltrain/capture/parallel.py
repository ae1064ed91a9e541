"""Finding two strands of a graph that can run at once, such as an actor's and a critic's.

A core for each is much quicker than sharing every small product between the cores.
"""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from queue import SimpleQueue

from rltrain.capture.messages import Message

NODE_COST = 50_000  # multiplications that take as long as the smallest node
LEAST_COST = 5_000_000  # of a strand, to repay waking a thread for it
LEAST_SHARE = 0.25  # of the whole, or sharing each product between threads gains more


def split(
    nodes: Sequence[Message],  # each after those that it reads
    products: Mapping[str, int],  # the multiplications behind values
) -> tuple[set[str], set[str]] | None:
    """The values of two strands, of which neither needs any of the other's, if that pays.

    Values in neither come before all products, or need both strands.
    """
    strands: tuple[set[str], set[str]] = set(), set()
    cost = Counter({name: NODE_COST + products.get(name, 0) for name in _values(nodes)})
    loads = [0, 0]
    for piece in sorted(_pieces(nodes, products), key=lambda x: -sum(map(cost.__getitem__, x))):
        lighter = loads.index(min(loads))
        strands[lighter].update(piece)
        loads[lighter] += sum(cost[name] for name in piece)

    joined: set[str] = set()
    for node in nodes:  # what follows a strand's last product belongs to it, until the two meet
        feeding = [strand for strand in (*strands, joined) if not strand.isdisjoint(node.input)]
        if feeding:
            (feeding[0] if len(feeding) == 1 else joined).update(node.output)
    least = min(sum(cost[name] for name in strand) for strand in strands)
    return strands if least >= max(LEAST_COST, LEAST_SHARE * cost.total()) else None


def _pieces(nodes: Sequence[Message], products: Mapping[str, int]) -> list[set[str]]:
    """The connected parts of what lies between the first products and the last."""
    leading = set(products)  # to a product
    for node in reversed(nodes):
        if not leading.isdisjoint(node.output):
            leading.update(node.input)
    pieces: list[set[str]] = []
    for node in nodes:
        touched = [piece for piece in pieces if not piece.isdisjoint(node.input)]
        if node.output[0] in products or (touched and not leading.isdisjoint(node.output)):
            pieces = [piece for piece in pieces if piece.isdisjoint(node.input)]
            pieces.append(set(node.output).union(*touched))
    return pieces


def _values(nodes: Sequence[Message]) -> list[str]:
    return [name for node in nodes for name in node.output]


Outcome = SimpleQueue[Exception | None]


class BranchThread:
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
