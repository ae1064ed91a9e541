import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rltrain.config.hyperparameters import PPOSettings
from rltrain.networks.attention import EntityEncoder, SetAttention
from rltrain.networks.layers import FUSED_FROM, LSTM, dense
from rltrain.networks.optimizer import Optimizer
from rltrain.networks.preprocessing import Preprocessor
from rltrain.specs import ObservationSpec
from tests.support import ENTITIES, IMAGE, VECTOR, shake


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_a_layer_without_outputs_passes_back_no_gradient():
    x, layer = torch.ones(2, 3, requires_grad=True), dense(3, 0)
    gradients = torch.autograd.grad(layer(x).sum(), [x, layer.weight], allow_unused=True)
    assert gradients[0] is None and gradients[1].shape == (0, 3)


def test_only_vectors_are_normalized_and_only_bytes_are_scaled():
    specs = [VECTOR, ENTITIES, ObservationSpec("grid", (1, 5, 5)), IMAGE]
    batch = [torch.full((3, *spec.shape), 51, dtype=getattr(torch, spec.dtype)) for spec in specs]
    preprocess = Preprocessor(specs, normalize=True)
    preprocess.update([each.numpy() for each in batch])
    values = [each.unique().item() for each in preprocess(batch)]
    assert values == pytest.approx([0, 51, 51, 0.2], rel=1e-3)


def test_adam_matches_torch():
    ours = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    theirs = copy.deepcopy(ours)
    optimizer = Optimizer(ours.parameters(), PPOSettings())
    adam = torch.optim.Adam(theirs.parameters())
    for step in range(1, 20):
        x, rate = torch.randn(5, 3), 0.1 / step
        optimizer.apply_gradient(optimizer.gradient(ours(x).square().mean()), rate)
        adam.param_groups[0]["lr"] = rate
        adam.zero_grad()
        theirs(x).square().mean().backward()
        adam.step()
    assert_close(ours.state_dict(), theirs.state_dict())


def test_the_lstm_matches_torch():
    ours, theirs = LSTM(3, memory_size=8), nn.LSTM(3, 4)
    shake(ours)
    theirs.load_state_dict(
        {
            "weight_ih_l0": ours.input.weight,
            "weight_hh_l0": ours.recurrent.weight,
            "bias_ih_l0": ours.input.bias,
            "bias_hh_l0": torch.zeros(16),
        }
    )
    x, memory = torch.randn(6, 2, 3), torch.randn(2, 8)
    outputs, (hidden, cell) = theirs(x, memory[None].chunk(2, -1))
    assert_close(ours(x, memory), (outputs, torch.cat([hidden[0], cell[0]], -1)))


def test_attention_matches_torch_with_scores_divided_by_the_root_of_the_whole_width():
    attention, members = SetAttention(16), torch.randn(5, 16)
    shake(attention)
    x = nn.functional.layer_norm(members, [16])
    layers = (attention.query, attention.key, attention.value)
    heads = (layer(x).view(5, 4, 4).transpose(0, 1) for layer in layers)
    mixed = nn.functional.scaled_dot_product_attention(*heads, scale=1 / 4)
    y = nn.functional.layer_norm(x + attention.output(mixed.transpose(0, 1).flatten(1)), [16])
    assert_close(attention(members[None], torch.ones(1, 5, dtype=torch.bool))[0], y.mean(0))


@pytest.mark.parametrize("own_size", [0, 3])
def test_entities_count_but_their_order_and_padding_do_not(own_size):
    encoder = EntityEncoder(own_size, [2, 3])
    own, first, second = torch.randn(1, own_size), 1 + torch.rand(1, 3, 2), torch.randn(1, 2, 3)
    padded = torch.cat([torch.zeros(1, 1, 2), first.flip(1), torch.full((1, 2, 2), 0.07)], 1)

    encoded = encoder(own, [first, second])

    assert_close(encoder(own, [padded, second.flip(1)]), encoded)
    assert not encoder(own, [first[:, :2], second]).allclose(encoded, atol=1e-2)
    assert not encoder(own, [0 * first, 0 * second]).any()


def test_the_fused_lstm_of_long_sequences_is_the_one_that_steps():
    lstm, x, memory = LSTM(3, 8), torch.randn(FUSED_FROM, 2, 3), torch.randn(2, 8)
    outputs, stepped = [], memory
    for step in x.split(1):
        output, stepped = lstm(step, stepped)
        outputs.append(output)
    results = []
    for output, last in (lstm(x, memory), (torch.cat(outputs), stepped)):
        loss = output.square().sum() + last.sum()
        results.append((output, last, torch.autograd.grad(loss, list(lstm.parameters()))))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
