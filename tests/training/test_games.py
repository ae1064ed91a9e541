"""Games between two teams, played whole or from one seat."""

import numpy as np
import pytest

from rltrain.environments.interface import Environment, News
from rltrain.errors import RunError
from rltrain.models.opponents import RandomPolicy
from rltrain.specs import Actions, Decisions, Endings, Steps
from rltrain.training.evaluation import games
from rltrain.training.evaluation.seats import Seat
from tests.support import spec_of

SPEC = spec_of(branches=())
NEVER = 10**9


class Siege(Environment):
    """Each team has one agent, whose episodes take a set number of steps. Team 0 always wins."""

    def __init__(self, *lengths):
        self.specs, self.lengths, self.time = {"A": SPEC}, lengths, 0

    def poll(self):
        assert self.time < 200, "play goes on for ever"
        steps = []
        for team, length in enumerate(self.lengths):
            count = int(self.time > 0 and self.time % length == 0)
            agents, seen, rewards = [team] * count, [np.zeros((count, 3))], [1 - 2 * team] * count
            endings = Endings.of(SPEC, agents, seen, rewards, [False] * count)
            decisions = Decisions.of(SPEC, [team], [np.zeros((1, 3))], [0])
            steps.append(Steps("A", team, endings, decisions))
        return News(steps)

    def send(self, actions):
        assert len(actions) == 2
        self.time += 1

    def reset(self): ...
    def set_parameters(self, parameters): ...
    def close(self): ...


def as_match(game, count):
    lineups = {team: {"A": RandomPolicy(SPEC)} for team in (0, 1)}
    return games.play_games(game, lineups, count, np.random.default_rng(0), lambda: False)


def from_a_seat(game, count):
    teams, random = {0: {"A"}, 1: {"A"}}, np.random.default_rng(0)
    seat = Seat(game, teams, 0, lambda _, spec: RandomPolicy(spec), count, random)
    while not seat.games_have_ended():
        seat.send([Actions.zeros(SPEC.actions, 1) for _ in seat.poll().steps])
    return seat.results()


@pytest.mark.parametrize("play", [as_match, from_a_seat])
def test_the_limit_is_on_one_game_and_holds_while_only_one_team_ends_its_episodes(
    play, monkeypatch
):
    monkeypatch.setattr(games, "LONGEST_GAME", 10)
    assert play(Siege(8, 8), 5) == {1: 5}
    for lengths in (NEVER, NEVER), (2, NEVER), (NEVER, 2):
        with pytest.raises(RunError, match="has not ended in 10 steps"):
            play(Siege(*lengths), 5)
