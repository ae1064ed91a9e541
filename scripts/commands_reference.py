"""Write docs/commands.md from the commands' help: python scripts/commands_reference.py"""

import inspect
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import click

from rltrain.cli.main import main

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"

INTRODUCTION = """\
# Commands

Every command and option, written by `scripts/commands_reference.py`. Each command prints its own
part with `--help`.

The exit status is 0 if a command finished or was stopped on request, 1 if it failed, 2 for a
bad config, flag or file, and 3 if a check of `eval` failed. Results go to standard output and the
log to standard error, as UTF-8 when they are redirected. A log that cannot be written does not stop
a command.
"""


def options_of(command: click.Command) -> list[tuple[str, str]]:
    """Each option as it is typed, and its help."""
    context = click.Context(command)
    options = [each for each in command.params if isinstance(each, click.Option)]
    records = (each.get_help_record(context) for each in options)
    return [record for record in records if record]


def table(options: Iterable[tuple[str, str]]) -> str:
    cells = ([text.replace("|", "\\|") for text in option] for option in options)
    rows = (f"| `{typed}` | {' '.join(meaning.split())} |\n" for typed, meaning in cells)
    return "".join(["| Option | Meaning |\n|---|---|\n", *rows])


def render() -> str:
    commands = {name: command for name, command in main.commands.items() if not command.hidden}
    uses = Counter(option for command in commands.values() for option in options_of(command))
    shared = [option for option, count in uses.items() if count > 2]
    parts = [INTRODUCTION, "## Options of several commands\n", table(shared)]
    for name, command in commands.items():
        arguments = command.collect_usage_pieces(click.Context(command))[1:]
        parts.append(f"## {' '.join(['rltrain', name, *arguments])}\n")
        parts.append(inspect.cleandoc(command.help or "") + "\n")
        options = options_of(command)
        if own := [each for each in options if each not in shared]:
            parts.append(table(own))
        if others := [f"`{each[0].split()[0].rstrip(',')}`" for each in options if each in shared]:
            parts.append(f"It also takes {', '.join(others)}.\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8", newline="\n")
