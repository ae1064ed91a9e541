"""The files here are put together by hand, as Unity's recorder lays them out."""

import attrs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltrain.environments.unity import demo_reader
from rltrain.environments.unity.messages import (
    AgentInfoActionPair,
    BrainParameters,
    DemonstrationMeta,
)
from rltrain.errors import UsageError
from rltrain.specs import ObservationSpec
from rltrain.training.trainers.demonstrations import load_demonstrations, require_actions
from rltrain.workflows.inspect import describe
from tests.support import spec_of

SENSOR = ObservationSpec("x", (1,))
SPEC = spec_of(SENSOR, continuous=1, branches=(9,))
BRAIN = {"action_spec": {"continuous_size": 1, "branch_count": 1, "branch_sizes": [9]}}


def floats(*values, shape=None):
    data = np.array(values, "<f4").tobytes()
    return {"shape": shape or [len(values)], "float_data": {"data": data}}


def pair(seen, action=None, **info):
    if isinstance(action, int):
        action = {"continuous_actions": [action / 8], "discrete_actions": [action]}
    observations = seen if isinstance(seen, list) else [floats(seen)]
    return AgentInfoActionPair(
        agent_info={"observations": observations, **info}, action_info=action
    )


# Each observation is answered with its own number, which shows in the next record.
PAIRS = [
    *(pair(1, 0), pair(2, 1, reward=0.5), pair(3, 2, reward=1, done=True)),
    *(pair(4, 0), pair(5, 4, done=True, max_step_reached=True)),
    *(pair(6, 0), pair(7, 6, reward=2)),
]


def demo_bytes(pairs=PAIRS, brain=BRAIN, closed=True, version=1):
    def delimited(message):
        assert message.ByteSize() < 128
        return bytes([message.ByteSize()]) + message.SerializeToString()

    header = DemonstrationMeta(api_version=version, demonstration_name="Test")
    header.number_steps = len(pairs) * closed
    pieces = [BrainParameters(brain_name="Walker?team=0", **brain), *pairs]
    trailer = header.SerializeToString() * closed
    return delimited(header).ljust(33, b"\0") + b"".join(map(delimited, pieces)) + trailer


@pytest.fixture
def load(tmp_path):
    def load(data, spec=SPEC):
        (tmp_path / "a.demo").write_bytes(data)
        return load_demonstrations(tmp_path / "a.demo", "A", spec)

    return load


def seen(demonstrations):
    return demonstrations.moves.observations[0][:, 0].tolist()


def test_each_action_joins_the_observation_that_it_answered(load, tmp_path, caplog):
    loaded = load(demo_bytes())
    moves = loaded.moves
    assert seen(loaded) == moves.discrete[:, 0].tolist() == [1, 2, 4, 6]
    assert (8 * moves.continuous[:, 0]).tolist() == [1, 2, 4, 6]
    assert moves.terminal.tolist() == [False, True, False, False]
    assert loaded.firsts.tolist() == [0, 2, 3]
    assert "WARNING" not in caplog.text
    told = {"behavior_name": "Walker?team=0", "pairs": 7, "done_records": 2, "reward_sum": 3.5}
    assert told.items() <= describe(tmp_path / "a.demo").items()


@pytest.mark.parametrize("continuous", [False, True])
def test_an_old_file_has_its_actions_in_place_and_an_empty_vector(load, continuous):
    brain = {"deprecated_action_sizes": [1 if continuous else 2]}
    brain["deprecated_is_continuous"] = continuous
    actions = [{"deprecated_actions": [1]}, {"deprecated_actions": [0]}, None]
    pairs = [pair([floats(n), floats()], action) for n, action in enumerate(actions)]
    spec = spec_of(SENSOR, continuous=int(continuous), branches=() if continuous else (2,))
    loaded = load(demo_bytes(pairs, brain), spec)
    assert seen(loaded) == [0, 1]
    assert (loaded.moves.continuous if continuous else loaded.moves.discrete).tolist() == [[1], [0]]


def test_actuators_add_actions_that_the_header_lacks(load):
    data = demo_bytes(brain={"action_spec": {"continuous_size": 1}})
    assert load(data).moves.discrete[:, 0].tolist() == [1, 2, 4, 6]
    with pytest.raises(UsageError, match="actuators, 1 continuous action and 1 branch"):
        load(data, spec_of(SENSOR, continuous=1, branches=()))


@pytest.mark.parametrize(
    ("order", "expected"), [("hwc", [[[0, 102]], [[51, 255]]]), ("chw", [[[0, 51]], [[102, 255]]])]
)
def test_an_image_of_floats_serves_a_compressed_sensor(load, order, expected):
    image = [floats(0, 0.2, 0.4, 1, shape=[1, 2, 2])]
    spec = spec_of(ObservationSpec("eye", (2, 1, 2), "uint8"), continuous=1, branches=(9,))
    spec = attrs.evolve(spec, metadata={"float_image_order": order})
    loaded = load(demo_bytes([pair(image, 0), pair(image, 1)]), spec)
    assert loaded.moves.observations[0].tolist() == [expected]


