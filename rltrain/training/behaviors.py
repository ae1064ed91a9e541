"""Matching the behaviours of an environment to the entries of a config."""

import difflib
import logging
from collections.abc import Collection

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.environment_kinds import kind_of
from rltrain.config.settings import RunSettings
from rltrain.config.yaml_text import format_yaml
from rltrain.errors import UsageError

logger = logging.getLogger(__name__)


def find_entry(
    behavior: str, present: Collection[str], settings: RunSettings
) -> tuple[str, BehaviorSettings | None]:
    """The name under which one of the `present` behaviours is trained, and any settings for it."""
    entries = settings.behaviors
    if len(entries) == len(present) == 1 and not kind_of(settings.env_settings.env).is_program:
        return next(iter(entries.items()))
    return behavior, entries.get(behavior, settings.default_settings)


def entry_for(
    behavior: str, present: Collection[str], settings: RunSettings
) -> tuple[str, BehaviorSettings]:
    """Like `find_entry`, but raise if there is no entry, and warn of a likely misspelling."""
    entries, (name, entry) = settings.behaviors, find_entry(behavior, present, settings)
    if entry:
        if name not in entries and (unused := [each for each in entries if each not in present]):
            logger.warning(
                "%r has no entry in the config, and gets default_settings. Unused so far: %s.",
                *(behavior, ", ".join(map(repr, unused))),
            )
        return name, entry
    nearest = difflib.get_close_matches(behavior, entries, 1)
    line = format_yaml({behavior: "default"}).strip()
    raise UsageError(
        f"The config has no settings for the behavior {behavior!r}.\n"
        f"  In the environment: {', '.join(map(repr, present))}\n"
        f"  In the config: {', '.join(map(repr, entries)) or 'none'}\n"
        + (f"Rename {nearest[0]!r} to match" if nearest else "Add an entry under `behaviors`")
        + ", or add `default_settings`.\n"
        f"In a flat legacy file, add the line `{line}`, or name another section after the colon."
    )
