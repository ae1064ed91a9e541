import pytest

from rltrain.config.keywords import keywords_for


def arena(walls: bool = True, fog=False, seed: int | bool = 0, mode: str | bool = "off"):
    pass


@pytest.mark.parametrize(
    ("text", "meant"), [("false", False), ("False", False), ("0", False), ("on", True)]
)
def test_text_for_a_switch_is_read_as_a_bool(text, meant):
    arguments = keywords_for(arena, {"walls": text, "fog": text})
    assert arguments["walls"] is arguments["fog"] is meant


def test_text_is_no_switch_where_a_number_or_text_is_taken_too():
    arguments = keywords_for(arena, {"seed": "1", "mode": "off"})
    assert [(type(each), each) for each in arguments.values()] == [(int, 1), (str, "off")]
