import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import Crowd, algorithm_for, spec_of

POLICY = algorithm_for(spec_of()).policy


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 9))
def test_each_finished_episode_is_scored_once_and_each_outcome_is_one_step(seed, agents):
    crowd = Crowd(POLICY, 100, seed)
    for _ in range(30):
        crowd.wander(agents, longest_silence=10)

    expected = {}
    for serial, episode in enumerate(crowd.episodes):
        if episode.end in ("ended", "interrupted"):
            paid = [(each.reward, each.group_reward, 1) for each in episode.moments[:-1]]
            expected[serial] = pytest.approx(np.sum(paid, 0).tolist(), abs=1e-5)
    scores = [
        (int(serial), score)
        for each in crowd.scores
        for serial, *score in zip(
            each.serial, each.reward, each.group_reward, each.length, strict=True
        )
    ]
    assert sorted(scores) == list(expected.items())
    assert crowd.actor.steps == sum(len(episode.moments) - 1 for episode in crowd.episodes)
