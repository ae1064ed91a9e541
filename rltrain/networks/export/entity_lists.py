"""The two forms in which a model takes an entity list.

Packages 2.x run models with Barracuda. Their sensor writes the list flat into a tensor that
Barracuda holds transposed, so the model must put the numbers back in order. Later packages run
Sentis or its successor, where the list arrives as it is. No one form is right for both.
"""

from typing import Any, Literal

from rltrain.capture.graph import Value
from rltrain.specs import Array

ListForm = Literal["barracuda", "sentis"]

SWAP = [0, 2, 1]  # of the entities' and the features' axes


def form_for_package(major_version: int) -> ListForm:
    return "barracuda" if major_version < 3 else "sentis"


def as_barracuda_holds(lists: Array) -> Array:  # [B, entities, features], in and out
    """Scramble a batch of lists as packages 2.x do, for a model that expects it."""
    count, entities, features = lists.shape
    return lists.reshape(count, features, entities).transpose(SWAP)


def put_in_order(lists: Value, shape: tuple[int, ...]) -> Value:
    """Add the nodes that undo `as_barracuda_holds` for lists of `shape`: entities, features."""
    return lists.apply("Transpose", perm=SWAP).reshape(-1, *shape)


def form_in_graph(graph: Any) -> ListForm | None:
    """The form of an `onnx.GraphProto`, ours or ML-Agents'. None if it takes no entity list."""
    lists = {
        each.name
        for each in graph.input
        if each.name.startswith("obs_") and len(each.type.tensor_type.shape.dim) == 3
    }
    if not lists:
        return None
    is_transposed = any(
        node.op_type == "Transpose"
        and lists.intersection(node.input)
        and [list(each.ints) for each in node.attribute] == [SWAP]
        for node in graph.node
    )
    return "barracuda" if is_transposed else "sentis"
