"""Plain torch, as the reference that captured functions are compared with."""

from rltrain.capture.backends import PlainBackend


def use_plain_torch(monkeypatch):
    """No function that is captured from now on is recorded, even inside a run."""
    monkeypatch.setattr("rltrain.capture.captured.default_backend", lambda _: PlainBackend())
