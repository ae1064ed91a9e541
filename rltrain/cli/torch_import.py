"""Importing torch, which takes seconds and so waits until a command needs it."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing_torch() -> Iterator[None]:
    """Import torch within this block, and the garbage collector will skip the objects it makes.

    Those objects last as long as the process, so skipping them saves time now, at each full
    collection, and at exit. It is for commands only: a caller's own garbage would be kept too.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
