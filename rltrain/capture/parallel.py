"""Finding two branches of a graph that can run at once, such as an actor's and a critic's.

Giving each branch a core is much quicker than sharing every small matrix product between cores.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from rltrain.capture.messages import Message

NODE_COST = 50_000  # multiplications that take as long as the smallest node
LEAST_COST = 5_000_000  # multiplications; a smaller branch is not worth waking a thread for
LEAST_SHARE = 0.25  # of the graph's cost; below it, sharing each product between threads is quicker


def split(
    nodes: Sequence[Message],  # each after those that it reads
    products: Mapping[str, int],  # the multiplications in each matrix product, by its name
) -> tuple[set[str], set[str]] | None:
    """The names of the values in two independent branches, or None if a split would not pay.

    A value that is in neither branch comes before all matrix products, or needs both branches.
    """
    branches: tuple[set[str], set[str]] = set(), set()
    cost = Counter({name: NODE_COST + products.get(name, 0) for name in _values(nodes)})
    loads = [0, 0]
    for piece in sorted(_pieces(nodes, products), key=lambda x: -sum(map(cost.__getitem__, x))):
        lighter = loads.index(min(loads))
        branches[lighter].update(piece)
        loads[lighter] += sum(cost[name] for name in piece)

    joined: set[str] = set()
    for node in nodes:  # what follows a branch's last product belongs to it, until the two meet
        feeding = [branch for branch in (*branches, joined) if not branch.isdisjoint(node.input)]
        if feeding:
            (feeding[0] if len(feeding) == 1 else joined).update(node.output)
    least = min(sum(cost[name] for name in branch) for branch in branches)
    return branches if least >= max(LEAST_COST, LEAST_SHARE * cost.total()) else None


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
