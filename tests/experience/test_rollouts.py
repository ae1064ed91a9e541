import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rltrain.experience.rollouts import Rollouts
from tests.support import Crowd, algorithm_for, keys_of, spec_of

PLAIN = algorithm_for(spec_of()).policy
RECURRENT = algorithm_for(spec_of(), network_settings={"memory": {"memory_size": 2}}).policy

SEEDS, AGENTS = st.integers(0, 999), st.integers(1, 7)
BUFFERS, HORIZONS = st.integers(1, 30), st.integers(1, 9)


def watched(policy, buffer_size, horizon, sequence_length=1, seed=0):
    crowd = Crowd(policy, buffer_size, seed)
    return crowd, Rollouts(crowd.ring, buffer_size, horizon, sequence_length)


def keys_in(rollout):
    """Of its decisions, and of the rows that follow them."""
    decisions, following = [], []
    for chunk in rollout.transitions():
        for keys, rows in zip((decisions, following), chunk, strict=True):
            keys += keys_of(rows.observations[0])
    return decisions, following


def forgetful_critic(count, observations, memory):
    """Its value depends on all that the agent has seen, in order."""
    seen = observations[0][:, :1]
    return [seen + memory.sum(1, keepdims=True), 0.9 * memory + seen]


@settings(max_examples=25)
@given(SEEDS, AGENTS, BUFFERS, HORIZONS, st.integers(1, 5))
def test_closed_trajectories_are_handed_over_once_they_and_their_padding_exceed_the_buffer(
    seed, agents, buffer_size, horizon, length
):
    crowd, rollouts = watched(PLAIN, buffer_size, horizon, length, seed)
    taken = set()
    for _ in range(50):
        crowd.wander(agents)
        closed = {
            tuple(episode.moments[age].key for age in ages)
            for episode, ages in crowd.trajectories(horizon)
        } - taken
        pieces = [each[at : at + length] for each in closed for at in range(0, len(each), length)]

        rollout = rollouts.take_if_full()

        assert bool(rollout) == (len(pieces) * length > buffer_size)
        if not rollout:
            continue
        taken |= closed
        keys, _ = keys_in(rollout)
        links = [
            (key, b"" if successor < 0 else keys[successor])
            for key, successor in zip(keys, rollout.successor, strict=True)
        ]
        expected = [link for each in closed for link in zip(each, (*each[1:], b""), strict=True)]
        assert sorted(links) == sorted(expected)

        sequences = []
        for rows, places, valid in rollout.minibatches(length, 1, crowd.random):
            real = int(valid.sum())
            assert valid.tolist() == [[1]] * real + [[0]] * (length - real)
            sequences.append(tuple(keys_of([rows.observations[0][:real, 0]])))
            assert sequences[-1] == tuple(keys[place] for place in places[:real, 0])
        assert sorted(sequences) == sorted(pieces)


@settings(max_examples=25)
@given(SEEDS, AGENTS, BUFFERS, HORIZONS, st.sampled_from([PLAIN, RECURRENT]))
def test_long_silences_lose_no_transition_and_each_agent_keeps_its_own_critic_memory(
    seed, agents, buffer_size, horizon, policy
):
    crowd, rollouts = watched(policy, buffer_size, horizon, seed=seed)
    found = []
    for step in range(150):
        if step < 120:
            crowd.wander(agents, longest_silence=80)
        else:  # end all, and fill the buffer so that the rest is handed over
            crowd.step([100, 101], ended=list(crowd.playing))
        if rollout := rollouts.take_if_full():
            values = (each[:, 0].tolist() for each in rollout.estimate(forgetful_critic))
            terminal = crowd.ring.gather(rollout.following).terminal
            found += zip(*keys_in(rollout), terminal, *values, strict=True)
        if step == 119:
            episodes = list(crowd.episodes)

    transitions = {key: rest for key, *rest in found}
    assert len(transitions) == len(found)
    for episode in episodes:
        memory, values = np.zeros((1, policy.body.memory_size), np.float32), []
        for moment in episode.moments:
            value, memory = forgetful_critic(1, [moment.observations[0][None]], memory)
            values.append(value.item())
        for age, moment in enumerate(episode.moments[:-1]):
            terminal = episode.end == "ended" and age == len(episode.moments) - 2
            following, *rest = transitions[moment.key]
            assert following == episode.moments[age + 1].key
            assert rest == pytest.approx([terminal, *values[age : age + 2]], abs=1e-4)


@pytest.mark.parametrize(
    ("batch_size", "length", "shape", "count"),
    [(10, 1, (1, 10), 4), (10, 4, (4, 2), 6), (500, 1, (1, 40), 1)],
)
def test_each_epoch_reshuffles_whole_minibatches(batch_size, length, shape, count):
    crowd, rollouts = watched(PLAIN, 40, 8, length)
    while not (rollout := rollouts.take_if_full()):
        crowd.step([1, 2, 3])
    assert len(rollout) == 48

    batches = [places for _, places, _ in rollout.minibatches(batch_size, 2, crowd.random)]

    assert [each.shape for each in batches] == [shape] * (2 * count)
    first, second = np.reshape(batches, (2, -1)).tolist()
    assert first != second
    assert len(set(first)) == len(set(second)) == count * math.prod(shape)


def test_a_rollout_larger_than_a_chunk_is_estimated_in_order():
    crowd, rollouts = watched(RECURRENT, 1200, 2)
    while not (rollout := rollouts.take_if_full()):
        crowd.step(range(700))
    seen = crowd.ring.gather(rollout.numbers).observations[0][:, 0]

    value, _ = rollout.estimate(forgetful_critic)

    assert value[:, 0] == pytest.approx(seen + 2 * np.pad(seen[:700], (700, 0)), abs=1e-5)


@pytest.mark.parametrize("silent", [[], [-1]], ids=["new ids", "and a silent agent"])
def test_the_ring_stops_growing(silent):
    crowd, rollouts = watched(PLAIN, 10, 4)
    for _ in range(3):
        crowd.step([*silent, 0])
    sizes = []
    for agent in range(600):
        crowd.step([agent + 1], ended=[agent])
        rollouts.take_if_full()
        sizes.append(crowd.ring.capacity + crowd.ring.agent_capacity)
    assert sizes[200] == sizes[-1] < 300
