import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from rltrain.config.settings import EnvSettings
from rltrain.environments.spaces.conversion import Spaces
from rltrain.errors import RunError, UsageError
from rltrain.specs import Actions

HUGE = float(np.finfo(np.float32).max)
FLOAT_BOUNDS = [(-1, 1), (0.1, 0.7), (3, 3), (-np.inf, np.inf), (5, np.inf), (-np.inf, -5)]
BOUNDS = [
    *[(*pair, dtype) for pair in FLOAT_BOUNDS for dtype in (np.float16, np.float32, np.float64)],
    (0, 255, np.uint8),
    (-128, 127, np.int8),
    (-3, 4, np.int64),
    (0, 1, np.bool_),
]
shapes = st.sampled_from([(), (1,), (3,), (2, 3), (5, 6), (5, 6, 2), (2, 5, 6), (2, 5, 6, 3)])
starts = st.integers(-3, 3)


@st.composite
def boxes(draw):
    (low, high, dtype), shape = draw(st.sampled_from(BOUNDS)), draw(shapes)
    return Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)


@st.composite
def multi_discretes(draw):
    shape = draw(st.sampled_from([(1,), (3,), (2, 2)]))
    order = np.arange(np.prod(shape)).reshape(shape)
    return MultiDiscrete(order + draw(st.integers(1, 3)), start=draw(starts) - order)


nested_spaces = st.recursive(
    boxes()
    | multi_discretes()
    | st.builds(Discrete, st.integers(1, 5), start=starts)
    | st.builds(MultiBinary, st.sampled_from([1, 4, [2, 3]])),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from("cab"), inner, min_size=1).map(Dict)
    ),
    max_leaves=5,
)


def observing(space):
    return Spaces(space, Discrete(2), "Task")


def acting(space, bounds=(-8, 8)):
    return Spaces(Discrete(2), space, "Task", EnvSettings(action_bounds=bounds))


def described(converter, part):
    return json.loads(json.dumps(converter.spec.metadata, allow_nan=False))["gymnasium"][part]


def at(value, path):
    return at(value[path[0]], path[1:]) if path else value


@settings(max_examples=150)
@given(nested_spaces, st.integers(0, 1000))
def test_every_action_is_in_its_space_and_follows_the_metadata(space, seed):
    converter, random = acting(space), np.random.default_rng(seed)
    spec = converter.spec.actions
    continuous = random.uniform(-1, 1, (4, spec.continuous_size)).astype(np.float32)
    continuous[0], continuous[1] = -1, 1
    discrete = (random.random((4, len(spec.branches))) * spec.branches).astype(np.int64)

    members = converter.actions(Actions(continuous, discrete))

    assert len(members) == 4
    for row, member in enumerate(members):
        assert space.contains(member)
        for leaf in described(converter, "actions"):
            columns = slice(*leaf["columns"])
            if leaf["source"] == "discrete":
                value = discrete[row, columns] + leaf["starts"]
            else:
                value = continuous[row, columns] * leaf["radius"] + leaf["centre"]
                value = np.clip(
                    value.round() if leaf["round"] else value, leaf["low"], leaf["high"]
                )
            expected = value.astype(leaf["dtype"]).reshape(leaf["shape"])
            assert_array_equal(at(member, leaf["path"]), expected)


@settings(max_examples=150)
@given(nested_spaces, st.integers(0, 1000))
def test_observations_can_be_recovered_with_the_metadata(space, seed):
    space.seed(seed)
    converter, batch = observing(space), [space.sample() for _ in range(3)]
    leaves = described(converter, "observations")

    sensors = converter.observations(batch)

    for spec, leaf, sensor in zip(converter.spec.observations, leaves, sensors, strict=True):
        assert (sensor.shape, sensor.dtype) == ((3, *spec.shape), spec.dtype)
        for original, value in zip(batch, sensor, strict=True):
            if leaf["encoding"] == "one_hot":
                parts = np.split(value, np.cumsum(leaf["sizes"])[:-1])
                value = np.concatenate([np.flatnonzero(part) for part in parts]) + leaf["starts"]
            elif leaf["encoding"] == "image":
                value = value.reshape([leaf["shape"][axis] for axis in leaf["axes"]])
                value = value.transpose(np.argsort(leaf["axes"]))
            assert_array_equal(value.reshape(leaf["shape"]), np.float32(at(original, leaf["path"])))


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (Box(2, 10, (1,)), [2, 4, 6, 8, 10]),
        (Box(-np.inf, np.inf, (1,)), [-8, -4, 0, 4, 8]),
        (Box(-HUGE, HUGE, (1,)), [-8, -4, 0, 4, 8]),
        (Box(4, np.inf, (1,)), [4, 5, 6, 7, 8]),
        (Box(-np.inf, 0, (1,)), [-8, -6, -4, -2, 0]),
        (Box(6, np.inf, (1,), np.int64), [6, 6, 7, 8, 8]),
    ],
)
def test_continuous_actions_span_the_bounds(space, expected):
    actions = Actions(np.linspace(-1, 1, 5, dtype=np.float32)[:, None], np.zeros((5, 0), int))
    assert np.concatenate(acting(space).actions(actions)).tolist() == expected


