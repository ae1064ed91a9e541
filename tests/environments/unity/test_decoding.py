import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from rltrain.environments.unity.decoder import Decoder, read_action_spec, split_brain_name
from rltrain.environments.unity.messages import AgentInfo, BrainParameters, Observation
from rltrain.environments.unity.sensors import Sensor
from rltrain.errors import RunError
from rltrain.specs import ActionSpec, ObservationSpec
from tests.environments.unity.player import floats, png

BRAIN = BrainParameters(
    brain_name="Ball?team=0", action_spec={"branch_count": 2, "branch_sizes": [2, 3]}
)


def decode(*observations, **options):
    """Decode one observation for each agent."""
    records = [AgentInfo(observations=[each]) for each in observations]
    decoder = Decoder(BRAIN, records[0], **options)
    return decoder.spec.observations[0], decoder.observations(records)[0]


def camera(colours, channels, mapping=(), **fields):
    files = b"".join(png(Image.new("RGB", (3, 2), colour)) for colour in colours)
    return {
        "name": "Eye",
        "shape": [channels, 2, 3],
        "dimension_properties": [1, 2, 2],
        "compression_type": 1,
        "compressed_data": files,
        "channel_mapping": mapping,
        **fields,
    }


@pytest.mark.parametrize(
    ("brain_name", "parts"),
    [("A?team=12", ("A", 12)), ("A", ("A", 0)), ("A?team=-1", ("A", -1)), ("?b", ("?b", 0))],
)
def test_brain_names(brain_name, parts):
    assert split_brain_name(brain_name) == parts


def test_deprecated_action_spaces_count_only_without_a_newer_one():
    old = {"deprecated_action_sizes": [3], "deprecated_is_continuous": True}
    hybrid = {"continuous_size": 1, "branch_count": 1, "branch_sizes": [2]}
    assert read_action_spec(BrainParameters(**old)) == ActionSpec(3)
    assert read_action_spec(BrainParameters(deprecated_action_sizes=[3])) == ActionSpec(0, (3,))
    assert read_action_spec(BrainParameters(**old, action_spec=hybrid)) == ActionSpec(1, (2,))


def test_agents_and_groups_are_named_by_copy_and_no_group_stays_zero():
    records = [
        AgentInfo(id=5, reward=0.5, group_id=2, group_reward=-1, max_step_reached=True),
        AgentInfo(id=-1),
    ]
    endings = Decoder(BRAIN, records[0]).steps(records, [], [1, 3]).endings
    assert endings.agent.tolist() == [2**32 + 5, 4 * 2**32 - 1]
    assert endings.group.tolist() == [2**32 + 2, 0]
    assert (endings.reward.tolist(), endings.group_reward.tolist()) == ([0.5, 0], [-1, 0])
    assert endings.interrupted.tolist() == [True, False]


def test_masks_allow_what_unity_does_not_forbid(caplog):
    forbidden = [[1, 0, 0, 1, 1], [], [1, 0], [1, 1, 0, 1, 0], [0, 1, 1, 1, 1]]
    records = [AgentInfo(action_mask=map(bool, row)) for row in forbidden]
    decoder = Decoder(BRAIN, records[0])
    allowed = [[0, 1, 1, 0, 0], [1] * 5, [1] * 5, [1, 1, 1, 0, 1], [1, 0, 1, 1, 1]]
    for _ in range(2):
        assert_array_equal(decoder.masks(records), allowed)
    assert caplog.text.count("forbade every action") == 1


def test_vectors_goals_and_entity_lists():
    spec, values = decode(floats([1, 2], observation_type=1), floats([3, 4]))
    assert spec == ObservationSpec("", (2,), is_goal=True)
    assert (values.tolist(), values.dtype) == ([[1, 2], [3, 4]], np.float32)
    assert decode(floats([]), {"shape": [0]})[1].shape == (2, 0)
    _, values = decode(floats(range(6), [3, 2], dimension_properties=[4, 1]))
    assert values.tolist() == [[[0, 1], [2, 3], [4, 5]]]


def test_floats_may_come_one_by_one():
    unpacked = Observation.FromString(b"\x08\x02\x22\x0a" + struct.pack("<BfBf", 13, 1, 13, 2))
    assert decode(floats([3, 4]), unpacked)[1].tolist() == [[3, 4], [1, 2]]


@pytest.mark.parametrize(
    ("shape", "properties", "package_major"),
    [
        ([2, 1, 3], [1, 2, 2], 2),
        ([1, 3, 2], [2, 2, 1], 3),
        ([1, 3, 2], [], 3),
        ([2, 1, 3], [0, 0, 0], 3),
        ([1, 3, 2], [0, 0, 0], 2),
    ],
)
def test_float_images_come_out_channels_first(shape, properties, package_major):
    grid = floats(range(6), shape, dimension_properties=properties)
    _, values = decode(grid, package_major=package_major)
    assert values.tolist() == [[[[0, 2, 4]], [[1, 3, 5]]]]
    _, values = decode(grid, package_major=package_major, float_image_order="chw")
    assert values.tolist() == [[[[0, 1, 2]], [[3, 4, 5]]]]


def test_a_png_keeps_its_rows_and_columns():
    pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    old = {"shape": [2, 3, 3], "dimension_properties": [2, 2, 1]}
    for layout in ({}, old):
        spec, values = decode(camera([], 3, compressed_data=png(Image.fromarray(pixels)), **layout))
        assert (spec, values.dtype) == (ObservationSpec("Eye", (3, 2, 3), "uint8"), np.uint8)
        assert values[0, 1].tolist() == [[1, 4, 7], [10, 13, 16]]


