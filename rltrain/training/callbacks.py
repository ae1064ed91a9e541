"""Telling the user's callbacks how a run goes."""

import logging
import threading
from collections.abc import Sequence
from typing import Any

from rltrain.config.findings import suggest
from rltrain.config.importing import FAILURES, create, failure
from rltrain.config.references import Reference
from rltrain.errors import RltrainError, UsageError

logger = logging.getLogger(__name__)

EVENTS = ("on_start", "on_summary", "on_evaluation", "on_checkpoint", "on_end")


class Callbacks:
    """A callback has some of the methods in `EVENTS`. If one returns True, the run stops."""

    def __init__(
        self, named: Sequence[Reference], given: Sequence[object], stop: threading.Event
    ) -> None:
        self._callbacks = [(each.label, create(each)) for each in named]
        self._callbacks += [(f"The callback {type(each).__name__}", each) for each in given]
        self._stop = stop
        for label, callback in self._callbacks:
            if isinstance(callback, type):
                raise UsageError(f"A callback must be an object. Pass {callback.__name__}().")
            if not any(hasattr(callback, each) for each in EVENTS):
                raise UsageError(f"{label} must be an object with one of {', '.join(EVENTS)}.")
            for name in (x for x in dir(callback) if x.startswith("on_") and x not in EVENTS):
                logger.warning(
                    "%s has %s, which is never called; %s", label, name, suggest(name, EVENTS)
                )

    def tell(self, event: str, *arguments: Any) -> None:
        for label, callback in [each for each in self._callbacks if hasattr(each[1], event)]:
            try:
                wants_to_stop = getattr(callback, event)(*arguments)
            except FAILURES as error:
                self._callbacks.remove((label, callback))  # so that the run can still be saved
                if isinstance(error, RltrainError):
                    raise
                raise failure(label, f"in `{event}`", error) from error
            if wants_to_stop and not self._stop.is_set():
                logger.info("%s has asked the run to stop.", label)
                self._stop.set()
