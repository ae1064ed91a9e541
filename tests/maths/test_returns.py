import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rltrain.maths.returns import generalized_advantage, standardized


def advantage_of_two_steps(last_discount):
    reward, value = torch.ones(2, 1), torch.full((2, 1), 0.5)
    discount, next_value = torch.tensor([[0.9], [last_discount]]), torch.tensor([[0.5], [2.0]])
    successor = torch.tensor([1, -1])
    return generalized_advantage(reward, discount, value, next_value, successor, lambd=0.5)[:, 0]


def test_a_true_end_is_worth_nothing():
    # The errors are 0.95 and 0.5, and 0.95 + 0.45 * 0.5 = 1.175.
    assert_close(advantage_of_two_steps(0.0), torch.tensor([1.175, 0.5]))


def test_a_cut_is_bootstrapped():
    # The last error is 1 + 0.9 * 2 - 0.5.
    assert_close(advantage_of_two_steps(0.9), torch.tensor([0.95 + 0.45 * 2.3, 2.3]))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.floats(0, 1), st.integers(0, 999))
def test_interleaved_chains_match_a_plain_loop(lengths, lambd, seed):
    random, count = np.random.default_rng(seed), sum(lengths)
    reward, value, next_value = random.standard_normal((3, count, 2))
    discount = np.tile([1.0, 0.9], (count, 1))
    successor, expected = np.full(count, -1), np.zeros((count, 2))
    for chain in np.split(random.permutation(count), np.cumsum(lengths)[:-1]):
        successor[chain[:-1]] = chain[1:]
        discount[chain[-1]] *= random.integers(2)
        later = 0
        for row in reversed(chain):
            error = reward[row] + discount[row] * next_value[row] - value[row]
            later = expected[row] = error + discount[row] * lambd * later

    columns = map(torch.from_numpy, (reward, discount, value, next_value, successor))
    assert_close(generalized_advantage(*columns, lambd=lambd), torch.from_numpy(expected))


def test_standardizing_uses_the_population_deviation():
    assert_close(standardized(torch.tensor([1.0, 5.0])), torch.tensor([-1.0, 1.0]))


def test_equal_advantages_become_zero():
    assert standardized(torch.tensor([3.0])).item() == 0
