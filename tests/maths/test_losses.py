import torch
from pytest import approx
from torch.testing import assert_close

from rltrain.maths.losses import clipped_policy_loss, masked_mean

CLIP = torch.tensor(0.2)


def test_each_dimension_is_clipped_on_its_own():
    log_ratio = torch.tensor([1.5, 0.9]).log()
    loss = clipped_policy_loss(log_ratio, torch.zeros(2), torch.ones(1), CLIP)
    assert loss.mean().item() == approx(-1.05)


def test_only_a_ratio_that_has_gained_too_much_loses_its_gradient():
    log_ratio = torch.tensor([1.4, 0.6, 1.1, 1.4, 0.6, 1.1, 1.4]).log().requires_grad_()
    advantage = torch.tensor([3.0, 3, 3, -1, -1, -1, 0])

    loss = clipped_policy_loss(log_ratio, torch.zeros(7), advantage, CLIP)
    loss.sum().backward()

    assert_close(loss, torch.tensor([-3.6, -1.8, -3.3, 1.4, 0.8, 1.1, 0]))
    assert_close(log_ratio.grad, torch.tensor([0, -1.8, -3.3, 1.4, 0, 1.1, 0]))


def test_padding_is_left_out_of_a_mean():
    loss, valid = torch.tensor([[1.0, 2], [6, 100]]), torch.tensor([[1.0, 1], [1, 0]])
    assert masked_mean(loss, valid).item() == approx(3)
