import pytest
import torch

from rltrain.maths.returns import explained_variance


@pytest.mark.parametrize(
    ("estimate", "share"), [([6, 8], 1), ([0, 0], 0), ([1, 2], 0.75), ([3, 1], -3)]
)
def test_explained_variance(estimate, share):
    assert explained_variance(torch.tensor(estimate).float(), torch.tensor([1.0, 3])) == share
