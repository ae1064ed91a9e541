"""The examples and the manual stay true to the product."""

import re
from pathlib import Path

import pytest

from rltrain.config.loading import load_settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("config", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_each_example_is_accepted(config):
    settings = load_settings(config)
    assert settings.behaviors or settings.default_settings


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_and_named_files_exist(page):
    text = page.read_text("utf-8")
    links = [page.parent / each for each in re.findall(r"\]\((?!http)([^)#]+)", text)]
    named = [ROOT / each for each in re.findall(r"\b(?:configs|scripts|tests)/[\w/]+\.\w+", text)]
    assert [path for path in links + named if not path.exists()] == []
