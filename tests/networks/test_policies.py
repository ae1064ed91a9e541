import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rltrain.errors import UsageError
from rltrain.networks.visual import visual_encoder
from rltrain.specs import ObservationSpec
from tests.support import ENTITIES, GOAL, VECTOR, algorithm_for, shake, spec_of


def test_initial_weights_have_the_scales_that_learning_rates_were_tuned_to():
    sensors = ObservationSpec("", (400,)), ObservationSpec("", (3, 20, 20))
    network = {"hidden_units": 200, "memory": {"memory_size": 600}}
    spec = spec_of(*sensors, ObservationSpec("", (4, 50)), continuous=10, branches=(20,))
    policy = algorithm_for(spec, network_settings=network).policy
    entity = math.sqrt(0.125 / 128)
    expected = {  # the standard deviation, by a dense layer's inputs and outputs
        (32, 200): 1.41 / math.sqrt(32),  # after the convolutions
        **dict.fromkeys([(50, 128), (600, 128), (128, 128)], entity),
        (728, 200): 1 / math.sqrt(728),
        (200, 200): 1 / math.sqrt(200),
        (200, 1200): math.sqrt(2 / 500),  # Xavier's for each gate
        (300, 1200): math.sqrt(2 / 600),
        (300, 10): 0.2 / math.sqrt(300),
        (300, 20): 0.1 / math.sqrt(300),
    }
    layers = [each for each in policy.modules() if isinstance(each, nn.Linear)]
    found = {(each.in_features, each.out_features): each.weight.std().item() for each in layers}
    assert found == pytest.approx(expected, rel=0.05)
    biases = torch.cat([each.bias for each in layers if each.bias is not None])
    assert biases[biases != 0].tolist() == [2] * 300
    assert policy.body.lstm.input.bias[300:600].all()  # the forget gate
    assert not policy.log_std.any()


@pytest.mark.parametrize(
    ("kind", "side"),
    [("simple", 20), ("nature_cnn", 36), ("resnet", 15), ("match3", 5), ("fully_connected", 1)],
)
def test_each_encoder_takes_its_smallest_image_and_refuses_less(kind, side):
    encoder = visual_encoder(ObservationSpec("eye", (2, side, side + 1)), kind, 7)
    assert encoder(torch.zeros(3, 2, side, side + 1)).shape == (3, 7)
    with pytest.raises(UsageError, match=f"'eye' is 50 by {side - 1}.*at least {side} "):
        visual_encoder(ObservationSpec("eye", (2, 50, side - 1)), kind, 7)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (spec_of(continuous=0, branches=()), "no actions"),
        (spec_of(ObservationSpec("", (0,))), "observe nothing"),
        (spec_of(ObservationSpec("", (4, 2), is_goal=True)), "cannot be a goal"),
    ],
)
def test_a_behavior_that_cannot_learn_is_refused_by_name(spec, cause):
    with pytest.raises(UsageError, match=f"'Test'.*{cause}"):
        algorithm_for(spec)


@pytest.mark.parametrize("num_layers", [0, 1, 3])
def test_every_sensor_reaches_the_features_of_its_own_agent_alone(num_layers):
    spec = spec_of(ENTITIES, GOAL, VECTOR, ObservationSpec("grid", (2, 5, 5)))
    network = {"num_layers": num_layers, "vis_encode_type": "match3"}
    body = algorithm_for(spec, network_settings=network).policy.body
    inputs, memory = [torch.ones(1, 2, *each.shape) for each in spec.observations], torch.ones(2, 0)
    for sensor in inputs:
        before = body(inputs, memory)[0][0]
        sensor[0, 0] = -3
        after = body(inputs, memory)[0][0]
        assert not after[0].allclose(before[0])
        assert_close(after[1], before[1])


@torch.no_grad()
def test_actions_follow_the_distribution_and_zero_noise_gives_its_mode():
    policy = algorithm_for(spec_of(continuous=1, branches=(4,))).policy
    shake(policy)
    policy.mean.weight[:], policy.mean.bias[:], policy.log_std[:] = 0, 1.5, math.log(2)
    policy.logits.weight[:], policy.logits.bias[:] = 0, torch.tensor([1.0, 50, 6, 3]).log()
    features, mask = torch.ones(20_000, 8), torch.tensor([[True, False, True, True]] * 20_000)
    zeros = np.zeros((20_000, policy.noise_size), np.float32)
    noise = policy.draw_noise(np.random.default_rng(0), zeros, 0)

    choice = policy.choose(features, mask, torch.from_numpy(noise).float())
    best = policy.choose(features, mask, torch.from_numpy(zeros))

    assert [each.item() for each in torch.std_mean(choice.sample)] == pytest.approx([2, 1.5], 0.03)
    assert_close(choice.continuous, choice.sample.clamp(-3, 3) / 3)
    shares = choice.discrete[:, 0].bincount() / 20_000
    assert shares.tolist() == pytest.approx([0.1, 0, 0.6, 0.3], rel=0.06)
    assert (best.continuous.unique().item(), best.discrete.unique().item()) == (0.5, 2)
