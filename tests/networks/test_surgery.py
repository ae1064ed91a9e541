"""After surgery, networks compute what they did before."""

import pytest
import torch
import yaml
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rltrain.config.loading import behavior_from_plain, to_plain
from rltrain.environments.spaces.conversion import Spaces
from rltrain.errors import UsageError
from rltrain.networks.transfer.scene_change import NEW, SceneChange, named_like
from rltrain.networks.transfer.surgery import Misfit, Surgeon
from rltrain.specs import ObservationSpec
from tests.support import ENTITIES, IMAGE, algorithm_for, shake, spec_of

ROWS = 9
MEMORY = {"memory": {"memory_size": 4, "sequence_length": 2, "previous_action": True}}
SKIPPING = {"memory": {"memory_size": 4, "sequence_length": 2, "skip_connection": True}}


def vector(name, size):
    return ObservationSpec(name, (size,))


def change_of(old, new, /, **hints):
    settings = behavior_from_plain({"carry_over": {"sensors": to_plain(hints)}})
    return SceneChange(old, new, settings.carry_over.sensors, "A")


class Case:
    """A scene that gains a sensor, values, an action, a choice and a branch, and loses a sensor."""

    def __init__(self, trainer, before=(), after=(), extra=(), continuous=2, **hyper):
        old = spec_of(vector("a", 3), vector("gone", 2), *extra, continuous=continuous)
        sensors = vector("new", 2), *extra, vector("a", 4)
        new = spec_of(*sensors, continuous=continuous + bool(continuous), branches=(4, 2, 3))
        self.old, self.new = (
            algorithm_for(
                spec, seed, trainer_type=trainer, hyperparameters=hyper, network_settings=dict(x)
            )
            for spec, seed, x in ((old, 1, before), (new, 2, dict(before) | dict(after)))
        )
        shake(self.old, scale=0.1)
        a, gone = 3 * torch.randn(ROWS, 4) + 1, torch.tensor([[0.7, -2.0]] * ROWS)
        others = [torch.rand(ROWS, *sensor.shape) for sensor in extra]
        self.inputs = [a[:, :3], gone, *others], [torch.randn(ROWS, 2), *others, a]
        self.old.policy.preprocess.stages[0].apply(
            lambda x: hasattr(x, "mean") and x.update(a[:, :3].numpy())
        )
        self.old.policy.preprocess.stages[1].apply(
            lambda x: hasattr(x, "mean") and x.mean.copy_(gone[0])
        )
        means = [each[0].numpy() for each in self.inputs[0]]
        change = change_of(old, new, new={"new": True})
        self.surgeon = Surgeon(change, self.old.policy, self.new.policy, means)

    def carry(self, name):
        self.surgeon.carry(getattr(self.new, name), getattr(self.old, name))

    def best_actions(self):
        """Of the old policy and the new one, at their third step, in the actions that both have."""
        for algorithm, inputs in zip((self.old, self.new), self.inputs, strict=True):
            policy, size = algorithm.policy, self.old.spec.actions.continuous_size
            mask = torch.ones(ROWS, policy.spec.actions.mask_size, dtype=bool)
            state, noise = (
                torch.zeros(ROWS, policy.state_size),
                torch.zeros(ROWS, policy.noise_size),
            )
            for _ in range(3):
                state, continuous, discrete, *_ = policy.decide(inputs, mask, state, noise)
            yield continuous[:, :size], discrete[:, :2]

    def preprocessed(self):
        pairs = zip((self.old, self.new), self.inputs, strict=True)
        return [[x[None] for x in each.policy.preprocess(inputs)] for each, inputs in pairs]


WIDER = {"hidden_units": 16}
POLICIES = {
    "ppo": ("ppo", {"normalize": True}, {"hidden_units": 11}, [IMAGE, ENTITIES]),
    "layer norm": ("ppo", {"layer_norm": True}, {"hidden_units": 24}),
    "added memory": ("ppo", {}, SKIPPING),
    "more memory": ("ppo", MEMORY, {"memory": MEMORY["memory"] | {"memory_size": 10}}),
    "sac": ("sac", {}, WIDER),
    "flash_sac": ("flash_sac", {"normalize": True, "sparse_features": True}, WIDER | SKIPPING),
    "shared encoder": (
        "flash_sac",
        {"vis_encode_type": "compact", "shared_encoder": True},
        WIDER,
        [IMAGE],
    ),
    "td3": ("td3", {}, WIDER),
    "acer": ("acer", {}, WIDER),
    "dqn": ("dqn", {}, WIDER, (), 0),
}


