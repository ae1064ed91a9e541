import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from rltrain.config.hyperparameters import Hyperparameters, OptimizerSettings
from rltrain.networks.optimizer import Optimizer, Target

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
