import sys
from types import ModuleType

import pytest


@pytest.fixture
def module(monkeypatch):
    """Makes a module of these functions, and gives the value of `env` that names it."""

    def install(**functions):
        made = ModuleType("my_game")
        vars(made).update(functions)
        monkeypatch.setitem(sys.modules, "my_game", made)
        return "pettingzoo:my_game"

    return install
