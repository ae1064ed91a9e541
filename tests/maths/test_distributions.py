import math

import torch
from pytest import approx
from torch.testing import assert_close

from rltrain.maths.distributions import Distribution, best_choices


def untrained(continuous, branches, forbidden=()):
    mask = torch.tensor([[n not in forbidden for n in range(sum(branches))]], dtype=torch.bool)
    mean = torch.zeros(1, continuous)
    return Distribution.masked(mean, mean[0], torch.zeros(mask.shape), mask, branches)


def test_entropy_is_averaged_over_dimensions_and_summed_over_branches():
    assert untrained(5, ()).entropy().item() == approx(1.4189, abs=1e-4)
    assert untrained(0, (2, 3)).entropy().item() == approx(math.log(6))
    assert untrained(5, (2, 3)).entropy().item() == approx(1.4189 + math.log(6), abs=1e-4)


def test_a_forbidden_choice_has_no_chance():
    distribution = untrained(1, (2, 3), forbidden=[0, 3])
    log_prob = distribution.log_prob(torch.tensor([[2.0]]), torch.tensor([[1, 2]]))
    assert_close(log_prob, torch.tensor([[-2 - 0.918939, 0, math.log(0.5)]]))
    assert distribution.entropy().item() == approx(1.4189 + math.log(2), abs=1e-4)


def test_a_branch_that_allows_nothing_stays_finite():
    assert untrained(0, (2,), forbidden=[0, 1]).entropy().isfinite()


def test_the_best_choice_is_an_allowed_one():
    scores, mask = torch.tensor([[9.0, -5, 1, 7, 3]]), torch.tensor([[0, 1, 1, 0, 1]]).bool()
    assert best_choices(scores, mask, (2, 3)).tolist() == [[1, 2]]
