"""Only episodes that began in a lesson count toward it."""

import numpy as np
import pytest

from rltrain.environments.episode_starts import EpisodeStarts
from rltrain.environments.interface import News
from rltrain.specs import Decisions, Endings, Steps, identify
from rltrain.training.trainers.scores import ScoreTracker
from tests.support import algorithm_for, spec_of
from tests.workflows.runs import Run, behavior

GYM, GAME = "gym:tests.training.levels:Levels-v0", "pettingzoo:tests.training.levels"
SPEC = spec_of()


def with_lessons(run, watched="A", **criteria):
    """Only the first of three lessons pays, and one paid episode would pass the second."""
    passed = {"behavior": watched, "threshold": 0.5, "signal_smoothing": False} | criteria
    lessons = [{"name": str(n), "value": n, "completion_criteria": passed} for n in (0, 1)]
    run.config["environment_parameters"] = {
        "level": {"curriculum": [*lessons, {"name": "last", "value": 2}]}
    }
    return lessons


@pytest.mark.parametrize(
    ("env", "keywords", "workers", "settings"),
    [
        pytest.param(GYM, {}, 0, {}, id="open episodes"),
        pytest.param(GYM, {"longest": 1}, 0, {}, id="episodes that are reset but not yet seen"),
        pytest.param(GYM, {"longest": 2}, 2, {}, id="workers that step"),
        pytest.param(GYM, {"longest": 60}, 0, {"threaded": True}, id="a thread"),
        pytest.param(GAME, {}, 0, {}, id="agents that join an old game"),
        pytest.param(GAME, {}, 0, {"self_play": {"team_change": 50}}, id="self-play"),
    ],
)
def test_a_lesson_that_never_pays_is_never_passed(tmp_path, env, keywords, workers, settings):
    run = Run(tmp_path, env=env, **keywords)
    run.config["env_settings"] |= {"num_envs": 4, "num_workers": workers}
    with_lessons(run)
    summary = run.train(max_steps=600, **settings)
    assert run.log("training_status")["level"]["lesson_num"] == 1
    assert summary["behaviors"]["A"]["mean_reward"] == 0


def test_after_a_required_reset_the_very_first_episode_counts(tmp_path):
    run = Run(tmp_path, env=GYM, max_episode_steps=1)
    with_lessons(run, require_reset=True)
    run.train(max_steps=4)
    assert run.checkpoint().progress["returns"] == [0, 0, 0]


def test_one_behaviors_lesson_voids_the_returns_that_another_has_just_earned(tmp_path):
    run = Run(tmp_path, env=GAME)
    run.config["env_settings"]["agents"] = {f"player_{n}": {"behavior": "AB"[n]} for n in (0, 1)}
    run.config["behaviors"] = {name: behavior(max_steps=20) for name in "AB"}
    second = with_lessons(run)[1]
    second["completion_criteria"] = second["completion_criteria"] | {"behavior": "B"}
    run.train()
    assert run.log("training_status")["level"]["lesson_num"] == 1


@pytest.mark.parametrize(("lesson", "kept"), [(0, [7]), (1, [])])
def test_saved_returns_are_kept_only_in_their_own_lesson(lesson, kept):
    before, after = (ScoreTracker(algorithm_for(SPEC), None) for _ in range(2))
    before.enter_lessons({"level": 0})
    before.returns.append(7)
    after.load_state_dict(before.state_dict())
    after.enter_lessons({"level": lesson})
    assert list(after.returns) == kept


def test_each_unity_player_hears_of_a_change_with_its_own_next_reply():
    starts = EpisodeStarts()

    def report(copy, ended=(), asking=()):
        """Gives the local ids of the agents whose episode would be outdated."""
        endings = Endings.empty(SPEC)._replace(agent=identify(copy, np.int64(ended)))
        decisions = Decisions.empty(SPEC)._replace(agent=identify(copy, np.int64(asking)))
        outdated = starts.outdated(News([Steps("A", 0, endings, decisions)]), {"A": SPEC})
        return [agent & 0xFF for agent in outdated]

    starts.note_change()
    starts.note_reset()
    assert report(0, asking=[1, 2, 3]) == report(1, asking=[1]) == report(0, ended=[1]) == []
    starts.note_change()
    assert report(0, ended=[2], asking=[4]) == [4]  # computed before the reply that tells it
    assert report(0, ended=[3], asking=[1, 2, 3, 5]) == [1, 2]  # which began as they last ended
    assert report(1, ended=[1], asking=[1]) == [1]
    assert report(1, ended=[1], asking=[1]) == []
