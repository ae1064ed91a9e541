import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.support import IMAGE, VECTOR, Crowd, algorithm_for, keys_of, shake, spec_of

POLICY = algorithm_for(
    spec_of(VECTOR, IMAGE), network_settings={"memory": {"memory_size": 4}}
).policy
shake(POLICY, scale=0.1)


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 9), st.sampled_from([9, 10, 37, 1000]))
def test_the_newest_rows_are_held_whole_and_linked_to_their_agents_next(seed, agents, capacity):
    crowd = Crowd(POLICY, capacity, seed)
    for step in range(24):
        crowd.wander(min(agents, 1 + step // 2), longest_silence=12)  # so that the ring adds agents
    ring, expected = crowd.ring, crowd.stored()

    rows = ring.gather(np.arange(ring.oldest, ring.count))
    keys, next_keys = keys_of(rows.observations), keys_of(ring.gather(rows.next).observations)

    assert ring.count == len(expected)
    assert len(set(keys)) == min(capacity, ring.count)
    for row, key in enumerate(keys):
        episode, age = expected[key]
        moment, final = episode.moments[age], age == len(episode.moments) - 1
        assert (rows.age[row], rows.final[row]) == (age, final)
        assert rows.terminal[row] == (final and episode.end == "ended")
        assert_array_equal(rows.observations[1][row], moment.observations[1], strict=True)
        if not final:
            assert next_keys[row] == episode.moments[age + 1].key
            for name in ("mask", "continuous", "discrete", "reward", "group_reward"):
                assert getattr(rows, name)[row].tolist() == getattr(moment, name).tolist()


@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_rows_hold_what_the_policy_knew_had_it_played_each_agent_alone(seed):
    crowd = Crowd(POLICY, 1000, seed)
    for _ in range(30):
        crowd.wander(7, longest_silence=8)
    rows = crowd.ring.gather(np.arange(crowd.ring.count))
    row_of = {key: row for row, key in enumerate(keys_of(rows.observations))}

    for episode in crowd.episodes:
        memory = torch.zeros(1, 4)
        for moment in episode.moments[:-1]:
            row = row_of[moment.key]
            assert_allclose(rows.memory[row], memory[0], atol=1e-5)
            inputs = POLICY.preprocess([torch.tensor(x)[None, None] for x in moment.observations])
            features, memory = POLICY.body(inputs, memory)
            distribution = POLICY.distribution(features[0, 0], torch.tensor(moment.mask))
            action = torch.tensor(rows.sample[row]), torch.tensor(moment.discrete)
            assert_allclose(rows.log_prob[row], distribution.log_prob(*action), atol=1e-4)
            assert moment.mask[moment.discrete + np.array([0, 3])].all()
