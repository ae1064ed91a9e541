"""Importing torch, which takes seconds and so waits until a command needs it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_torch() -> Iterator[None]:
    """What imports make lasts as long as the process, so the collector need never search it.

    That saves time now, at each full collection, and at exit. It is for commands only: a
    caller's own garbage would be kept too.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
