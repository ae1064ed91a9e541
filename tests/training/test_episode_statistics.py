"""Which of a game's statistics an evaluation counts."""

import itertools

import pytest

from rltrain.errors import UsageError
from rltrain.specs import SUCCESS, Statistic
from rltrain.training.evaluation.episodes import SUCCESS_RATE
from tests.training.test_episode_runner import Timed, play, runner_of


class Telling(Timed):
    """`tell` gives each step's statistics, from the length of each episode that ended, by agent."""

    def __init__(self, lengths, copies, tell, events=()):
        super().__init__(lengths, copies, events)
        self.tell, self.ages = tell, [0] * copies

    def _report(self, ended, abandoned):
        super()._report(ended, abandoned)
        agents = self.news.steps[0].endings.agent.tolist()
        lengths = {agent: self.ages[n] + 1 for agent, n in zip(agents, ended, strict=True)}
        self.ages = [0 if n in (*ended, *abandoned) else x + 1 for n, x in enumerate(self.ages)]
        self.news = self.news._replace(statistics=self.tell(lengths))


def means(tell, lengths, copies=2, episodes=4, events=()):
    runner = runner_of(Telling(lengths, copies, tell, events))
    play(runner, episodes)
    return runner, {tag: score.mean for tag, score in runner.statistics("A").items()}


def one_long_episode():
    return itertools.chain([40], itertools.repeat(2))


@pytest.mark.parametrize("names_agents", [True, False])
def test_short_episodes_that_are_not_counted_leave_no_trace(names_agents):
    def tell(ended):
        return [
            Statistic("Length", length, "mean", None, agent if names_agents else None)
            for agent, length in ended.items()
        ]

    runner, found = means(tell, one_long_episode())
    assert found == {"Length": (40 + 2 + 2 + 2) / 4}
    assert runner.measured("A", "Length") == runner.measured("A", "reward")


def test_a_sum_is_given_for_one_episode():
    def tell(ended):
        wins = [Statistic("Quick Wins", 1, "sum") for length in ended.values() if length < 9]
        return [*wins, *[Statistic("Moves", 1, "sum")] * 2]

    lengths = itertools.chain([41], itertools.repeat(2))
    assert means(tell, lengths)[1] == {"Quick Wins": 3 / 4, "Moves": (41 + 2 + 2 + 2) / 4}


def test_a_statistic_of_every_step_is_not_taken_from_endings_alone():
    def tell(ended):
        return [Statistic("Is Last", len(ended), "mean")]

    runner, found = means(tell, itertools.repeat(5), copies=1)
    assert found == {"Is Last": 1 / 5}
    assert runner.measured("A", "Is Last").episodes == 4


def test_a_restart_leaves_the_shares_right():
    def tell(ended):
        return [Statistic("Moves", 1, "sum")] * 2

    # The lost episode had taken two steps.
    _, found = means(tell, itertools.repeat(6), episodes=2, events={3: 0})
    assert found == {"Moves": pytest.approx((6 + 6 + 2) / 2, abs=0.5)}


@pytest.mark.parametrize("tag", [SUCCESS, "is_success"])
def test_unity_can_tell_of_success(tag):
    def tell(ended):
        return [Statistic(tag, length > 2, "mean") for length in ended.values()]

    runner, _ = means(tell, one_long_episode())
    assert runner.scores("A")[SUCCESS_RATE] == runner.measured("A", "success").mean == 1 / 4


def test_an_unknown_measure_lists_what_the_game_sent_for_this_behavior():
    def tell(ended):
        return [
            Statistic("Info/coins", 3, "mean"),
            Statistic("Depth", 1, "latest"),
            Statistic("Broken", float("nan"), "mean"),
            Statistic("Theirs", 1, "mean", "B"),
        ]

    runner, _ = means(tell, itertools.repeat(3))
    assert runner.measured("A", "coins").mean == 3
    with pytest.raises(UsageError, match=r"'depth' for A. It sent Depth, Info/coins; did you mean"):
        runner.measured("A", "depth")
