"""Replaying a pure torch function without Python.

At the sizes that agents use, a torch call spends its time on dispatch rather than arithmetic.
So a function is recorded once for each shape of its arguments, and replayed by a back end:
onnxruntime on the CPU, or a graph on CUDA. Replays are checked against plain torch. If a check
fails, the function runs as plain torch from then on.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from rltrain.capture.backends import Backend, Replay, default_backend
from rltrain.capture.python_numbers import PythonNumbers
from rltrain.capture.rounding import difference_beyond_rounding
from rltrain.capture.tracing import Impure, Operation, Trace, require_same
from rltrain.capture.translation import NotRecordable
from rltrain.capture.workload import Workload, threads_for
from rltrain.pytree import leaves_of, map_leaves
from rltrain.specs import Array

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

PLAIN_CALLS = 10  # of one shape before it is recorded, so that rare shapes cost no recording
FIRST_CHECK = 16  # the call at which a replay is first checked again; then 32, 64 and so on
LARGEST_GAP = 8192  # calls between two checks, each of which costs as much as dozens of replays

PURITY_ADVICE = (
    "Pass changing values and noise as arguments, and change weights in place, outside of it."
)


class WrongReplay(Exception):
    """A replay's result is not that of plain torch."""


class ScheduledReplay(Generic[Result]):
    """The replay for one shape of arguments, which knows when it is due for a check."""

    def __init__(self, run: Replay[Result], function: Callable[..., Result], calls: int) -> None:
        self.run, self._numbers = run, PythonNumbers(function)
        self._calls, self._next_check = calls, FIRST_CHECK

    def check_is_due(self) -> bool:
        """Count a call, and tell whether to check it."""
        self._calls += 1
        if self._calls < self._next_check:
            return self._numbers.changed()
        self._next_check += min(self._next_check, LARGEST_GAP)
        return True


class Captured(Generic[Result]):
    """Wraps a pure torch function, and replays a recording of it after the first few calls.

    Call it with numpy arrays and numbers, which the function receives as tensors on `device`.
    Without a `backend`, it uses the one that the run has chosen for that device.

    Arguments and results may be nested in tuples. The function changes nothing, draws no random
    numbers, does not branch on data and reads no Python value that changes. It may read tensors
    such as weights, which are read again at each call as long as they are changed in place. A
    function that is found to break these rules runs as plain torch, with a warning.

    A result is valid until the next call, so threads that call at the same time need a
    `Captured` each.
    """

    def __init__(
        self, function: Callable[..., Result], device: torch.device, backend: Backend | None = None
    ) -> None:
        self.function, self.device = function, device
        self.backend = backend or default_backend(device)
        self.replays: dict[Any, ScheduledReplay[Result]] = {}
        self._has_fallen_back = False
        self._workloads: dict[Any, Workload] = {}  # by shapes, as are the next two
        self._calls: Counter[Any] = Counter()
        self._operations: dict[Any, list[Operation]] = {}  # of the first traced call of each shape

    def __call__(self, *arguments: Any) -> Result:
        leaves = leaves_of(arguments)
        shapes = tuple([(x.shape, x.dtype) if hasattr(x, "dtype") else () for x in leaves])
        try:
            # No local name holds the replay, since that would keep its memory after a failure.
            if shapes in self.replays:
                if not self.replays[shapes].check_is_due():
                    return self.replays[shapes].run(leaves)
                return self._checked_call(arguments, shapes)
            self._calls[shapes] += 1
            if not self._has_fallen_back:
                if shapes not in self._workloads:
                    return self._first_call(arguments, shapes)
                is_due = self._calls[shapes] >= PLAIN_CALLS
                if is_due and self.backend.suits(self._workloads[shapes]):
                    return self._checked_call(arguments, shapes)
        except Exception as error:
            # The frames of these tracebacks hold every tensor of a recording.
            cause = error.with_traceback(None)
            cause.__cause__ = cause.__context__ = None
        else:
            return self._plain_call(arguments, shapes)
        self.replays.clear()  # a CUDA graph keeps its working memory, which plain torch may need
        result = self._plain_call(arguments, shapes)  # which raises an error of the function's own
        self._fall_back(cause)
        return result

    def _first_call(self, arguments: tuple[Any, ...], shapes: Any) -> Result:
        with Workload() as workload:
            result = self._plain_call(arguments, shapes)
        self._workloads[shapes] = workload
        return result

    def _plain_call(self, arguments: tuple[Any, ...], shapes: Any) -> Result:
        with torch_threads(self._threads(shapes)):
            return self.function(*map_leaves(self._tensor, arguments))

    def _threads(self, shapes: Any) -> int:
        """For plain torch, which wakes its threads anew for each operation."""
        workload = self._workloads.get(shapes)
        return threads_for(workload.largest_product, self.backend.threads) if workload else 1

    def _checked_call(self, arguments: tuple[Any, ...], shapes: Any) -> Result:
        """Run plain torch and compare the replay with it. Record the replay first if it is due.

        The last plain call comes here too, so that a value which changes at every call is found
        before anything is recorded.
        """
        tensors = map_leaves(self._tensor, arguments)
        with torch_threads(self._threads(shapes)), Trace(leaves_of(tensors)) as trace:
            plain = self.function(*tensors)
        trace.note("the result", plain)
        try:
            if trace.impurity:
                raise Impure(trace.impurity)
            require_same(self._operations.setdefault(shapes, trace.operations), trace.operations)
        except Impure as cause:
            self._fall_back(cause)
            return plain  # running an impure function again would repeat its effects
        del tensors  # a recording makes its own, and images are large
        if (calls := self._calls[shapes]) <= PLAIN_CALLS:
            return plain
        if shapes not in self.replays:
            examples = map_leaves(self._tensor, arguments)
            run = self.backend.record(self.function, examples)
            del examples
            self.replays[shapes] = ScheduledReplay(run, self.function, calls)
        result = self.replays[shapes].run(leaves_of(arguments))
        run_again = partial(self._plain_call, arguments, shapes)
        if gap := difference_beyond_rounding(result, plain, run_again):
            raise WrongReplay(f"its replay differs from plain torch by {gap:.3g}")
        return result  # not the plain one, whose last bits differ: a check changes no run

    def _fall_back(self, cause: Exception) -> None:
        """Run as plain torch from now on, and say why."""
        function = getattr(self.function, "func", self.function)  # that of a partial
        name = getattr(function, "__qualname__", type(function).__qualname__)
        level, reason = logging.WARNING, f"{cause}."
        if isinstance(cause, NotRecordable):
            level = logging.INFO
        elif isinstance(cause, Impure):
            reason += f" {PURITY_ADVICE}"
        elif not isinstance(cause, WrongReplay):
            reason = f"recording or replaying it failed with {type(cause).__name__}: {cause}."
        logger.log(level, "%s runs as plain torch from now on, which is slower: %s", name, reason)
        self._has_fallen_back = True
        self.replays.clear()
        self._operations.clear()

    def _tensor(self, leaf: Any) -> Tensor:
        tensor = torch.from_numpy(np.array(leaf, getattr(leaf, "dtype", float), order="C"))
        dtype = torch.get_default_dtype() if tensor.is_floating_point() else tensor.dtype
        return tensor.to(self.device, dtype)


