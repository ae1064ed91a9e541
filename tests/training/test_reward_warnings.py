"""Rewards that a trainer or the rating would misread draw one warning."""

import numpy as np
import pytest

from rltrain.experience.episodes import Episodes
from rltrain.specs import Endings
from rltrain.training.self_play import league
from tests.support import spec_of
from tests.workflows.runs import Run


def warnings(caplog, word):
    return [each.message for each in caplog.records if word in each.message]


@pytest.mark.parametrize(
    ("env", "settings", "count"),
    [
        ("builtin:sacrifice", {}, 1),
        ("builtin:group", {"threaded": True}, 1),
        ("builtin:sacrifice", {"trainer_type": "poca"}, 0),
        ("builtin:simple", {}, 0),
    ],
)
def test_group_rewards_call_for_poca(tmp_path, caplog, env, settings, count):
    Run(tmp_path, env=env).train(max_steps=400, **settings)
    assert len(warnings(caplog, "set trainer_type to poca")) == count


@pytest.mark.parametrize(
    ("keywords", "threaded", "fault"),
    [
        ({"pay": [1, -1]}, False, None),
        ({"pay": [5, -0.1], "early_pay": 1}, True, None),
        ({"pay": [0, 0]}, False, None),
        ({"pay": [-0.1, -2]}, False, "no side's was positive"),
        ({"pay": [1, 0]}, True, "no side's was negative"),
        ({"pay": [0, 0], "early_pay": 1}, False, "always 0"),
    ],
)
def test_last_rewards_must_tell_who_won(tmp_path, caplog, monkeypatch, keywords, threaded, fault):
    monkeypatch.setattr(league, "GAMES_PER_CHECK", 15)
    run = Run(tmp_path, env="pettingzoo:tests.training.levels", **keywords)
    run.train(self_play={}, threaded=threaded, max_steps=300)
    assert [fault in each for each in warnings(caplog, "ELO")] == [True] * bool(fault)


@pytest.mark.parametrize(("teams", "is_fault"), [(2, True), (4, False)])
def test_losses_may_outnumber_wins_only_among_more_than_two_teams(teams, is_fault):
    check, spec = league.ResultCheck(), spec_of()
    rewards = np.float32([3, -1, -1, -1] * 10)
    endings = Endings.of(spec, range(40), [np.zeros((40, 3))], rewards, [False] * 40)
    episodes = Episodes(rewards, 0 * rewards, *[None] * 3, endings, None)
    *early, verdict = (check.add(episodes, of_learner, teams) for of_learner in [True, False] * 2)
    assert early == [None] * 3
    assert verdict.fault == ("it was often negative for both sides" if is_fault else None)
