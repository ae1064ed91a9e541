"""The examples of a page of the manual, from its own text."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def example(page, language, holding):
    """The one block of that language with these words in it."""
    text = (DOCS / page).read_text("utf-8")
    blocks = re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    [block] = [block for block in blocks if holding in block]
    return block
