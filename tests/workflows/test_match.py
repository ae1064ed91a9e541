"""`rltrain match`, and the fit behind its ratings."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium.spaces import Box, Discrete

from rltrain.cli.main import main
from rltrain.errors import UsageError
from rltrain.maths.ratings import Tally, fit_ratings
from rltrain.workflows.match import match
from tests.workflows.runs import Run, behavior

NAME = f"python:{__name__}:Bidding"


def test_ratings_and_intervals_worked_by_hand():
    # Three points in four are 400 log10(3) = 191 apart, with an error of 173.7 / sqrt(400 * 3/16).
    ratings = fit_ratings(2, [Tally(0, 1, 280, 40, 80)])
    assert ratings.values == pytest.approx([1295.4, 1104.6], abs=0.1)
    assert ratings.margins == pytest.approx([1.96 * 20.06 / 2] * 2, abs=0.1)
    assert ratings.differ(0, 1)
    assert not fit_ratings(2, [Tally(0, 1, 58, 0, 42)]).differ(0, 1)
    assert fit_ratings(2, [Tally(0, 1, 61, 0, 39)]).differ(0, 1)


def test_a_fit_links_players_who_never_met_and_survives_a_clean_sweep():
    first, second, third = fit_ratings(
        3, [Tally(0, 1, 750, 0, 250), Tally(1, 2, 750, 0, 250)]
    ).values
    assert (first - second, first - third) == pytest.approx((191, 382), abs=1)
    assert np.isfinite(fit_ratings(2, [Tally(0, 1, 10**6, 0, 0)]).values).all()


class Bidding:
    """The higher bid wins, and the first player wins ties."""

    possible_agents = ("first", "second")

    def observation_space(self, agent):
        return Box(0, 1, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.each(np.ones(1, "f")), self.each({})

    def step(self, bids):
        self.agents, lead = [], 1.0 if bids["first"] >= bids["second"] else -1.0
        rewards = {"first": lead, "second": -lead}
        return self.each(np.ones(1, "f")), rewards, self.each(True), self.each(False), self.each({})

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def close(self):
        pass


@pytest.fixture(scope="module")
def bidder(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("results"), env=NAME)
    sides = {name: {"behavior": "A", "team": n} for n, name in enumerate(Bidding.possible_agents)}
    run.config["env_settings"]["agents"] = sides
    run.train(max_steps=0)
    shutil.copy(run.path / "A.onnx", run.path.parent / "untrained.onnx")
    run.train(
        {"behaviors.A.hyperparameters.learning_rate": 0.1},
        resume=True,
        max_steps=600,
        checkpoint_interval=300,
    )
    return run


def test_sides_are_swapped_so_a_model_equals_its_copy_and_beats_a_weaker_one(bidder, monkeypatch):
    monkeypatch.chdir(bidder.path.parent)
    words = ["match", "run", "run/A.onnx", "untrained.onnx", "--games", "200"]
    results = json.loads(CliRunner().invoke(main, [*words, "--json"]).stdout)
    assert list(results["ratings"])[-1] == "untrained.onnx"
    assert [sorted(pair) for pair in results["within_chance"]] == [["run", "run/A.onnx"]]
    copies, unequal, _ = results["games"]
    assert (copies["wins"], copies["draws"]) == (pytest.approx(100, abs=3), 0)
    assert unequal["wins"] + unequal["losses"] == 200  # it wins as the first, and half of the rest
    assert unequal["wins"] == pytest.approx(150, abs=20)
    assert "within chance" in CliRunner().invoke(main, [*words[:3], "--games", "4"]).stdout


def test_a_lone_run_has_the_checkpoints_rated_that_it_lists(bidder):
    shutil.copy(bidder.path / "A" / "A-300.pt", bidder.path / "A" / "A-450.pt")
    ratings = match([str(bidder.path)], games=2)["ratings"]
    assert sorted(name.rpartition("-")[2] for name in ratings)[-2:] == ["300.pt", "600.pt"]
    with pytest.raises(UsageError, match="needs two models"):
        match([str(bidder.path / "A.onnx")])


def test_a_policy_that_explores_at_random_plays_its_best_moves(tmp_path):
    run = Run(tmp_path, env=NAME)
    sides = {name: {"behavior": "A", "team": n} for n, name in enumerate(Bidding.possible_agents)}
    run.config["env_settings"]["agents"] = sides
    run.config["behaviors"]["A"] = behavior(
        trainer_type="dqn", hyperparameters={"buffer_size": 2000}
    )
    run.train(max_steps=0)
    # Equal bids go to the first player, so a single other bid would tip the count.
    [game] = match([str(run.path), str(run.path / "A.onnx")], games=200)["games"]
    assert (game["wins"], game["draws"], game["losses"]) == (100, 0, 100)


def test_unlike_teams_are_rated_by_role(tmp_path):
    run = Run(tmp_path, env="builtin:duel", asymmetric=True)
    run.config["behaviors"] = {"Left": behavior(), "Right": behavior()}
    run.train(max_steps=0)
    whole, left = str(run.path), str(run.path / "Left.onnx")
    games = match([whole, left], games=3)["games"]
    pairs = [(f"{name} as Left", f"{whole} as Right") for name in (whole, left)]
    assert [(game["first"], game["second"]) for game in games] == pairs


def test_a_game_without_two_teams_is_refused(tmp_path):
    (run := Run(tmp_path)).train(max_steps=0)
    with pytest.raises(UsageError, match="needs two teams, but the environment has 1"):
        match([str(run.path)] * 2)
