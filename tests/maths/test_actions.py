import math

import pytest
import torch

from rltrain.maths.distributions import squashed_log_prob


@pytest.mark.parametrize(
    ("sample", "log_slope", "pull"),
    [
        (0.0, 0.0, 0.0),
        (math.atanh(0.6), math.log(0.64), 1.2),  # the slope is 1 - 0.36; the pull is 2 tanh
        (-30.0, math.log(4) - 60, -2.0),  # where tanh has rounded to -1
    ],
)
def test_a_squashed_action_is_pulled_back_however_far_out_it_is(sample, log_slope, pull):
    sample = torch.tensor([sample], requires_grad=True)
    log_prob = squashed_log_prob(torch.zeros(1), torch.zeros(1), sample)
    log_prob.backward()
    assert log_prob.item() == pytest.approx(-0.5 * math.log(math.tau) - log_slope, rel=1e-5)
    assert sample.grad.item() == pytest.approx(pull, rel=1e-5)
