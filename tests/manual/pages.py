"""The examples in a page's text, in the order in which a reader meets them."""

import re
from typing import NamedTuple

from markdown_it import MarkdownIt

# In running text, code is a command if it begins like one. A lone `--set` is tried on a config.
INLINE = re.compile(
    r"(rltrain|python|pip|pytest|make|ray|tensorboard|hf) |--set \S*[a-z]\.|.*_COMPLETE="
)


class Example(NamedTuple):
    line: int
    language: str  # `sh` for a single command, of any shell
    text: str
    shown: tuple[str, ...] = ()  # lines that the page says it prints


def examples_in(markdown):
    for token in MarkdownIt().enable("table").parse(markdown):
        if token.type in ("fence", "code_block"):
            yield from _in_block(token.map[0] + 1, token.info.strip(), token.content)
        for span in token.children or ():
            if span.type == "code_inline" and INLINE.match(span.content):
                start = "rltrain check walker.yaml " if span.content.startswith("--") else ""
                yield Example(token.map[0] + 1, "sh", start + span.content)


def _in_block(line, language, text):
    if language in ("sh", "powershell"):  # the pages' commands are the same in every shell
        for number, command in enumerate(text.splitlines(), line + 1):
            if command.strip() and not command.startswith("#"):
                yield Example(number, "sh", command)
    elif language == "console" and text.startswith("$ "):
        for exchange in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            command, *shown = exchange.splitlines()
            yield Example(line, "sh", command, tuple(each for each in shown if each != "..."))
    else:
        yield Example(line, language, text)
