"""Listing the operations of one call, to tell whether another call would record the same.

The list holds every Python value that reaches torch, and none of the tensors' data. So two calls
of a pure function give equal lists, and the comparison needs no tolerance.
"""

import weakref
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from rltrain.capture.dispatch import OperationWatcher, tensors_in

Operation = tuple[Any, ...]  # a name, then a description of each argument

# In training these change their running statistics in place, though their names do not say so.
BATCH_NORMS = {"native_batch_norm", "cudnn_batch_norm"}


class Impure(Exception):
    """A function does not depend on its arguments and weights alone, or changes something."""


class Trace(OperationWatcher):
    """While entered, runs torch operations as usual, and lists them."""

    def __init__(self, arguments: Sequence[Tensor]) -> None:
        super().__init__()
        self.operations: list[Operation] = [("the arguments", *(x.dtype for x in arguments))]
        self.impurity: str | None = None
        # A number for each live tensor, by its id. Holding the tensors would take too much memory.
        self._numbers: dict[int, Any] = {}
        self._references: list[weakref.ref[Tensor]] = []
        for tensor in arguments:
            self._name(tensor, len(self._references))
        self._outside: list[Tensor] = []  # those that existed before the call, such as weights

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = func.overloadpacket.__name__
        returned = func(*args, **kwargs or {})
        if name == "lift_fresh":  # a tensor made from Python's or numpy's numbers
            data = returned.detach().cpu().flatten().clone().view(torch.uint8).numpy().tobytes()
            self.operations.append(("a new tensor", returned.shape, data))
        elif name == "detach":  # autograd adds these only while gradients are enabled
            self._name(returned, self._describe(args[0]))
            return returned
        else:
            self.note(name, *args, *(kwargs or {}).values())
        if torch.Tag.nondeterministic_seeded in func.tags:
            self.impurity = f"it draws random numbers ({name})"
        elif torch.Tag.data_dependent_output in func.tags:
            self.impurity = "it reads a tensor as a Python number"
        elif name in BATCH_NORMS and args[3] is not None and args[5]:  # running_mean, training
            self.impurity = f"it changes running statistics ({name})"
        elif name.endswith("_") or (kwargs and "out" in kwargs):
            outside = {_memory(tensor) for tensor in self._outside}
            written = tensors_in(args[0] if name.endswith("_") else returned)
            if any(tensor.numel() and _memory(tensor) in outside for tensor in written):
                self.impurity = f"it changes a tensor that outlives the call ({name})"
        for tensor in tensors_in(returned):
            self._name(tensor, len(self._references))
        return returned

    def note(self, name: str, *arguments: Any) -> None:
        self.operations.append((name, *map(self._describe, arguments)))

    def _name(self, tensor: Tensor, number: Any) -> None:
        numbers, key = self._numbers, id(tensor)
        numbers[key] = number
        self._references.append(weakref.ref(tensor, lambda _: numbers.pop(key, None)))

    def _describe(self, item: Any) -> Any:
        if isinstance(item, Tensor):
            if (number := self._numbers.get(id(item))) is not None:
                return number
            self._outside.append(item)
            return item.data_ptr() if item.numel() else 0, item.shape, item.stride()
        if isinstance(item, list | tuple):
            return [self._describe(each) for each in item]
        return repr(item) if isinstance(item, int | float) else item  # as text, NaN equals itself


def require_same(before: Sequence[Operation], now: Sequence[Operation]) -> None:
    """Raise `Impure`, naming the first difference, unless two calls did the same operations."""
    if before == now:
        return
    old, new = next((x, y) for x, y in zip_longest(before, now, fillvalue=("",)) if x != y)
    if old[0] != new[0] or len(old) != len(new):
        raise Impure("it runs other operations than at an earlier call")
    was, has_become = next((x, y) for x, y in zip(old, new, strict=True) if x != y)
    if isinstance(was, str) and isinstance(has_become, str):
        raise Impure(f"a Python value that it gives to {new[0]} went from {was} to {has_become}")
    raise Impure(f"{new[0]} got other values or tensors than at an earlier call")


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