@pytest.mark.parametrize("name", POLICIES)
def test_the_policy_takes_the_same_actions(name):
    case = Case(*POLICIES[name])
    with pytest.raises(AssertionError):
        assert_close(*case.best_actions(), atol=1e-4, rtol=0)
    case.carry("policy")
    assert_close(*case.best_actions(), atol=1e-4, rtol=0)


def test_a_new_action_is_neutral_and_explored_and_a_new_input_can_be_learned():
    (case := Case("ppo", {"normalize": True})).carry("policy")
    policy, (_, inputs) = case.new.policy, case.preprocessed()
    features = policy.body(inputs, torch.zeros(ROWS, 0))[0]
    assert not policy.mean(features)[..., 2].any() and policy.log_std[2] == 0
    logits = policy.logits(features)
    assert_close(logits[..., 3], logits[..., :3].mean(-1))
    assert not logits[..., 6:].any()
    first = policy.body.layers[0].weight
    assert torch.autograd.grad(policy.mean(features).sum(), first)[0].any(0).all()

    # The new value's statistics start fresh, and those of the others have 9 samples behind them.
    normalizer = policy.preprocess.stages[1]
    before = normalizer.mean.clone()
    normalizer.update(before[None].numpy() + 10)
    assert_close(normalizer.mean - before, torch.tensor([1.0, 1, 1, 10]))


@pytest.mark.parametrize("trainer", ["ppo", "sac", "flash_sac", "poca"])
def test_the_critics_give_the_same_values(trainer):
    case = Case(trainer, {"normalize": True}, {} if trainer == "poca" else WIDER)
    for name in ("policy", "critics" if "sac" in trainer else "critic"):
        case.carry(name)
    action, none, values = torch.rand(1, ROWS, 3), torch.zeros(ROWS, 0), []
    for each, inputs, size in zip((case.old, case.new), case.preprocessed(), (2, 3), strict=True):
        if trainer == "ppo":
            values.append(each.critic(inputs, none)[0])
        elif trainer == "sac":
            values.append(each.critics[1](inputs, none, action[..., :size])[..., :3])
        elif trainer == "flash_sac":
            values.append(each.critics[1](inputs, none[None], action[..., :size])[..., :4, :])
        else:
            acted = torch.cat(
                [action[..., :size], torch.eye(each.spec.actions.mask_size)[[0] * ROWS][None]], -1
            )
            team = [x.unflatten(1, (3, 3)) for x in (*inputs, acted)]
            values.append(
                each.critic(team[:-1], team[-1], torch.ones(1, 3, 3, dtype=bool), none)[:2]
            )
    assert_close(*values, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ({}, {"num_layers": 3}, "other layers"),
        ({}, {"activation": "relu"}, "other layers"),
        ({}, {"hidden_units": 4}, "narrower"),
        ({}, {"normalize": True}, "normalize"),
        ({"normalize": True}, {"sparse_features": True}, "sparse_features"),
        ({"layer_norm": True}, {"hidden_units": 12}, "whole factor"),
        (MEMORY, {"memory": None}, "lost its memory"),
    ],
)
def test_a_change_that_loses_the_function_is_named(before, after, reason):
    with pytest.raises(Misfit, match=reason):
        Case("ppo", before, after).carry("policy")


def sources(old, new, /, **hint):
    [match] = change_of(spec_of(vector(*old)), spec_of(vector(*new)), **{new[0]: hint}).sensors
    return match and match.values.source.tolist()


STACK, RAYS = "StackingSensor_size{}_VectorSensor_size{}".format, "RayPerceptionSensor"


@pytest.mark.parametrize(
    ("old", "new", "hint", "expected"),
    [
        (("VectorSensor_size2", 2), ("VectorSensor_size3", 3), {}, [0, 1, NEW]),
        ((STACK(2, 2), 4), (STACK(2, 3), 6), {}, [0, 1, NEW, 2, 3, NEW]),
        (("VectorSensor_size2", 2), (STACK(2, 2), 4), {}, [NEW, NEW, 0, 1]),
        ((STACK(2, 2), 4), (STACK(2, 3), 6), {"inserted": (0,)}, [NEW, 0, 1, NEW, 2, 3]),
        (("a", 3), ("b", 2), {"was": "a", "removed": (1,)}, [0, 2]),
        ((RAYS, 6), (RAYS, 8), {"rays": 2}, [0, NEW, 1, 2, 3, NEW, 4, 5]),
    ],
)
def test_values_are_matched(old, new, hint, expected):
    assert sources(old, new, **hint) == expected


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [((RAYS, 6), (RAYS, 8), "rays"), (("a", 3), ("a", 2), "removed"), (("a", 3), ("b", 3), "was")],
)
def test_what_cannot_be_told_is_refused_unless_it_may_be_new(old, new, key):
    with pytest.raises(UsageError, match=f'sensors: {{"{new[0]}": {{{key}: '):
        sources(old, new)
    assert sources(old, new, new=True) is None