def update_statistics(buffers: Sequence[Tensor], new_values: Sequence[Tensor]) -> None:
    """Store the running statistics that a captured function has returned, such as a batch norm's.

    A captured function may not change them itself. They are copied in place, so that every
    recording that reads these buffers sees the new values.
    """
    with torch.no_grad():
        for buffer, value in zip(buffers, new_values, strict=True):
            buffer.copy_(value)


class RowWise:
    """Captures a function whose rows are independent, for batches of any size.

    Batches are padded to one of a few sizes, so that few recordings serve them all. The results
    are numpy arrays. Floats come back as float32, in which experience is stored.
    """

    def __init__(
        self, function: Callable[..., Any], device: torch.device, backend: Backend | None = None
    ) -> None:
        self.captured = Captured(torch.no_grad()(function), device, backend)
        self._shared: Sequence[Tensor] = ()  # the tensors whose memory is that of the arrays
        self._arrays: list[tuple[Array, Any]] = []  # each with the dtype in which it is returned

    def __call__(self, count: int, *arguments: Any) -> list[Array]:
        # Round the batch size up to three significant bits: ..., 7, 8, 10, 12, 14, 16, 20, ...
        multiple = 1 << max(0, count.bit_length() - 3)
        if count % multiple:
            rows = np.arange(math.ceil(count / multiple) * multiple) % count
            arguments = map_leaves(lambda array: array[rows], arguments)
        if (tensors := self.captured(*arguments)) is not self._shared:  # a replay reuses its own
            arrays = [each.numpy(force=True) for each in tensors]
            self._arrays = [(x, np.float32 if x.dtype.kind == "f" else x.dtype) for x in arrays]
            self._shared = tensors if all(each.is_cpu for each in tensors) else ()
        return [array[:count].astype(dtype, "C") for array, dtype in self._arrays]


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Let torch use this many threads inside the block."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