def test_a_folder_is_read_in_order_and_nothing_spans_two_files(tmp_path):
    (tmp_path / "b.demo").write_bytes(demo_bytes(PAIRS[5:]))
    (tmp_path / "a.DEMO").write_bytes(demo_bytes(PAIRS[:2]))
    (tmp_path / "a.demo.meta").write_text("Unity puts one beside each asset.")
    loaded = load_demonstrations(tmp_path, "A", SPEC)
    assert (seen(loaded), loaded.firsts.tolist()) == ([1, 6], [0, 1])

    (tmp_path / "c.demo").write_bytes(demo_bytes([pair([floats(1, 2)], 1)] * 2))
    with pytest.raises(UsageError, match=r"(?s)c\.demo does not fit.*observations \[2\].* \[1\]"):
        load_demonstrations(tmp_path, "A", SPEC)


@pytest.mark.parametrize("name", ["", "absent.demo"])
def test_a_path_without_recordings_is_refused(tmp_path, name):
    with pytest.raises(UsageError, match=r"no \.demo file at .*demo_path"):
        load_demonstrations(tmp_path / name, "A", SPEC)


@pytest.mark.parametrize(
    ("data", "warning", "steps"),
    [
        (demo_bytes()[:-15], "cut off before its 7 records. Reading the 6", [1, 2, 4]),
        (demo_bytes(closed=False), "never closed. Reading the 7", [1, 2, 4, 6]),
    ],
    ids=["cut off", "never closed"],
)
def test_a_doubtful_file_gives_what_it_has_with_a_warning(load, caplog, data, warning, steps):
    assert seen(load(data)) == steps
    assert warning in caplog.text


def test_a_file_without_actions_serves_only_those_who_use_none(tmp_path):
    (tmp_path / "good.demo").write_bytes(demo_bytes())
    require_actions(load_demonstrations(tmp_path, "A", SPEC), tmp_path)
    (tmp_path / "idle.demo").write_bytes(demo_bytes([pair(9, 0), pair(2, 0)]))
    both = load_demonstrations(tmp_path, "A", SPEC)
    assert seen(both)[-1] == 9
    with pytest.raises(UsageError, match=r"idle\.demo holds no action but zero"):
        require_actions(both, tmp_path)


REFUSED = {
    "empty": (b"", "not a .demo"),
    "zeros": (bytes(1000), "not a .demo"),
    "text": (b"version https://git-lfs.github.com/spec/v1\n" * 3, "not a .demo"),
    "newer": (demo_bytes(version=2), "format version 2"),
    "no records": (demo_bytes([]), "no whole record"),
    "one record": (demo_bytes(PAIRS[:1]), "no step"),
    "a missing action": (demo_bytes([pair(1, 0), pair(2), pair(3, 1)]), "damaged"),
    "a changing sensor": (demo_bytes([pair(1, 0), pair([floats(1, 2)], 1)]), "has the shape"),
    "NaN": (demo_bytes([pair(np.nan, 0), pair(1, 1)]), "NaN"),
    "a wild choice": (demo_bytes([pair(1, 0), pair(1, 9)]), "outside the branches"),
    "other branches": (
        demo_bytes(brain={"action_spec": BRAIN["action_spec"] | {"branch_sizes": [8]}}),
        r"(?s)branches of \[8\].*branches of \[9\]",
    ),
    "a vast image": (
        demo_bytes([pair([{"shape": [50_000, 50_000, 3], "compression_type": 1}], 1)]),
        "too large",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_cannot_serve_is_refused_by_name(load, name):
    data, reason = REFUSED[name]
    with pytest.raises(UsageError, match=reason) as refusal:
        load(data)
    assert "a.demo" in str(refusal.value)


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize(("limit", "value"), [("MOST_RECORDS", 6), ("MOST_BYTES", 100)])
def test_a_file_past_a_limit_is_refused(load, monkeypatch, limit, value, closed):
    monkeypatch.setattr(demo_reader, limit, value)
    with pytest.raises(UsageError, match="too large"):
        load(demo_bytes(closed=closed))


@given(st.dictionaries(st.integers(0, len(demo_bytes()) - 1), st.integers(0, 255), min_size=1))
def test_no_damage_gives_a_traceback(tmp_path_factory, damage):
    path = tmp_path_factory.getbasetemp() / "damaged.demo"
    path.write_bytes(bytes(damage.get(place, byte) for place, byte in enumerate(demo_bytes())))
    try:
        assert len(load_demonstrations(path, "A", SPEC)) <= 6
    except UsageError as refusal:
        assert "damaged.demo" in str(refusal)