@pytest.mark.parametrize(
    ("colours", "mapping", "channels"),
    [
        ([(10, 20, 62)], [], [31]),
        ([(1, 2, 3), (4, 0, 0)], [], [1, 2, 3, 4]),
        ([(255, 255, 255), (3, 6, 9)], [0, 0, 0, 1, 1, 1], [255, 6]),
        ([(1, 2, 9), (3, 4, 9)], [0, 1, -1, 2, 3, -1], [1, 2, 3, 4]),
        # Two stacked frames of four channels, the black one sent as a single file.
        (
            [(0, 0, 0), (1, 2, 3), (4, 9, 9)],
            [0, 1, 2, 3, -1, -1, 4, 5, 6, 7, -1, -1],
            [0, 0, 0, 0, 1, 2, 3, 4],
        ),
    ],
)
def test_colour_planes_become_channels(colours, mapping, channels):
    _, values = decode(camera(colours, len(channels), mapping))
    assert values[0, :, 1, 2].tolist() == channels


@pytest.mark.parametrize(("frames", "mapping"), [(1, []), (2, [0, 0, 0, 1, 1, 1])])
def test_a_png_grid_with_one_tag_is_read_from_red_alone(frames, mapping):
    empty, filled = (camera([(red, 0, 0)] * frames, frames, mapping) for red in (0, 210))
    assert decode(empty, filled)[1][:, :, 0, 0].tolist() == [[0] * frames, [210] * frames]


@pytest.mark.parametrize(
    "observations",
    [[camera(["grey"], 1), camera(["red"], 1)], [camera(["red"], 1, name="CameraSensor")]],
)
def test_a_grey_camera_that_sees_only_red_gives_the_mean(observations):
    assert decode(*observations)[1][-1, 0, 0, 0] == 85


@pytest.mark.parametrize(
    ("name", "shape"),
    [("Board", [1, 2, 3]), ("ConnectGridSensor", [1, 2, 3]), ("GridSensor-OneHot", [6, 1, 1])],
)
def test_square_grids_and_other_boards_are_read(name, shape):
    board = floats(range(6), shape, dimension_properties=[1, 2, 2], name=name)
    assert decode(board)[1].ravel().tolist() == [*range(6)]


@pytest.mark.parametrize(
    "grid",
    [
        camera(["red"], 3, shape=[3, 3, 2]),
        camera(["red"], 3, shape=[3, 2, 3], dimension_properties=[2, 2, 1]),
        floats(range(6), [1, 2, 3], dimension_properties=[1, 2, 2], name="Near-OneHot"),
    ],
)
def test_a_grid_that_is_not_square_is_refused(grid):
    with pytest.raises(RunError, match=r"not square.*Grid Size"):
        decode(grid)


def test_a_signature_inside_a_file_does_not_split_it():
    file = png(Image.new("RGB", (3, 2), (1, 2, 3)))
    trap = b"IEND\xaeB`\x82" + file[:8]
    chunk = struct.pack(">I", len(trap)) + b"trAp" + trap + bytes(4)
    _, values = decode(camera([], 4, compressed_data=file[:-12] + chunk + file[-12:] + file))
    assert values[0, :, 0, 0].tolist() == [1, 2, 3, 1]


WHOLE = camera(["red"], 3)["compressed_data"]


@pytest.mark.parametrize(
    ("observations", "complaint"),
    [
        ([floats([1, 2], [3])], "sent 2 numbers"),
        ([{"shape": [1], "float_data": {"data": b"odd"}}], "part of a number"),
        ([floats([1]), floats([1, 2])], r"shape \[2\] here and \[1\] elsewhere"),
        ([floats([1], [1, 1, 1, 1])], "no vector"),
        ([floats([1], [1, 1])], "no vector"),
        ([floats([1], [-1])], "no vector"),
        ([floats([1], compression_type=1)], "not as a PNG image"),
        ([camera(["red"], 3), floats(range(18), [3, 2, 3])], "some agents only"),
        ([camera(["red"], 4)], "3 colour planes"),
        ([camera(["red"], 2, [0, 0, 5])], "channel mapping"),
        ([camera(["red"], 3, shape=[3, 3, 4])], "is 4x3 but sent a 3x2"),
        ([camera([], 3)], "not whole PNG"),
        ([camera([], 3, compressed_data=WHOLE[:-5])], "not whole PNG"),
        ([camera([], 3, compressed_data=WHOLE[:41] + b"xx" + WHOLE[43:])], "damaged"),
    ],
)
def test_a_wrong_observation_names_its_behaviour_and_sensor(observations, complaint):
    with pytest.raises(RunError, match=f"'Ball': sensor 'Eye' .*{complaint}"):
        decode(*({**each, "name": "Eye"} for each in observations))


def test_agents_must_have_the_same_sensors():
    records = [AgentInfo(observations=[floats([1])] * count) for count in (1, 2)]
    with pytest.raises(RunError, match="1 sensors and with 2"):
        Decoder(BRAIN, records[0]).observations(records)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_images_decoded_on_several_threads_keep_their_order(mode, monkeypatch):
    monkeypatch.setattr("rltrain.environments.unity.sensors.BYTES_PER_THREAD", 1)
    monkeypatch.setattr("rltrain.environments.unity.sensors.usable_cores", lambda: 3)
    noise = np.random.default_rng(0).integers(256, size=(7, 200, 300, 3), dtype=np.uint8)
    images = [Image.fromarray(each).convert(mode) for each in noise]  # of several chunks each
    layout = {"shape": [200, 300, 3], "compression_type": 1}
    sent = [Observation(compressed_data=png(each), **layout) for each in images]
    found = Sensor(sent[0], "Camera", 2, "hwc").decode(sent)
    assert np.array_equal(found.transpose(0, 2, 3, 1), [each.convert("RGB") for each in images])
