"""A ring of single frames gives the stacks that a ring of whole stacks does."""

import attrs
import numpy as np
import pytest

from rltrain.experience.frames import FrameRing
from rltrain.experience.segments import SegmentWriter, cut_segment
from rltrain.training.trainers.off_policy import ReplayTrainer
from tests.environments.test_wrappers import opened
from tests.environments.wrapped import NAME
from tests.support import algorithm_for

STACKED = [f"{NAME}.clipping", {"gymnasium.wrappers.FrameStackObservation": {"stack_size": 3}}]


def trainer_for(spec, capacity):
    network, hyper = {"vis_encode_type": "fully_connected"}, {"buffer_size": capacity}
    algorithm = algorithm_for(
        spec, trainer_type="dqn", network_settings=network, hyperparameters=hyper
    )
    return ReplayTrainer("A", algorithm, None)


def assert_same_stacks(ring, whole):
    first = ring.oldest + 8 * bool(ring.oldest)  # the oldest rows have lost the frames before them
    numbers = np.concatenate([np.arange(first, ring.count), ~np.flatnonzero(ring.pending.time)])
    found, expected = (each.gather(numbers[None]).observations[0] for each in (ring, whole))
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("capacity", [23, 500])
def test_stacks_are_rebuilt_in_the_actors_ring_a_learners_and_a_loaded_one(capacity):
    environment = opened(f"python:{NAME}:Film", wrappers=STACKED, num_envs=2, num_workers=0)
    [spec] = environment.specs.values()
    acting, learner, loaded = (trainer_for(spec, capacity) for _ in range(3))
    whole = trainer_for(attrs.evolve(spec, metadata={}), capacity)
    assert isinstance(acting.ring, FrameRing) and not isinstance(whole.ring, FrameRing)
    assert whole.ring.layout.itemsize - acting.ring.layout.itemsize == 2 * 36

    writer = SegmentWriter(learner.ring, 0)
    environment.reset()
    for step in range(60):
        [steps] = environment.poll().steps
        whole.act(steps)
        environment.send([acting.act(steps)])
        writer.append(cut_segment(acting.ring, learner.ring.count))
        for ring in (acting.ring, learner.ring)[: step % 3]:
            assert_same_stacks(ring, whole.ring)

    loaded.ring.load_state_dict(acting.ring.state_dict())
    whole.actor.abandon()
    assert_same_stacks(loaded.ring, whole.ring)
    # A clipped reward is stored, and the real one is reported.
    assert acting.ring.columns.reward.max() == 1 and min(acting.score.returns) == 5


def test_an_episodes_first_stacks_are_padded_with_zeros_if_the_environments_are():
    stacking = {"stack_size": 3, "padding_type": "zero"}
    wrappers = [{"gymnasium.wrappers.FrameStackObservation": stacking}]
    environment = opened(f"python:{NAME}:Film", wrappers=wrappers)
    [spec] = environment.specs.values()
    facts = {"stacked_frames": 3, "pads_frames_with_zeros": True}
    by_frame = trainer_for(attrs.evolve(spec, metadata=spec.metadata | facts), 99)
    whole = trainer_for(spec, 99)
    assert isinstance(by_frame.ring, FrameRing) and not isinstance(whole.ring, FrameRing)
    environment.reset()
    for _ in range(20):
        [steps] = environment.poll().steps
        whole.act(steps)
        environment.send([by_frame.act(steps)])
    assert_same_stacks(by_frame.ring, whole.ring)
