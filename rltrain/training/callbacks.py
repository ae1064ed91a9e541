"""Telling the user's callbacks how a run goes."""

import logging
import threading
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np

from rltrain.config.named_code import FAILURES, create, failure
from rltrain.config.references import Reference
from rltrain.errors import RltrainError, UsageError

logger = logging.getLogger(__name__)

EVENTS = ("on_start", "on_summary", "on_evaluation", "on_checkpoint", "on_end")
MISSPELLING = 0.82  # the likeness to an event from which another name is taken to be meant for it


class Callbacks:
    """A callback has some of the methods in `EVENTS`. If one returns True, the run stops."""

    def __init__(
        self, named: Sequence[Reference], given: Sequence[object], stop: threading.Event
    ) -> None:
        self._callbacks = [(each.label, create(each)) for each in named]
        self._callbacks += [(f"The callback {type(each).__name__}", each) for each in given]
        self._stop = stop
        for label, callback in self._callbacks:
            _check(label, callback)

    def tell(self, event: str, *arguments: Any) -> None:
        for label, callback in [each for each in self._callbacks if hasattr(each[1], event)]:
            try:
                result = getattr(callback, event)(*arguments)
            except FAILURES as error:
                self._callbacks.remove((label, callback))  # so that the run can still be saved
                if isinstance(error, RltrainError):
                    raise
                raise failure(label, f"in `{event}`", error) from error
            # Any other result, such as the path that a copy returns, asks for nothing.
            wants_to_stop = isinstance(result, bool | np.bool_) and result
            if wants_to_stop and not self._stop.is_set():
                logger.info("%s has asked the run to stop.", label)
                self._stop.set()


def _check(label: str, callback: object) -> None:
    if isinstance(callback, type):
        raise UsageError(f"A callback must be an object. Pass {callback.__name__}().")
    missing, listed = [each for each in EVENTS if not hasattr(callback, each)], ", ".join(EVENTS)
    for name in dir(callback):
        if not name.startswith("on_") or name in EVENTS:
            continue
        if meant := get_close_matches(name, missing, n=1, cutoff=MISSPELLING):
            raise UsageError(f"{label} has {name}, which is never called. Did you mean {meant[0]}?")
        logger.warning("%s has %s, which rltrain never calls. It calls %s.", label, name, listed)
    if len(missing) == len(EVENTS):
        raise UsageError(f"{label} must be an object with one of {listed}.")
