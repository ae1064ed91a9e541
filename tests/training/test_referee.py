"""Who won which game, from the reports of single agents."""

import numpy as np
import pytest

from rltrain.environments.interface import News
from rltrain.specs import Decisions, Endings, Steps
from rltrain.training.evaluation.referee import Referee
from tests.support import spec_of

SPEC, SECOND_COPY = spec_of(), 1 << 32


def news(ended=None, deciding=(), groups=(), cut_off=False, abandoned=()):
    """Even agents are in team 0, and odd ones in team 1. `ended` gives last rewards by agent."""
    steps = []
    for team in (0, 1):
        last = {agent: x for agent, x in (ended or {}).items() if agent % 2 == team}
        agents = [agent for agent in deciding if agent % 2 == team]
        seen = [np.zeros((len(last), 3))]
        endings = Endings.of(SPEC, list(last), seen, list(last.values()), [cut_off] * len(last))
        decisions = Decisions.of(SPEC, agents, [np.zeros((len(agents), 3))], [0] * len(agents))
        group = np.array([7 if agent in groups else 0 for agent in agents], int)
        steps.append(Steps("A", team, endings, decisions._replace(group=group)))
    return News(steps, abandoned)


def results(count, *polls):
    """The wins, draws and losses of team 0. The last poll must be the one that ends the match."""
    referee = Referee([1, 0], count)
    for poll in polls:
        assert not referee.is_done
        referee.watch(poll)
    assert referee.is_done
    return tuple(referee.results()[result] for result in (1, 0, -1))


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [(0, 1, (0, 0, 1)), (2, 5, (0, 0, 1)), (-1, -3, (1, 0, 0)), (1, 1, (0, 1, 0))],
)
def test_the_higher_return_wins(ours, theirs, expected):
    assert results(1, news(deciding=[0, 1]), news({0: ours, 1: theirs})) == expected


def test_rewards_on_the_way_count_and_decide_a_game_that_is_cut_off():
    def paid(poll, *rewards):
        for steps, reward in zip(poll.steps, rewards, strict=True):
            steps.decisions.reward[:] = reward
        return poll

    start = paid(news(deciding=[0, 1]), 9, 0)  # before any action, so it is for none
    middle, end = paid(news(deciding=[0, 1]), 0, 3), news({0: 2, 1: 0}, cut_off=True)
    assert results(1, start, middle, end) == (0, 0, 1)


def test_quick_games_that_begin_later_do_not_count():
    quick_win = news({0: 1, 1: 0}, deciding=[0, 1])
    polls = news(deciding=range(4)), quick_win, quick_win, quick_win, news({2: 0, 3: 1})
    assert results(2, *polls) == (1, 0, 1)


def test_a_groups_game_ends_with_its_last_member_and_its_size_earns_nothing():
    start = news({9: 1}, deciding=[0, 2, 4, 1], groups=[0, 2, 4])  # agent 9 never played
    assert results(1, start, news({0: 5}), news({2: 1, 4: 1, 1: 1.5})) == (0, 0, 1)


def test_two_agents_without_a_group_face_one():
    polls = news(deciding=[0, 2, 4, 6, 1, 3]), news({0: 1, 2: 1, 1: 0, 4: 0, 6: 0, 3: 1})
    assert results(2, *polls) == (1, 0, 1)


def test_a_player_may_join_late_and_a_loser_may_leave_early():
    polls = news(deciding=[0]), news(deciding=[1]), news({0: 1}), news({1: 2})
    assert results(1, *polls) == (0, 0, 1)


def test_arenas_are_told_apart_by_copy_or_by_rewards_that_cancel():
    far = SECOND_COPY
    polls = (
        news(deciding=[0, 1, far, far + 1]),
        news({0: 10, far + 1: 1}),
        news({1: 11, far: 0}),
    )
    assert results(2, *polls) == (0, 0, 2)
    assert results(2, news(deciding=range(4)), news({0: 1, 3: -1, 2: -1, 1: 1})) == (1, 0, 1)


def test_an_abandoned_game_is_replaced():
    polls = news(deciding=[0, 1]), news(deciding=[0, 1], abandoned=[0]), news({0: 1, 1: -1})
    assert results(1, *polls) == (1, 0, 0)