def test_a_sensor_that_may_be_new_is_still_matched_if_it_can_be():
    assert sources(("a", 2), ("a", 2), new=True) == [0, 1]


def test_an_image_of_another_size_is_refused():
    old, new = (spec_of(ObservationSpec("eye", (1, size, size))) for size in (20, 24))
    with pytest.raises(UsageError, match=r"eye had the shape \[1, 20, 20\](.|\n)*new: true"):
        change_of(old, new)


def test_an_image_whose_channels_were_colors_and_are_frames_is_refused():
    old, new = (Box(0, 255, shape, "uint8") for shape in ((20, 20, 3), (3, 20, 20)))
    with pytest.raises(UsageError, match="held a single frame and now holds a stack of frames"):
        change_of(scene(old), scene(new, stacked_frames=3))


def scene(observed, actions=None, **facts):
    return Spaces(observed, actions or Discrete(2), "A", facts=facts).spec


def box(*shape):
    return Box(-1, 1, shape)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (scene(box(2, 1)), scene(box(2, 2)), [0, NEW, 1, NEW]),
        (scene(box(2, 2)), scene(box(4)), [0, 1, 2, 3]),
        (scene(box(2)), scene(box(2, 2), stacked_frames=2), [NEW, NEW, 0, 1]),
        (scene(MultiDiscrete([2, 2])), scene(MultiDiscrete([3, 2])), [0, 1, NEW, 2, 3]),
        (scene(Discrete(3)), scene(Discrete(3, start=-1)), [NEW, 0, 1]),
    ],
)
def test_values_are_matched_by_what_their_space_says(old, new, expected):
    assert change_of(old, new).sensors[0].values.source.tolist() == expected


def test_rows_that_may_be_a_table_or_a_stack_are_matched_by_either_entry_offered():
    old, new = scene(box(3, 2)), scene(box(2, 2))
    with pytest.raises(UsageError, match="had 3 rows") as raised:
        change_of(old, new)
    offered = [yaml.safe_load(x) for x in str(raised.value).splitlines() if "sensors: " in x]
    found = [change_of(old, new, **x["carry_over"]["sensors"]).sensors[0] for x in offered]
    assert [x and x.values.source.tolist() for x in found] == [[0, 1, 2, 3], [2, 3, 4, 5], None]


def test_an_action_with_other_bounds_is_rescaled_to_the_same_value():
    change = change_of(scene(box(1), Box(0, 2, (1,))), scene(box(1), Box(-4, 4, (1,))))
    assert [each.tolist() for each in change.rescaling] == [[0.25], [0.25]]


def test_choices_that_count_from_another_start_are_refused():
    with pytest.raises(UsageError, match="began at 0 and now begins at -1"):
        change_of(scene(box(1), Discrete(2)), scene(box(1), Discrete(3, start=-1)))


@given(st.lists(st.sampled_from(["kept", "inserted", "removed"]), max_size=8))
def test_any_edit_of_a_vector_is_followed(edits):
    old, new = (
        [n for n, x in enumerate(edits) if x != absent] for absent in ("inserted", "removed")
    )
    hint = {
        key: tuple(place for place, n in enumerate(values) if edits[n] == key)
        for key, values in (("inserted", new), ("removed", old))
    }
    found = sources(("a", len(old)), ("a", len(new)), **hint)
    assert found == [old.index(n) if n in old else NEW for n in new]
    with pytest.raises(UsageError, match="does not agree"):
        sources(("a", len(old) + 1), ("a", len(new)), **hint)


def test_nameless_sensors_are_taken_to_be_those_that_fit_best():
    present = [vector("rays", 3), IMAGE, vector("state", 9)]
    assert [(x.name, x.shape) for x in named_like([(None,)], present, 8)] == [("state", (8,))]
    assert named_like([(None,)], present, 10) is None


def test_nameless_sensors_are_not_guessed_between_equally_good_fits():
    assert named_like([(None,)], [vector("left", 3), vector("right", 3)], 3) is None
    assert named_like([(None,), (None,)], [vector("left", 3), vector("right", 3)], 5) is None
