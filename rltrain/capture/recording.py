"""Watching the torch operations that a function performs, its backward pass included."""

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rltrain.capture.convolution import CONVOLUTION_RULES
from rltrain.capture.dispatch import OperationWatcher, tensors_in
from rltrain.capture.lstm import LSTM_RULES
from rltrain.capture.translation import RULES, NotRecordable, Translation

ALL_RULES = ChainMap(RULES, CONVOLUTION_RULES, LSTM_RULES)
# These take only a shape or a type from their operands, or wrap a literal.
CONSTANT_MAKERS = {
    *("empty_like", "full_like", "ones_like", "zeros_like"),
    *("lift_fresh", "new_ones", "new_zeros"),
}


class Recording(OperationWatcher):
    """While entered, runs torch operations as usual, and adds each to a translation."""

    def __init__(self, translation: Translation) -> None:
        super().__init__()
        self.translation = translation
        self._unshared: set[int] = set()  # the ids of results that no operation has read yet

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        # Autograd's formulas overwrite their own scratch tensors, which no one else can notice.
        overwrites = name.endswith("_") and id(args[0]) not in self._unshared
        if overwrites or torch.Tag.nondeterministic_seeded in func.tags:
            raise NotRecordable(f"{name} is not a pure operation")
        translation = self.translation
        if name.endswith("_") and not all(map(translation.is_constant, tensors_in(args))):
            translation.value(args[0])  # a constant must be read before it is overwritten
        name = name.removesuffix("_")
        returned = func(*args, **kwargs)
        results = tensors_in(returned)
        operands = [] if name in CONSTANT_MAKERS else tensors_in(args)
        self._unshared.difference_update(map(id, tensors_in(args)))
        self._unshared.update(() if func.is_view else map(id, results))
        if isinstance(returned, int | float):
            raise NotRecordable("a tensor is read as a number")
        if all(map(translation.is_constant, operands)) or not any(map(Tensor.numel, results)):
            translation.add_constants(results)
        elif rule := ALL_RULES.get(name):
            try:
                translation.add(results, rule, args, kwargs)
            except TypeError as error:  # a rule takes only the arguments that it can translate
                raise NotRecordable(f"{name} has no translation with these arguments") from error
        else:
            raise NotRecordable(f"{name} has no translation")
        return returned
