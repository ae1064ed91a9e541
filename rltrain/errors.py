"""Failures that are reported to the user in a few lines, without a traceback."""

SHORTEST_HIDDEN = 6  # a shorter value would be found in ordinary words and numbers

_placeholders: dict[str, str] = {}  # by the value that each stands for


def hide_in_messages(value: str, placeholder: str) -> None:
    """Have `redacted` replace this value, which a user's code may repeat in an error."""
    if len(value) >= SHORTEST_HIDDEN:
        _placeholders[value] = placeholder


def redacted(text: str) -> str:
    """The text with a placeholder for each credential and variable that a config has passed on."""
    for value in sorted(_placeholders, key=len, reverse=True):
        text = text.replace(value, _placeholders[value])
    return text


class RltrainError(Exception):
    """A failure whose message names the cause and the likely fix."""

    exit_status = 1

    def __str__(self) -> str:
        return redacted(super().__str__())

    def __reduce__(self) -> str | tuple[object, ...]:
        """Redact before leaving a worker, since only that process may know the values."""
        arguments = tuple(redacted(x) if isinstance(x, str) else x for x in self.args)
        return type(self), arguments, vars(self)


class UsageError(RltrainError):
    """A config, flag or file that cannot be used as it is."""

    exit_status = 2


class RunError(RltrainError):
    """A run that started and cannot go on."""
