import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from rltrain.experience.replay import (
    PrioritizedReplaySampler,
    SumTree,
    UniformReplaySampler,
    follow,
    n_step,
)
from tests.support import Crowd, algorithm_for, keys_of, spec_of

POLICY = algorithm_for(spec_of(), trainer_type="sac").policy


def prioritized(crowd, length=1, alpha=1.0, beta=1.0, epsilon=1e-12):
    return PrioritizedReplaySampler(
        crowd.ring, length, crowd.random, alpha=alpha, beta=beta, epsilon=epsilon
    )


def lone_agent(rows, capacity):
    crowd = Crowd(POLICY, capacity)
    for _ in range(rows + 1):
        crowd.step([1])
    return crowd


def shares(sampler, count=1000):
    """By row number. There is a draw from each equal slice, so these are all but exact."""
    numbers, times = np.unique(sampler.draw(count, 0)[0], return_counts=True)
    return dict(zip(numbers.tolist(), times / count, strict=True))


def test_three_rewards_and_a_value():
    ones = np.ones((3, 1, 1))
    reward, discount = n_step(ones, 0.5 * ones, np.ones((3, 1), bool), 3)
    assert (reward + discount * 8).item() == 2.75


@pytest.mark.parametrize(("length", "ahead"), [(1, 1), (1, 4), (3, 1), (3, 2), (2, 5)])
def test_n_step_sequences_match_a_loop_over_each_agents_episode(length, ahead):
    crowd = Crowd(POLICY, 90)
    for _ in range(70):
        crowd.wander(6)
    ring = crowd.ring
    assert ring.oldest > 0
    numbers = np.arange(ring.oldest, ring.count)
    chains = follow(ring, numbers[~ring.gather(numbers).final], length + ahead)
    span, moves = length + ahead - 1, chains.moves()
    gamma = 0.5 * ~chains.window(1, span).terminal[..., None]
    reward, discount = n_step(chains.window(0, span).reward[..., None], gamma, moves, ahead)

    places = {
        moment.key: (episode, age)
        for episode in crowd.episodes
        for age, moment in enumerate(episode.moments)
    }
    [seen], [following] = (chains.window(first, length).observations for first in (0, ahead))
    for n, key in enumerate(keys_of([seen[0]])):
        episode, start = places[key]
        last = len(episode.moments) - 1
        assert moves[:length, n].tolist() == [start + t < last for t in range(length)]
        for t, age in enumerate(range(start, min(start + length, last))):
            end = min(age + ahead, last)
            earned = sum(0.5**k * each.reward for k, each in enumerate(episode.moments[age:end]))
            dead = end == last and episode.end == "ended"
            assert following[t, n].tobytes() == episode.moments[end].key
            assert reward[t, n, 0] == approx(earned, abs=1e-5)
            assert discount[t, n, 0] == (0 if dead else 0.5 ** (end - age))


@pytest.mark.parametrize("length", [1, 3])
@pytest.mark.parametrize("kind", ["uniform", "prioritized"])
def test_every_sequence_that_is_held_is_drawn_equally_often(kind, length):
    crowd = Crowd(POLICY, 40)
    sampler = UniformReplaySampler(crowd.ring, length, crowd.random)
    sampler = prioritized(crowd, length) if kind == "prioritized" else sampler
    for _ in range(40):
        crowd.wander(6)
    numbers = np.arange(crowd.ring.oldest, crowd.ring.count)
    rows = crowd.ring.gather(numbers)
    starts = numbers[~rows.final & (rows.age % length == 0)].tolist()
    assert shares(sampler, 50_000) == approx(dict.fromkeys(starts, 1 / len(starts)), rel=0.1)


def test_priorities_give_chances_and_weights():
    sampler = prioritized(lone_agent(4, 8))
    sampler.update(np.arange(4), np.array([1.0, -2, 3, 4]))
    assert shares(sampler, 10) == approx({0: 0.1, 1: 0.2, 2: 0.3, 3: 0.4})
    numbers, weights = sampler.draw(10, 0)
    assert weights == approx(1 / (numbers + 1))


def test_beta_rises_with_the_run_rather_than_with_the_batches():
    sampler = prioritized(lone_agent(2, 8), beta=0.4)
    sampler.update(np.arange(2), np.array([1.0, 4]))
    lightest = [sampler.draw(10, progress)[1].min() for progress in (0, 0, 0.5, 1, 2)]
    assert lightest == approx([4**-0.4, 4**-0.4, 4**-0.7, 0.25, 0.25])


def test_a_new_row_gets_the_highest_priority_with_alpha_applied_once():
    crowd = lone_agent(2, 8)
    sampler = prioritized(crowd, alpha=0.5, epsilon=1)
    sampler.update(np.arange(2), np.array([3.0, 15]))
    crowd.step([1])
    assert shares(sampler, 10) == approx({0: 0.2, 1: 0.4, 2: 0.4})


def test_an_error_for_an_overwritten_row_does_not_reach_its_successor():
    crowd = lone_agent(2, 2)
    sampler = prioritized(crowd)
    crowd.step([1])  # row 2 takes the slot of row 0
    sampler.update(np.array([0, 1]), np.array([100.0, 3]))
    assert shares(sampler, 4) == approx({1: 0.75, 2: 0.25})


@pytest.mark.parametrize("capacity", [4, 9])
def test_priorities_survive_a_move_to_another_ring(capacity):
    old, new = lone_agent(6, 4), Crowd(POLICY, capacity)
    sampler = prioritized(old)
    sampler.update(np.arange(2, 6), np.array([9.0, 1, 2, 3]))
    state = old.ring.state_dict() | sampler.state()
    new.ring.load_state_dict(state)  # which ends the episode with row 6, in place of row 2
    loaded = prioritized(new)
    loaded.load(state)
    assert shares(loaded, 6) == approx({3: 1 / 6, 4: 2 / 6, 5: 3 / 6})
    assert loaded.highest == approx(9)


@given(
    st.integers(1, 1500),
    st.lists(st.tuples(st.floats(0, 1), st.sampled_from([0, 1e-12, 0.1, 3, 1e9])), min_size=1),
)
def test_the_tree_finds_what_a_running_sum_finds_and_never_an_empty_leaf(size, writes):
    tree, weights = SumTree(size), np.zeros(size)
    for place, weight in [*writes, (0.5, 0.7)]:
        leaf = np.array([int(place * (size - 1))])
        tree[leaf] = weights[leaf] = np.array([weight])
    fractions = np.array([0, 1e-300, 0.1, 0.5, 0.77, 1 - 1e-16, 1])
    found, ends, total = tree.find(fractions), weights.cumsum(), weights.sum()
    assert tree.total == approx(total)
    assert weights[found].all()
    assert (ends[found] >= (fractions - 1e-12) * total).all()
    assert (ends[found] - weights[found] <= (fractions + 1e-12) * total).all()
