"""Which saved weights suit which game, by the order of the floats in its images."""

import attrs
import numpy as np
import pytest

from rltrain.environments.unity import image_order
from rltrain.environments.unity.demo_reader import HEADER_SIZE, read_demo
from rltrain.environments.unity.demo_writer import encode_record, write_demo
from rltrain.environments.unity.messages import AgentInfoActionPair, DemonstrationMeta
from rltrain.specs import ActionSpec, BehaviorSpec, Decisions, ObservationSpec
from rltrain.training.trainers.demonstrations import load_demonstrations

BOARD = BehaviorSpec((ObservationSpec("Board", (2, 1, 3)),), ActionSpec(1))


def game(version, setting=None):
    return attrs.evolve(BOARD, metadata=image_order.player_metadata(version, setting))


def early(version):
    """The spec as the first releases stored it. The very first knew no package."""
    return attrs.evolve(BOARD, metadata={"unity_package": version} if version else {})


@pytest.mark.parametrize(
    ("saved", "stored_setting", "present", "cause"),
    [
        (game("4.0.0"), None, game("4.0.1"), None),
        (game("4.2.0"), None, game("3.0.0"), None),
        (early("4.0.0"), "hwc", game("4.1.0"), None),
        (early("4.1.0"), "chw", game("4.1.0"), None),
        (early("4.1.0"), None, game("4.1.0", "chw"), None),
        (game("4.0.0", "chw"), "chw", game("4.0.1"), None),
        (game("3.0.0", "chw"), "chw", game("3.0.0"), "was chw and is now hwc"),
        (early("3.0.0"), "hwc", game("3.0.0", "chw"), "was hwc and is now chw"),
        (game("4.0.0", "hwc"), "hwc", game("4.0.1", "hwc"), "Remove env_settings"),
        (early("4.1.0"), "hwc", game("4.1.0"), "scrambled"),
        (early("4.1.0"), None, game("3.0.0"), "scrambled"),
        (early("4.1.0"), "hwc", game("4.1.0", "hwc"), None),
        (early(None), "hwc", game("3.0.0"), None),
        (early(None), "hwc", game("4.1.0"), "do not record"),
        (early(None), "hwc", game("4.1.0", "chw"), None),
    ],
)
def test_weights_go_on_only_with_the_images_that_they_know(saved, stored_setting, present, cause):
    found = image_order.order_conflict(saved, stored_setting, present)
    assert cause in found if cause else found is None


def test_only_an_order_that_the_user_chose_goes_with_a_model():
    assert image_order.chosen_order(early("4.0.0"), "hwc") is None
    assert image_order.chosen_order(game("4.0.1"), None) is None
    assert image_order.chosen_order(early("3.0.0"), "chw") == "chw"
    assert image_order.chosen_order(game("4.0.1", "hwc"), None) == "hwc"


def test_an_image_of_one_channel_was_never_scrambled():
    grey = attrs.evolve(early("4.1.0"), observations=(ObservationSpec("Depth", (1, 2, 3)),))
    assert image_order.scrambled_training(early("4.1.0"), "hwc")
    assert not image_order.scrambled_training(grey, "hwc")


def test_weights_of_ml_agents_need_a_choice_only_where_it_scrambled_images():
    games = game("2.0.1"), game("3.0.0"), game("3.0.0", "chw"), game("4.0.1")
    refused = [bool(image_order.mlagents_order_conflict(each)) for each in games]
    assert refused == [False, True, False, False]


@pytest.mark.parametrize(
    ("version", "written", "other"),
    [("4.0.0", [0, 3, 1, 4, 2, 5], "chw"), ("4.0.1", [0, 1, 2, 3, 4, 5], "hwc")],
)
def test_demonstrations_are_in_the_order_of_their_game(tmp_path, version, written, other):
    spec, path, board = game(version), tmp_path / "a.demo", np.arange(6).reshape(1, 2, 1, 3)
    record = encode_record(spec, Decisions.of(spec, [0], [board], [0]), 0, None)
    [sent] = AgentInfoActionPair.FromString(record).agent_info.observations
    assert np.frombuffer(sent.float_data.data, "<f4").tolist() == written

    with path.open("wb") as file:
        write_demo(file, "A", spec, [[record] * 2], 0)
    assert (read_demo(path, other).observations[0] == board).all()

    unitys = DemonstrationMeta(demonstration_name="Expert", number_steps=2).SerializeToString()
    header = (bytes([len(unitys)]) + unitys).ljust(HEADER_SIZE, b"\0")
    path.write_bytes(header + path.read_bytes()[HEADER_SIZE:])
    assert (load_demonstrations(path, "A", spec).moves.observations[0] == board).all()
