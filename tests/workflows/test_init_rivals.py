"""What `init` writes when it sees teams."""

import pytest
import yaml

from rltrain.config.loading import load_settings
from rltrain.environments.survey import Survey
from rltrain.workflows.init import first_config
from rltrain.workflows.init_choices import choose_behavior, without_comments
from rltrain.workflows.init_rivals import add_self_play, has_rivals
from tests.support import spec_of

SPEC = spec_of(continuous=0)


def test_unlike_teams_each_get_self_play():
    overrides = {"env_settings.env": "builtin:duel", "env_settings.env_kwargs.asymmetric": True}
    behaviors = load_settings(yaml.safe_load(first_config(overrides, "time"))).behaviors
    assert [each.self_play.simultaneous for each in behaviors.values()] == [True, True]
    assert {each.hyperparameters.beta_schedule for each in behaviors.values()} == {"constant"}


@pytest.mark.parametrize(
    ("teams", "second_returns", "expected"),
    [
        ((0, 0), [-1, 1, -3, 0], False),
        ((0, 1), [-1, 1, -3, 0], True),
        ((0, 1), [0, 0, 0, 0], True),  # nothing speaks against what the teams say
        ((0, 1), [2, -2, 5, 0], False),
    ],
)
def test_teams_that_do_well_together_are_not_rivals(teams, second_returns, expected):
    crowd = Survey(SPEC, {teams[0]}, crowd=2, returns=[1, 1, -1, -1, 3, 3, 0, 0])
    assert has_rivals([crowd, Survey(SPEC, {teams[1]}, returns=second_returns)]) is expected


def entry_for(**seen):
    found = Survey(SPEC, {0, 1}, returns=[-2, 2], **seen)
    entry = choose_behavior("builtin:duel", found, 1, "time", memory=False)
    add_self_play(entry, found, 1)
    return without_comments(entry)


@pytest.mark.parametrize(("outlives", "trainer"), [(False, "ppo"), (True, "poca")])
def test_rival_groups_get_a_team_critic_only_if_members_leave_early(outlives, trainer):
    assert entry_for(grouped=True, outlives=outlives, lengths=[5] * 2)["trainer_type"] == trainer


def test_a_short_game_explores_by_entropy_and_a_long_one_by_novelty():
    short, long = entry_for(lengths=[4] * 2), entry_for(lengths=[400] * 2)
    assert (short["hyperparameters"]["beta"], long["hyperparameters"]["beta"]) == (0.2, 0.002)
    assert "novelty" not in short["reward_signals"]
    assert long["reward_signals"]["novelty"] == {"strength": 0.003}
