"""Group rewards count toward lessons, and are plotted under any trainer."""

from types import SimpleNamespace

import numpy as np

from rltrain.outputs.statistics import Statistics
from rltrain.specs import ActionSpec, BehaviorSpec, Endings, ObservationSpec
from rltrain.training.trainers.scores import GROUP_RETURN, OWN_RETURN, ScoreTracker

SPEC = BehaviorSpec((ObservationSpec(name="x", shape=(1,)),), ActionSpec(1))


def test_a_trainer_without_groups_still_shows_and_counts_their_rewards():
    algorithm = SimpleNamespace(learns_in_groups=False, settings=SimpleNamespace(reward_signals={}))
    tracker = ScoreTracker(algorithm, statistics := Statistics())

    def end_episode(group_reward):
        episode = {"reward": -1.0, "group_reward": group_reward, "length": 4, "outdated": False}
        episode["serial"] = tracker.episodes
        endings = Endings.of(SPEC, [0], [[[0]]], [0], [False])
        columns = {key: np.array([x]) for key, x in episode.items()}
        tracker.add(SimpleNamespace(endings=endings, **columns))

    end_episode(0.0)
    assert GROUP_RETURN not in statistics.scalars()
    end_episode(6.0)
    assert [statistics.scalars()[tag] for tag in (OWN_RETURN, GROUP_RETURN)] == [-1, 3]
    assert tracker.take_results()["reward"] == [-1, 5]
    statistics.clear()
    end_episode(0.0)
    assert statistics.scalars()[GROUP_RETURN] == 0
