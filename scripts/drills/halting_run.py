"""`rltrain run`, which halts at a chosen moment and waits to be killed.

The moment is a number of calls of C functions after a given step. With `saving`, only the file
operations of a save count.
"""

import logging
import re
import sys
import traceback
from types import FrameType
from typing import Any

from rltrain.cli.main import main

FILE_CALLS = ("open", "write", "fsync", "replace", "unlink")


class Halter(logging.Handler):
    """A log handler that waits for a step, then counts calls, and halts the run at the last."""

    def __init__(self, step: int, calls: int, saving: bool) -> None:
        super().__init__()
        self.step, self.calls, self.saving = step, calls, saving

    def emit(self, record: logging.LogRecord) -> None:
        found = re.search(r"(?:Step:|from step) (\d+)", record.getMessage())
        if found and int(found[1]) >= self.step:
            self.reached = int(found[1])
            sys.setprofile(self.count)

    def count(self, frame: FrameType, event: str, function: Any) -> None:
        if event != "c_call":
            return
        if self.saving and not (function.__name__ in FILE_CALLS and is_saving(frame)):
            return
        self.calls -= 1
        if self.calls < 0:
            print(self.reached, "saving" if is_saving(frame) else "training", flush=True)
            sys.stdin.read()
            sys.exit("Nobody killed this run.")


def is_saving(frame: FrameType) -> bool:
    return any(
        each.f_code.co_qualname == "Checkpointer.save" for each, _ in traceback.walk_stack(frame)
    )


if __name__ == "__main__":
    step, calls, saving = map(int, sys.argv[1:4])
    logging.getLogger("rltrain").addHandler(Halter(step, calls, bool(saving)))
    main(["run", *sys.argv[4:]])
