import pickle

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rltrain.experience.rollouts import Rollouts
from rltrain.experience.segments import SegmentWriter, cut_segment
from tests.support import Crowd, algorithm_for, keys_of, spec_of

POLICY = algorithm_for(spec_of(), network_settings={"memory": {"memory_size": 4}}).policy


class Sender(Crowd):
    """A crowd in a worker, whose ring keeps only what it has yet to send."""

    def __init__(self, ring, worker, seed=0):
        super().__init__(POLICY, 4, seed)
        self.writer, self.ring.needed_from = SegmentWriter(ring, worker), 0

    def deliver(self):
        segment = cut_segment(self.ring, self.ring.needed_from)
        self.ring.needed_from = self.ring.count
        return self.writer.append(pickle.loads(pickle.dumps(segment)))


def learners_ring(capacity):
    return Crowd(POLICY, capacity).ring


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 9), st.sampled_from([11, 37, 2000]))
def test_rows_of_several_workers_arrive_whole_and_linked(seed, agents, capacity):
    ring, random = learners_ring(capacity), np.random.default_rng(seed)
    senders = [Sender(ring, worker, 3 * seed + worker) for worker in range(3)]
    for step in range(24):
        for sender in senders:
            sender.wander(min(agents, 1 + step // 2), longest_silence=12)
            if step == 23 or random.random() < 0.3:
                sender.deliver()

    expected = {key: place for sender in senders for key, place in sender.stored().items()}
    rows = ring.gather(np.arange(ring.oldest, ring.count))
    keys, next_keys = keys_of(rows.observations), keys_of(ring.gather(rows.next).observations)
    assert ring.count == len(expected)
    assert len(set(keys)) == min(capacity, ring.count)
    for row, key in enumerate(keys):
        episode, age = expected[key]
        assert rows.final[row] == (age == len(episode.moments) - 1)
        if not rows.final[row]:
            assert next_keys[row] == episode.moments[age + 1].key
            assert rows.reward[row] == episode.moments[age].reward


def test_a_lost_workers_episodes_are_cut_off_at_what_it_last_sent():
    ring = learners_ring(100)
    rollouts, sender = Rollouts(ring, 1, 64, 1), Sender(ring, 0)
    for _ in range(3):
        sender.step([5])
    sender.deliver()
    sender.step([5])  # never sent
    assert rollouts.take_if_full() is None
    sender.writer.cut_off()

    rollout = rollouts.take_if_full()
    following = ring.gather(rollout.following)
    assert keys_of(following.observations) == [x.key for x in sender.episodes[0].moments[1:3]]
    assert (following.final.tolist(), following.terminal.any()) == ([False, True], False)


def test_replacing_a_worker_takes_no_more_agent_indices():
    ring = learners_ring(100)
    writer = SegmentWriter(ring, 0)
    for seed in range(3):
        sender = Sender(ring, 0, seed)
        sender.writer = writer
        sender.step([5])
        sender.step([5])
        [number] = sender.deliver()
        following = ring.gather(ring.gather(np.array([number])).next)
        assert keys_of(following.observations) == [sender.episodes[0].moments[1].key]
        writer.cut_off()
    assert ring.agent_capacity == sender.ring.agent_capacity


def test_the_critics_memory_stays_with_a_decision_that_was_pending():
    ring = learners_ring(100)
    sender = Sender(ring, 0)
    sender.step([5, 6])
    sender.step([5, 6])
    sender.deliver()
    ring.pending.critic_memory[:2] = [[1], [2]]
    sender.step([5])
    [number] = sender.deliver()
    assert ring.gather(np.array([number, ~0, ~1])).critic_memory[:, 0].tolist() == [1, 0, 2]


def test_groups_of_different_workers_stay_apart():
    ring, groups = learners_ring(100), []
    for worker in range(2):
        sender = Sender(ring, worker)
        sender.step([5, 6])
        sender.ring.pending.group[0] = 7
        sender.step([5, 6])
        groups += ring.gather(sender.deliver()).group.tolist()
    assert groups[1] == groups[3] == 0
    assert len({0, groups[0], groups[2]}) == 3