@pytest.mark.parametrize(
    ("space", "bounds", "fault"),
    [
        (Box(0, np.inf, (2,)), None, "lacks a bound"),
        (Dict(a=Box(np.float32([0, -HUGE]), 1)), None, r"action\['a'\].*lacks a bound"),
        (Box(5, np.inf, (1,)), (-1, 1), "no finite range"),
        (Box(0, np.inf, (1,)), (0, np.inf), "no finite range"),
    ],
)
def test_actions_without_a_range_are_refused(space, bounds, fault):
    with pytest.raises(UsageError, match=f"{fault}.*action_bounds"):
        acting(space, bounds)


def test_a_range_that_float32_cannot_resolve_is_refused():
    observing(Box(0, 1e12, (1,), np.float64))
    with pytest.raises(UsageError, match="float32"):
        observing(Box(1e12, 1e12 + 60, (1,), np.float64))


def test_each_integer_of_a_box_gets_an_equal_share():
    pushes = np.linspace(-0.99, 0.99, 100, dtype=np.float32)[:, None]
    members = acting(Box(0, 3, (1,), np.int32)).actions(Actions(pushes, np.zeros((100, 0), int)))
    assert np.bincount(np.concatenate(members)).tolist() == [25] * 4


@pytest.mark.parametrize(
    ("space", "shape", "dtype"),
    [
        (Box(0, 255, (96, 64, 3), np.uint8), (3, 96, 64), "uint8"),
        (Box(0, 255, (3, 96, 64), np.uint8), (3, 96, 64), "uint8"),
        (Box(0, 255, (8, 84, 84), np.uint8), (8, 84, 84), "uint8"),
        (Box(0, 255, (84, 80), np.uint8), (1, 84, 80), "uint8"),
        (Box(0, 255, (4, 84, 80, 3), np.uint8), (12, 84, 80), "uint8"),
        (Box(0, 1, (8, 8, 111), np.uint8), (111, 8, 8), "float32"),
        (Box(0, 255, (5, 5, 5)), (5, 5, 5), "float32"),
        (Box(0, 255, (128,), np.uint8), (128,), "float32"),
        (Box(0, 1, (3, 3, 2)), (18,), "float32"),
        (Box(0, 1, (10, 6)), (60,), "float32"),
    ],
)
def test_which_boxes_are_images(space, shape, dtype):
    [sensor] = observing(space).spec.observations
    assert (sensor.shape, sensor.dtype) == (shape, dtype)


@pytest.mark.parametrize("role", [observing, acting])
@pytest.mark.parametrize(
    ("leaf", "fault"),
    [
        (spaces.Text(5), "is a Text space"),
        (spaces.Sequence(Discrete(2)), "is a Sequence space"),
        (spaces.OneOf([Discrete(2)]), "is a OneOf space"),
        (Dict(), "is an empty Dict"),
        (Box(0, 1, (0,)), "is an empty Box"),
        (Discrete(10**12), "has over 1,000,000 choices"),
    ],
)
def test_other_spaces_are_refused_by_name_and_place(role, leaf, fault):
    with pytest.raises(UsageError, match=rf"Task: \w+\['arm'\]\[1\] {fault}"):
        role(Dict(arm=Tuple([Discrete(2), leaf])))


@pytest.mark.parametrize(
    ("space", "batch", "fault"),
    [
        (Box(0, 1, (4,)), [np.zeros(3)], r"has shape \(3,\) in place of \(4,\)"),
        (Box(0, 1, (4,)), [np.zeros(4), np.zeros(3)], "cannot be read"),
        (Dict(a=Discrete(2)), [{"b": 0}], "KeyError: 'a'"),
        (Discrete(3, start=1), [0], "out of range"),
        (MultiDiscrete([2, 2]), [[2, 0]], "out of range"),
    ],
)
def test_observations_that_do_not_fit_are_refused(space, batch, fault):
    with pytest.raises(RunError, match=f"Task: observation.*{fault}"):
        observing(space).observations(batch)


def test_an_observed_mask_is_no_sensor():
    converter = observing(Dict(board=Box(0, 1, (3,)), action_mask=MultiBinary(2)))
    assert [sensor.name for sensor in converter.spec.observations] == ["observation['board']"]
