import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rltrain.config.hyperparameters import Hyperparameters, OptimizerSettings
from rltrain.errors import RunError
from rltrain.networks.optimizer import Optimizer, Target
from tests.support import algorithm_for, spec_of

METHODS = {
    "rmsprop": (
        OptimizerSettings(type="rmsprop", decay=0.9, epsilon=1e-2),
        lambda weights: torch.optim.RMSprop(weights, 0.1, alpha=0.9, eps=1e-2),
    ),
    "adam": (
        OptimizerSettings(beta1=0.5, beta2=0.8, epsilon=1e-2),
        lambda weights: torch.optim.Adam(weights, 0.1, (0.5, 0.8), 1e-2),
    ),
}


@pytest.fixture(params=["present", "removed", "changed"])
def fused_kernel(request, monkeypatch):
    monkeypatch.setattr(Optimizer, "fused", True)
    if request.param == "removed":
        monkeypatch.delattr(torch, "_fused_adam_")
    elif request.param == "changed":
        monkeypatch.setattr(torch, "_fused_adam_", lambda other_arguments: None)
    return request.param


@pytest.mark.parametrize("max_norm", [None, 1.0])
@pytest.mark.parametrize("name", METHODS)
def test_constants_and_clipping_match_torch(name, max_norm, fused_kernel, caplog):
    torch.manual_seed(0)
    (constants, make), ours = METHODS[name], nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    reference = make(theirs.parameters())
    hyper = Hyperparameters(optimizer=constants, max_grad_norm=max_norm)
    optimizer = Optimizer(ours.parameters(), hyper)
    for scale in (0, 5, 0.01, 2, 0.1):  # gradients of no length, and on both sides of the bound
        x = torch.randn(4, 3)
        optimizer.apply_gradient(optimizer.gradient(scale * ours(x).square().sum()), 0.1)
        reference.zero_grad()
        (scale * theirs(x).square().sum()).backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), max_norm or torch.inf)
        reference.step()
        assert_close(ours.state_dict(), theirs.state_dict())
    assert len(caplog.messages) == (fused_kernel != "present")


def test_an_anchor_holds_weights_where_the_penalty_balances_the_gradient():
    weights = nn.Parameter(torch.tensor([1.0, 2.0]))
    optimizer = Optimizer([weights], Hyperparameters())
    optimizer.anchor(0.1)
    for step in range(500):
        optimizer.apply_gradient(torch.tensor([0.05, -1e-6]), 0.02 * (1 - step / 500))
    assert weights.tolist() == pytest.approx([1 - 0.05 / 0.1, 2], abs=0.01)


def test_a_target_follows_the_statistics_of_a_batch_norm():
    target = Target(network := nn.BatchNorm1d(1, momentum=1))
    network(torch.tensor([[2.0], [6.0]]))  # a mean of 4, and a variance of 8
    target.follow(Optimizer(network.parameters(), Hyperparameters()), 0.5)
    assert (target.network.running_mean.item(), target.network.running_var.item()) == (2, 4.5)


class Recurrent(nn.Module):
    """A user's network that follows cuDNN's advice."""

    def __init__(self, inputs):
        super().__init__()
        self.gru = nn.GRU(inputs, 4)

    def forward(self, x):
        self.gru.flatten_parameters()
        return self.gru(x[None])[0][0]


def test_a_recurrent_layer_that_would_move_its_weights_on_cuda_still_learns(monkeypatch):
    def as_on_cuda(layer):
        for weight in layer.parameters():
            weight.data = weight.data.clone()

    monkeypatch.setattr(nn.RNNBase, "flatten_parameters", as_on_cuda)
    network = {"body": f"{__name__}.Recurrent"}
    learner = algorithm_for(spec_of(continuous=0), trainer_type="td3", network_settings=network)
    policies = learner.policy, learner.target_policy.network
    for policy in policies:
        policy.body.encode([torch.ones(1, 3)])
    before = learner.policy.body.layers.module.gru.weight_ih_l0.detach().clone()

    optimizer = learner.actor_optimizer
    optimizer.apply_gradient(torch.ones_like(optimizer.flat), 0.5)
    learner.target_policy.follow(optimizer, 1)

    for policy in policies:
        assert_close(policy.body.layers.module.gru.weight_ih_l0, before - 0.5)


def test_a_weight_that_leaves_the_flat_tensor_otherwise_is_refused():
    layer = nn.Linear(1, 1)
    optimizer = Optimizer(layer.parameters(), Hyperparameters())
    layer.weight.data = layer.weight.data.clamp(-1, 1)
    with pytest.raises(RunError, match="would never learn"):
        optimizer.apply_gradient(torch.ones(2), 0.1)
