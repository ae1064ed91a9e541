"""Skipping what fails under Wine through Wine's own fault. Real Windows runs those tests."""

import ctypes
import sys

import pytest

IS_WINE = sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version")


def not_under_wine(reason):
    return pytest.mark.skipif(IS_WINE, reason=f"under Wine, {reason}")
