"""A progress bar that cannot be drawn must not end a run, also when Python started it."""

import errno
import io
import sys

import pytest

from rltrain.outputs.console import Console


class Terminal(io.StringIO):
    error = None

    def isatty(self):
        return True

    def write(self, text):
        if self.error:
            raise self.error
        return super().write(text)


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.EIO, "Input/output error"),
        BrokenPipeError(),
        UnicodeEncodeError("cp1252", "学", 0, 1, "no such character"),
    ],
    ids=["hung up", "broken pipe", "encoding"],
)
@pytest.mark.parametrize("fails_at", ["start", "show", "stop"])
def test_a_failing_bar_is_given_up(error, fails_at, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())

    def reach(moment):
        if moment == fails_at:
            terminal.error = error

    reach("start")
    with Console() as console:
        console.show("A", 1, 10, None)
        reach("show")
        console.show("A", 2, 10, 1.0)
        reach("stop")
    assert sys.stderr is terminal
    assert fails_at == "start" or "steps" in terminal.getvalue()


@pytest.mark.parametrize("closed", [False, True])
def test_missing_streams_mean_no_bar(closed, monkeypatch):
    stream = io.StringIO()
    stream.close()
    monkeypatch.setattr(sys, "stdout", stream if closed else None)
    monkeypatch.setattr(sys, "stderr", stream if closed else None)
    with Console() as console:
        console.show("A", 1, 10, None)
        assert not console.refresh_due()
