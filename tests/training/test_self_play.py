"""The league's rules, with trainers that are told by hand what their teams report."""

import numpy as np
import pytest
import torch

from rltrain.specs import Decisions, Endings, Steps
from rltrain.training.self_play import league as league_module
from rltrain.training.self_play.base import Snapshot
from rltrain.training.self_play.league import League
from rltrain.training.trainers.on_policy import OnPolicyTrainer
from tests.support import algorithm_for, spec_of

NEVER = 10**9
SPEC = spec_of(branches=())


class Scene:
    """Teams, each played by a behaviour. A policy shows its version, in hundredths, by acting."""

    def __init__(self, team_behaviors="AA", learning_team=None, **self_play):
        rules = dict.fromkeys(("save_steps", "swap_steps", "team_change"), NEVER)
        rules["play_against_latest_model_ratio"] = 0
        self.team_behaviors, self.league, self.trainers = team_behaviors, League(learning_team), {}
        for name in dict.fromkeys(team_behaviors):
            network = {"deterministic": True, "normalize": True}
            algorithm = algorithm_for(SPEC, self_play=rules | self_play, network_settings=network)
            trainer = self.trainers[name] = OnPolicyTrainer(name, algorithm, None)
            self.league.add(trainer)
            self.improve(0, name)
        self.trainer = self.trainers["A"]
        self.side = self.trainer.self_play

    @torch.no_grad()
    def improve(self, version, name="A"):
        mean = self.trainers[name].policy.mean
        mean.weight.zero_()
        mean.bias.fill_(3 * version / 100)

    def report(self, team, agents=(0,), ended=(), group=0, group_reward=0, interrupted=False):
        """`ended` maps agents to their last rewards. Returns the version that answered."""

        def columns(ids, reward, shared):
            ids, ones = 10 * team + np.int64(list(ids)), np.ones(len(ids), np.float32)
            seen = np.full((len(ids), 3), team, np.float32)
            return ids, (seen,), ones * reward, np.full_like(ids, group), ones * shared

        last = columns(ended, np.float32(list(dict(ended).values())), group_reward)
        endings = Endings(*last, np.full(len(ended), interrupted))
        decisions = Decisions(*columns(agents, 0, 0), np.ones((len(agents), 0), bool))
        actions = self.trainers[self.team_behaviors[team]].act(Steps("", team, endings, decisions))
        return round(100 * actions.continuous[0, 0]) if len(agents) else None

    def tick(self, teams=None):
        """Every team reports once. Returns their versions."""
        versions = [self.report(team) for team in teams or range(len(self.team_behaviors))]
        self.reset = self.league.advance()
        return versions

    def learners(self, ticks, teams=None):
        """The learning team after each tick."""
        return "".join(self.tick(teams) and str(self.league.learning_team) for _ in range(ticks))

    def pool(self):
        return [round(100 * each.weights["mean.bias"][0].item() / 3) for each in self.side.pool]


def test_only_the_learning_team_leaves_steps_rows_and_scores():
    scene = Scene()
    for _ in range(5):
        scene.report(0)
        scene.report(1, agents=(0, 1), ended={0: 7})
    scene.report(0, agents=(), ended={0: 2})
    trainer, ring = scene.trainer, scene.trainer.ring
    assert (trainer.steps, scene.side.opponent_steps, list(trainer.score.returns)) == (5, 8, [2])
    assert ring.gather(np.arange(ring.count)).observations[0][:, 0].tolist() == [0] * 6


def test_snapshots_are_frozen_and_the_window_keeps_the_newest():
    scene, pools = Scene(save_steps=2, window=3), []
    for version in range(1, 11):  # the learner has made one step fewer than this
        scene.improve(version)
        scene.tick()
        pools.append(scene.pool())
    assert pools[2:] == [[1], *[[1, 4]] * 3, *[[1, 4, 7]] * 3, [4, 7, 10]]


def test_a_snapshot_keeps_its_own_normalizer():
    scene = Scene()
    scene.tick()
    scene.trainer.policy.preprocess.update([np.full((1, 3), 8, np.float32)])
    scene.side.swap()
    policies = scene.trainer.policy, scene.side.opponents[1].policy
    assert [each.preprocess.stages[0].mean[0] for each in policies] == [8, 0]


