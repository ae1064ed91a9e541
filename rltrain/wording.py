"""Phrases that several messages share."""


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 agent" or "2,048 agents"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
