import pytest

from rltrain.specs import ActionSpec


@pytest.mark.parametrize(
    ("actions", "text"),
    [
        (ActionSpec(1), "1 continuous action"),
        (ActionSpec(0, (3,)), "branches of [3] choices"),
        (ActionSpec(2000, (3, 2)), "2,000 continuous actions with branches of [3, 2] choices"),
        (ActionSpec(), "no actions"),
    ],
)
def test_actions_are_described_without_the_kind_that_is_absent(actions, text):
    assert str(actions) == text
