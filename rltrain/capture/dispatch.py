"""The one place that imports torch's private hook for watching tensor operations."""

from typing import Any

from torch import Tensor

try:
    from torch.utils._python_dispatch import TorchDispatchMode
except ImportError:  # then nothing can be recorded, and every function runs as plain torch

    class TorchDispatchMode:  # type: ignore[no-redef]
        def __init__(self) -> None:
            raise ImportError("this release of torch has no TorchDispatchMode")


class OperationWatcher(TorchDispatchMode):
    """While it is entered, its `__torch_dispatch__` is called in place of each operation."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch's compiler, which takes seconds


def tensors_in(item: Any) -> list[Tensor]:
    if isinstance(item, list | tuple):
        return [tensor for each in item for tensor in tensors_in(each)]
    return [item] if isinstance(item, Tensor) else []
