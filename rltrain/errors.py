"""Failures that are reported to the user in a few lines, without a traceback."""


class RltrainError(Exception):
    """A failure whose message names the cause and the likely fix."""

    exit_status = 1


class UsageError(RltrainError):
    """A config, flag or file that cannot be used as it is."""

    exit_status = 2


class RunError(RltrainError):
    """A run that started and cannot go on."""
