import textwrap

import pytest

from rltrain.config.loading import load_settings
from rltrain.errors import UsageError


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a file in a fresh working directory. Line 1 is the first line with text."""
    monkeypatch.chdir(tmp_path)

    def write(text, name="c.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return name

    return write


@pytest.fixture
def load(write):
    return lambda text, **layers: load_settings(write(text), **layers)


@pytest.fixture
def refusal(load):
    def refusal(text, **layers):
        with pytest.raises(UsageError) as caught:
            load(text, **layers)
        return str(caught.value)

    return refusal
