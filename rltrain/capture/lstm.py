"""The ONNX equivalent of torch's fused LSTM layer, and of its gradient.

T counts steps, B sequences and H hidden units. The gates lie in torch's order: admit (input), keep
(forget), candidate and emit (output).
"""

from typing import Any

import numpy as np
from torch import Tensor

from rltrain.capture.graph import Value
from rltrain.capture.translation import NotRecordable, Rule, Translation


def _parts(value: Value, count: int, axis: int = 0) -> list[Value]:
    return value.graph.apply_many("Split", count, value, axis=axis)


def _joined(values: list[Value], axis: int = 0) -> Value:
    return values[0].apply("Concat", *values[1:], axis=axis)


def _in_onnx_order(weights: Value) -> Value:  # [4 H, ...] -> [1, 4 H, ...]
    admit, keep, candidate, emit = _parts(weights, 4)
    return _joined([admit, emit, keep, candidate]).apply("Unsqueeze", np.array([0], np.int64))


def _forward(
    to: Translation,
    x: Tensor,  # [T, B, inputs]
    input_weights: Tensor,  # [4 H, inputs]
    hidden_weights: Tensor,  # [4 H, H]
    input_bias: Tensor,  # [4 H]
    hidden_bias: Tensor,  # [4 H]
    hidden: Tensor,  # [B, H]
    cell: Tensor,  # [B, H]
    reverse: bool,
    *_: Any,
) -> list[Value]:
    if reverse or input_bias.ndim != 1:
        raise NotRecordable("an LSTM that runs backwards or lacks biases has no translation")
    (length, count, inputs), width = x.shape, hidden.shape[-1]
    weights = (_in_onnx_order(to(each)) for each in (input_weights, hidden_weights))
    biases = _joined([_in_onnx_order(to(each)) for each in (input_bias, hidden_bias)], axis=1)
    state = (to(each).reshape(1, count, width) for each in (hidden, cell))
    outputs, *last = to.graph.apply_many(
        "LSTM", 3, to(x), *weights, biases, None, *state, hidden_size=width
    )
    to.product(outputs, 4 * (inputs + width))
    results = [outputs.reshape(length, count, width), *(x.reshape(*hidden.shape) for x in last)]
    # torch's fourth result holds the gates for its gradient. Ours computes them again.
    return [*results, outputs][: to.result_count]


def _backward(
    to: Translation,
    x: Tensor,
    input_weights: Tensor,
    hidden_weights: Tensor,
    input_bias: Tensor,
    hidden_bias: Tensor,
    first_hidden: Tensor,
    first_cell: Tensor,
    outputs: Tensor,  # [T, B, H]
    _last_hidden: Tensor,
    _last_cell: Tensor,
    *rest: Any,  # the gradients of the last three, each of which may be None; then flags
) -> list[Value]:
    """The gradients of the first seven arguments.

    All that does not depend on the next step is computed for all steps at once, as [T B, H].
    """
    (length, count, inputs), width = x.shape, first_hidden.shape[-1]
    rows = length * count
    of_outputs, of_last_hidden, of_last_cell = (
        to.graph.constant(np.zeros((size, width), np.float32))
        if gradient is None
        else to(gradient).reshape(size, width)
        for gradient, size in zip(rest, (rows, count, count), strict=False)
    )

    def shifted(first: Tensor, steps: Value) -> Value:
        """For each step, the value that the step before it left."""
        both = _joined([to(first).reshape(count, width), steps.reshape(rows, width)])
        return both.apply("Slice", np.array([0], np.int64), np.array([rows], np.int64))

    def product(left: Value, *others: Value, terms: int, **flags: int) -> Value:
        value = left.apply("Gemm", *others, **flags)
        to.products[value.name] = rows * 4 * width * terms
        return value

    seen, recalled = to(x).reshape(rows, inputs), shifted(first_hidden, to(outputs))
    gates = product(
        seen, to(input_weights), to(input_bias) + to(hidden_bias), terms=inputs, transB=1
    )
    gates = product(recalled, to(hidden_weights), gates, terms=width, transB=1)
    admit, keep, candidate, emit = (
        gate.apply("Tanh" if n == 2 else "Sigmoid") for n, gate in enumerate(_parts(gates, 4, 1))
    )
    keeps, cells = _parts(keep, length), [to(first_cell).reshape(count, width)]
    for kept, added in zip(keeps, _parts(admitted := admit * candidate, length), strict=True):
        cells.append(kept * cells[-1] + added)
    all_cells = _joined(cells[1:])
    squashed = all_cells.apply("Tanh")
    emitted = emit * squashed
    # What a step's cell adds to its output, and what each gate adds to the cell or the output.
    cell_slopes = _parts(emit - emitted * squashed, length)
    slopes = [
        admitted - admitted * admit,
        shifted(first_cell, all_cells) * (keep - keep * keep),
        admit - admitted * candidate,
        emitted - emitted * emit,
    ]
    gate_slopes, by_step = _parts(_joined(slopes, axis=1), length), _parts(of_outputs, length)

    of_hidden, of_cell, steps = by_step[-1] + of_last_hidden, of_last_cell, []
    for step in reversed(range(length)):
        of_cell = of_cell + of_hidden * cell_slopes[step]
        steps.append(_joined([of_cell, of_cell, of_cell, of_hidden], axis=1) * gate_slopes[step])
        of_hidden = steps[-1].apply("Gemm", to(hidden_weights), *by_step[max(0, step - 1) : step])
        of_cell = of_cell * keeps[step]
    of_gates = _joined(steps[::-1])
    of_bias = of_gates.apply("ReduceSum", np.array([0], np.int64), keepdims=0)
    return [
        product(of_gates, to(input_weights), terms=inputs).reshape(*x.shape),
        product(of_gates, seen, terms=inputs, transA=1),
        product(of_gates, recalled, terms=width, transA=1),
        *(of_bias, of_bias),
        *(each.reshape(*first_hidden.shape) for each in (of_hidden, of_cell)),
    ]


LSTM_RULES: dict[str, Rule] = {"mkldnn_rnn_layer": _forward, "mkldnn_rnn_layer_backward": _backward}
