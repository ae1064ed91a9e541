"""The version numbers that a Unity player reports."""

import re

from rltrain.specs import BehaviorSpec

PACKAGE_KEY = "unity_package"  # in a spec's metadata: the version of com.unity.ml-agents


def parse_version(text: str) -> tuple[int, int]:
    """The major and minor numbers of a version such as `2.3.0-exp.3`. Zeros if it has none."""
    match = re.match(r"(\d{1,9})\.(\d{1,9})", text)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def parse_release(text: str) -> tuple[int, int, int]:
    """The major, minor and patch numbers. Zeros for those that the text lacks."""
    patch = re.match(r"\d+\.\d+\.(\d{1,9})", text)
    return *parse_version(text), int(patch[1]) if patch else 0


def reported_package(spec: BehaviorSpec) -> int | None:
    """The major version of the ML-Agents package whose player gave this spec, if one did."""
    return parse_version(spec.unity_package or "")[0] or None