def test_swaps_go_by_the_opponents_steps_and_even_the_latest_policy_is_frozen_between_them():
    scene, faced = Scene(swap_steps=7, play_against_latest_model_ratio=1), []
    for version in range(1, 9):
        scene.improve(version)
        assert scene.report(0) == version
        faced.append(scene.report(1, agents=range(3)))
        scene.league.advance()
    assert faced == [1, 1, 1, 1, 4, 4, 4, 7]


def test_opponents_are_the_latest_at_the_set_ratio_and_else_any_snapshot_alike():
    scene, faced = Scene(save_steps=1, play_against_latest_model_ratio=0.4), []
    for version in (0, 1, 1, 2, 2):
        scene.improve(version)
        scene.tick()
    scene.improve(3)
    for _ in range(500):
        scene.side.swap()
        faced.append(scene.report(1))
    assert np.bincount(faced) / 500 == pytest.approx([0.2, 0.2, 0.2, 0.4], abs=0.06)


@pytest.mark.parametrize("team_behaviors", ["AAA", "ABA", "ABC"])
def test_teams_learn_in_turn(team_behaviors):
    # A turn is over at its third step, and its first tick completes none.
    assert Scene(team_behaviors, team_change=2).learners(13) == "0001111222200"


def test_a_team_change_cuts_off_episodes_asks_for_a_reset_and_swaps():
    scene = Scene("AB", team_change=1, play_against_latest_model_ratio=1)
    scene.improve(5, "B")
    scene.learners(2)
    scene.improve(1)
    assert not scene.reset
    assert scene.tick() == [1, 5] and scene.reset
    ring = scene.trainer.ring
    last = ring.gather(np.array([ring.count - 1]))
    assert (last.final, last.terminal, scene.trainer.score.episodes) == (True, False, 0)
    scene.improve(6, "B")
    assert scene.learners(3) == "110"
    assert scene.tick() == [1, 6]
    assert [each.steps for each in scene.trainers.values()] == [2, 2]


def test_a_single_team_learns_on_without_resets_and_is_told_so_once(caplog):
    scene = Scene("A", team_change=2)
    for _ in range(10):
        scene.report(0, ended={0: 1})
        assert not scene.league.advance()
    assert (scene.trainer.steps, scene.trainer.elo) == (9, None)
    assert caplog.text.count("met only team 0") == 1 and scene.side.rating_is_void


def test_a_finished_behavior_gives_up_its_turns_and_stays_an_opponent(caplog):
    scene = Scene("AB", team_change=3)
    scene.tick()
    scene.improve(9)
    scene.trainer.stop_learning()
    assert scene.learners(12) == "1" * 12
    assert scene.tick() == [0, 0] and not caplog.text


def test_once_nobody_learns_every_team_plays_the_finished_policy():
    scene = Scene(team_change=1)
    scene.tick()
    scene.improve(9)
    scene.trainer.stop_learning()
    for _ in range(4):
        assert scene.tick() == [9, 9] and not scene.reset


@pytest.mark.parametrize("seen", [False, True], ids=["lost before a resume", "lost on the way"])
def test_a_learning_team_that_is_gone_loses_its_turn(seen, monkeypatch):
    monkeypatch.setattr(league_module, "LONGEST_ABSENCE", 3)
    scene = Scene(learning_team=1)
    if seen:
        assert scene.learners(5) == "11111"
    assert scene.learners(6, teams=[0]) == "111000"


@pytest.mark.parametrize(
    ("rating", "result", "change"),
    [
        (1200, 1, 0.5),
        (1200, 0.5, 0),
        (1600, 1, 1 / 11),
        (1600, 0, -10 / 11),
        (800, 0.5, 9 / 22),
        (-1e9, 1, 1),
    ],
)
def test_elo_by_hand(rating, result, change):
    snapshot, opponent = Snapshot({}, rating), Snapshot({}, 1200)
    snapshot.score(result, opponent, weight=1)
    assert (snapshot.rating - rating, 1200 - opponent.rating) == pytest.approx((change, change))


