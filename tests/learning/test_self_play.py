"""ML-Agents' own checks of self-play, and two games in which the teams really meet."""

from collections import defaultdict
from functools import cache
from pathlib import Path
from statistics import fmean, median

import numpy as np
import pytest
import torch
import yaml

import rltrain
from rltrain.models.saved_model import open_model
from rltrain.training.actor import Actor
from tests.learning.harness import SEEDS
from tests.learning.test_ppo import ppo
from tests.training.rival_games import exploitability

pytestmark = pytest.mark.learn

# The behaviours, their number of branches, the settings of self-play, and the steps.
ROWS = {
    "symmetric": (["A"], 0, (1, 2000, 2000, 10_000), 5000),
    "asymmetric": (["A", "B"], 1, (1, 10_000, 10_000, 400), 4000),
}
CONTROLS = {
    "never refreshed": (["A"], 1, (1, 2000, 4000, 10_000), 2500),
    "only the first snapshot": (["A", "B"], 0, (0, 5000, 5000, 2000), 3000),
}
SETTINGS = "play_against_latest_model_ratio", "save_steps", "swap_steps", "team_change"


def example(name):
    return yaml.safe_load((Path(__file__).parents[2] / "configs" / f"{name}.yaml").read_text())


def train(config, seed, results):
    place = {"results_dir": str(results), "run_id": str(seed)}
    rltrain.train(config | {"checkpoint_settings": place}, overrides={"env_settings.seed": seed})
    return results / str(seed)


def team_scores(row, seed, results, last=100):
    """Of each team's last episodes as it played them, since opponents are never evaluated."""
    names, branches, self_play, steps = row
    returns, step = defaultdict(list), Actor.step

    def watched(actor, news, *others):
        report = actor.report
        actor.report = lambda ended: (returns[news.team].extend(ended.reward), report(ended))
        actions, actor.report = step(actor, news, *others), report
        return actions

    behavior = ppo() | {"self_play": dict(zip(SETTINGS, self_play, strict=True))}
    keywords = {"behaviors": names, "teams": 2, "branches": branches}
    config = {
        "behaviors": dict.fromkeys(names, behavior | {"max_steps": steps}),
        "env_settings": {"env": "builtin:simple", "env_kwargs": keywords},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Actor, "step", watched)
        train(config, seed, results)
    scores = sorted(fmean(each[-last:]) for each in returns.values())
    print(f"seed {seed}: {scores}")
    return scores


@pytest.mark.parametrize("name", ROWS)
def test_both_teams_learn(name, tmp_path):
    worse, _ = np.transpose([team_scores(ROWS[name], seed, tmp_path) for seed in SEEDS])
    assert sum(worse > 0.9) >= 4


@pytest.mark.parametrize("name", CONTROLS)
def test_a_frozen_opponent_stays_behind(name, tmp_path):
    # An untrained team's episodes are long: 100 would reach back to its own turn at learning.
    scores = [team_scores(CONTROLS[name], seed, tmp_path, last=20) for seed in SEEDS]
    worse, better = np.transpose(scores)
    assert sum(better > 0.9) >= 4
    assert max(worse) < 0.9


LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def has_lost(board):
    """A board has 1 for the marks of the player to move, and -1 for the other's."""
    return any(all(board[cell] == -1 for cell in line) for line in LINES)


def after(board, move):
    return tuple(-1 if cell == move else -mark for cell, mark in enumerate(board))


@cache
def best_moves(board):
    """The value of a position under perfect play, and the moves that keep it."""
    if has_lost(board) or all(board):
        return -has_lost(board), []
    values = {cell: -best_moves(after(board, cell))[0] for cell in range(9) if not board[cell]}
    best = max(values.values())
    return best, [cell for cell, value in values.items() if value == best]


def chance_of_losing(model, board, is_to_move):
    """Exactly, against perfect play that takes any of its best moves alike."""
    if has_lost(board) or all(board):
        return float(is_to_move and has_lost(board))
    moves = best_moves(board)[1]
    if is_to_move:
        marks = np.reshape(board, (3, 3))
        seen = {
            "observation": np.stack([marks == 1, marks == -1], 2),
            "action_mask": marks.ravel() == 0,
        }
        moves = [int(model.predict({key: x.astype(np.int8) for key, x in seen.items()})[0])]
    return fmean(chance_of_losing(model, after(board, move), not is_to_move) for move in moves)


def test_it_does_not_lose_tictactoe_to_perfect_play_from_either_seat(tmp_path):
    def lost(seed, steps):
        config = example("self_play_tictactoe")
        config["behaviors"]["player"]["max_steps"] = steps
        model = rltrain.load(train(config, seed, tmp_path / str(steps)) / "player.onnx")
        return max(chance_of_losing(model, (0,) * 9, first) for first in (True, False))

    assert lost(1, steps=100) > 0.3
    chances = [lost(seed, steps=240_000) for seed in SEEDS[:3]]
    print(chances)
    assert median(chances) < 0.01


def exploitabilities(seed, results, **changes):
    """Of each checkpoint in the second half of a run of rock, paper, scissors."""
    config = example("self_play_tictactoe")
    config["env_settings"]["env"] = "python:tests.training.rival_games:RockPaperScissors"
    player = config["behaviors"]["player"]
    player |= {"max_steps": 60_000, "checkpoint_interval": 6000, "keep_checkpoints": 5}
    for block, settings in changes.items():
        player[block] |= settings
    for path in train(config, seed, results).glob("player/player-*.pt"):
        policy = open_model(path).policy()
        features, _ = policy.perceive([torch.ones(1, 1)], torch.zeros(1, 0))
        yield exploitability(policy.logits(features)[0].softmax(0).numpy(force=True))


def test_play_does_not_go_round_in_circles_as_plain_mirror_play_does(tmp_path):
    mirror = {
        "hyperparameters": {"beta": 0.005},
        "self_play": {"play_against_latest_model_ratio": 1},
    }
    sound = [fmean(exploitabilities(seed, tmp_path / "sound")) for seed in SEEDS]
    plain = [fmean(exploitabilities(seed, tmp_path / "plain", **mirror)) for seed in SEEDS]
    print(sound, plain)
    assert max(sound) < 0.1  # even odds have 0.25, and a pure strategy at least that
    assert min(plain) > 0.2
