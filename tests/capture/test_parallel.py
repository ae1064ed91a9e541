import gc
import threading

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rltrain.capture import parallel
from rltrain.capture.backends import OnnxBackend
from rltrain.capture.graph import Graph
from rltrain.capture.parallel import split
from tests.capture.test_captured import replayed

HEAVY = parallel.LEAST_COST


def graph_of(reads):
    """Nodes v0, v1, ... that read the earlier ones with these numbers, or else the input."""
    graph, values = Graph(), []
    x = graph.input("x", ((1,), "float32"))
    for numbers in reads:
        values.append(graph.apply("Sum", *([values[n] for n in numbers] or [x])))
    return graph.nodes_for(value.name for value in values)


def test_two_networks_part_after_their_inputs_and_meet_in_their_loss():
    # 0 prepares the inputs. 1 to 3 are one network, 4 to 6 the other, and 7 joins them.
    nodes = graph_of([[], [0], [1], [2], [0], [4], [5], [3, 6]])
    products = {"v1": 2 * HEAVY, "v2": HEAVY, "v4": HEAVY, "v5": HEAVY}
    assert split(nodes, products) == ({"v1", "v2", "v3"}, {"v4", "v5", "v6"})


@pytest.mark.parametrize(
    "products",
    [
        {"v0": HEAVY, "v1": HEAVY, "v2": HEAVY},  # they share a trunk
        {"v1": HEAVY, "v2": HEAVY, "v3": HEAVY},  # they share a head
        {"v1": HEAVY // 2, "v2": HEAVY // 2},  # too small to wake a thread for
        {"v1": 10 * HEAVY, "v2": HEAVY},  # too uneven
        {},
    ],
)
def test_a_graph_stays_whole_unless_both_branches_are_worth_a_core(products):
    assert split(graph_of([[], [0], [0], [1, 2]]), products) is None


@settings(derandomize=True, deadline=None)
@given(st.data())
def test_no_branch_needs_a_value_of_the_other(data):
    earlier = [st.lists(st.integers(0, n - 1), max_size=2) if n else st.just([]) for n in range(12)]
    nodes = graph_of([data.draw(each) for each in earlier])
    products = {f"v{n}": HEAVY for n in data.draw(st.sets(st.integers(0, 11), min_size=2))}
    first, second = split(nodes, products) or (set(), set())
    needs = {"x": set()}
    for node in nodes:
        needs[node.output[0]] = set(node.output).union(*(needs[name] for name in node.input))
    assert all(needs[name].isdisjoint(second) for name in first)
    assert all(needs[name].isdisjoint(first) for name in second)


def twins(x, y):
    both = x + y
    first, second = (both @ x.T).tanh() @ y, (both @ y.T).relu() @ x
    return first, second


ENDINGS = {
    "apart": lambda first, second, x: (first, second),
    "end to end": lambda first, second, x: torch.cat([first.flatten(), x[0], second[0]]),
    "side by side": lambda first, second, x: torch.cat([first, second], 1),
    "stacked sums": lambda first, second, x: torch.stack([first.sum(), second.sum(), first.sum()]),
    "mixed types": lambda first, second, x: torch.cat([first > 0, second, x]),
    "joined and alone": lambda first, second, x: (first * second, first, x + 1),
}


@pytest.fixture
def always_split(monkeypatch):
    monkeypatch.setattr(parallel, "LEAST_COST", 0)
    monkeypatch.setattr(parallel, "LEAST_SHARE", 0.01)


def branch_threads():
    return {each for each in threading.enumerate() if each.name.startswith("compute")}


@pytest.mark.parametrize("name", ENDINGS)
def test_branches_give_the_values_of_torch_on_a_thread_that_ends_with_them(name, always_split):
    before = branch_threads()
    captured = replayed(lambda x, y: ENDINGS[name](*twins(x, y), x), OnnxBackend(threads=2))
    [thread] = branch_threads() - before
    del captured
    gc.collect()
    thread.join(10)
    assert not thread.is_alive()