@pytest.mark.parametrize(
    ("report", "change"),
    [
        ({"ended": {0: 0.01}}, 0.5),
        ({"ended": {0: 0}}, 0),
        ({"ended": {0: 1}, "group_reward": -3}, -0.5),
        ({"ended": {0: 1}, "interrupted": True}, 0),
        ({"ended": {0: -1}, "group": 1}, 0),  # its groupmate plays on
        ({"ended": {0: 1, 1: 1}, "group": 1}, 0.5 + 1 / (1 + 10 ** (1 / 400))),
    ],
)
def test_a_game_is_rated_by_the_sign_of_each_agents_last_reward(report, change):
    scene = Scene()
    scene.report(0, agents=(0, 1), group=report.get("group", 0))
    scene.report(1)
    scene.side.swap()  # a game that ends right after a swap counts too
    scene.report(0, agents=(), **report)
    scene.report(1, agents=(), ended={0: 1})
    ratings = scene.trainer.elo, scene.side.pool[0].rating
    assert ratings == pytest.approx((1200 + change, 1200 - change), abs=1e-9)


@pytest.mark.parametrize(
    ("team_behaviors", "ratings"),
    [("AA", [1200]), ("AAA", [1200]), ("AB", [1200.5, 1199.5]), ("ABA", [1200.25, 1199.75])],
)
def test_a_win_against_the_latest_policies_moves_rating_only_between_behaviors(
    team_behaviors, ratings
):
    scene = Scene(team_behaviors, play_against_latest_model_ratio=1)
    scene.tick()
    scene.report(0, ended={0: 1})
    assert [each.elo for each in scene.trainers.values()] == ratings


def test_the_rating_tracks_true_skill():
    # A version is 20 points better than the one before, and games are drawn by Elo's own model.
    scene, random, ratings = Scene(), np.random.default_rng(0), []
    scene.tick()
    for version in (4, 0, -4):
        scene.improve(version)
        chance = 1 / (1 + 10 ** (-20 * version / 400))
        for _ in range(30):
            results = np.where(random.random(100) < chance, 1, -1)
            scene.report(0, agents=range(100), ended=dict(enumerate(results)))
        ratings.append(scene.trainer.elo - scene.side.pool[0].rating)
    assert ratings == pytest.approx([80, 0, -80], abs=30)


def play_games(scene, results, arenas=10):
    """Each pair of last rewards ends a game in every arena."""
    for last_rewards in results:
        for team, reward in enumerate(last_rewards):
            scene.report(team, agents=range(arenas), ended=dict.fromkeys(range(arenas), reward))


@pytest.mark.parametrize("results", [[(1, 0), (0, 1)], [(-1, 0)], [(2, 1)] * 3 + [(1, -1)]])
def test_a_rating_that_measures_no_skill_is_void_until_the_game_is_mended(results, caplog):
    scene = Scene()
    play_games(scene, results * 12)
    rating = scene.side.latest.rating
    play_games(scene, results * 4)
    assert scene.side.rating_is_void and scene.side.latest.rating == rating
    assert caplog.text.count("does not measure skill") == 1

    resumed = Scene()
    resumed.side.load_state_dict(scene.side.state_dict())
    play_games(resumed, [(1, -1)] * 4)
    assert resumed.side.rating_is_void
    play_games(resumed, [(1, -1)] * 8)
    assert not resumed.side.rating_is_void and resumed.side.latest.rating > rating


def test_a_game_whose_sides_are_counted_in_different_stretches_keeps_its_rating(caplog):
    scene = Scene()
    play_games(scene, [(1, -1)] * 5)
    for _ in range(6):
        play_games(scene, [(0, 0)] * 11 + [(1, -1)])  # a stretch ends between the two reports
        scene.report(1, agents=range(10), ended=dict.fromkeys(range(10), 0))
        assert not scene.side.rating_is_void
    assert not caplog.text


def test_a_rating_without_opponents_is_void_long_before_the_teams_change():
    scene = Scene("A")
    play_games(scene, [(1,)] * 6)
    assert scene.side.rating_is_void
