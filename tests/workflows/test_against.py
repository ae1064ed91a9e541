"""Evaluations and matches against fixed opponents."""

import pytest
from click.testing import CliRunner

from rltrain.cli.main import main
from rltrain.errors import UsageError
from rltrain.workflows.evaluate import evaluate
from rltrain.workflows.match import match
from tests.environments.unity.loop import free_port
from tests.environments.unity.player import play_in_thread
from tests.workflows.runs import Run, behavior
from tests.workflows.test_match import NAME, Bidding

SIDES = {name: {"behavior": "A", "team": n} for n, name in enumerate(Bidding.possible_agents)}


def high(observation):
    return 1


def low(observation):
    return 0


def perfect(observation):
    """Leaves a multiple of 4 stones, in `builtin:duel`."""
    return max((observation["pile"].argmax() + 1) % 4 - 1, 0)


def first_free(observation):
    assert observation["observation"].shape == (3, 3, 2)
    return observation["action_mask"].argmax()


def function(name):
    return f"python:{__name__}:{name}"


def test_each_seat_has_its_own_results(tmp_path):
    run = Run(tmp_path, env=NAME)
    run.config["env_settings"]["agents"] = SIDES
    run.train(max_steps=0)
    # Whatever it bids, it wins as the first against a low bid, and loses as the second to a high.
    weak = evaluate(run.path, against=function("low"), episodes=8)["A"]
    strong = evaluate(run.path, against=function("high"), episodes=8, measure="wins")["A"]
    keys = "team", "wins", "draws", "losses", "episodes", "mean_reward"
    assert [weak["seats"][0][key] for key in keys] == [0, 4, 0, 0, 4, 1]
    assert [strong["seats"][1][key] for key in keys] == [1, 0, 0, 4, 4, -1]
    assert (strong["episodes"], strong["wins"] + strong["losses"]) == (8, 8)
    assert strong["score"] == strong["wins"] / 8

    words = ["eval", str(run.path), "--against", function("low"), "--episodes", "2"]
    line = (
        "as team 0: mean reward 1.000, std of reward 0.000, over 1 episode, won 1, drew 0, lost 0"
    )
    assert line in CliRunner().invoke(main, words).stdout


def test_unlike_teams_take_turns_against_the_opponent(tmp_path):
    run = Run(tmp_path, env="builtin:duel", asymmetric=True)
    run.config["behaviors"] = {"Left": behavior(), "Right": behavior()}
    run.train(max_steps=0)
    reports = evaluate(run.path, against=function("perfect"), episodes=20)
    for team, report in enumerate(reports.values()):
        assert [seat["team"] for seat in report["seats"]] == [team]
        assert (report["wins"], report["draws"] + report["losses"]) == (0, 20)
        assert report["mean_reward"] == -report["losses"] / 20 < 0

    left, right = run.path / "Left.onnx", run.path / "Right.onnx"
    assert list(evaluate(run.path, against=right, episodes=1)) == ["Left"]
    assert list(evaluate(right, against="random", episodes=1)) == ["Right"]
    with pytest.raises(UsageError, match="sets 'Left' against 'Right', but the model has 'Left'"):
        evaluate(left, against=left)


def test_functions_and_random_play_can_have_a_match_without_any_model():
    overrides = {"env_settings.env": "builtin:duel"}
    [game] = match(["random", function("perfect")], games=30, overrides=overrides)["games"]
    assert game["wins"] == 0 < game["losses"]


def test_opponents_keep_to_the_masks_of_a_board_game(tmp_path):
    run = Run(tmp_path, env="pettingzoo:pettingzoo.classic.tictactoe_v3")
    run.train(max_steps=0)
    games = match([str(run.path), "random", function("first_free")], games=6)["games"]
    assert [x["wins"] + x["draws"] + x["losses"] for x in games] == [6] * 3
    # An illegal move would cost its player 1, and pay the other nothing.
    [report] = evaluate(run.path, against="random", episodes=20).values()
    assert report["mean_reward"] == (report["wins"] - report["losses"]) / 20


def by_level(observation):
    """Follows the cue of the stand-in for Unity in level 1, and defies it in level 2."""
    cue = observation[0] if observation[1] == 1 else -observation[0]
    return [cue], int(cue > 0)


def test_the_editor_plays_every_row_and_seat_after_one_press_of_play(tmp_path):
    run = Run(tmp_path, env=None)
    run.config["behaviors"] = {"Sign": behavior(max_steps=0)}
    play_in_thread(port := free_port(), agents=2)
    run.train({"env_settings.editor_port": port})

    play_in_thread(port := free_port(), agents=2, teams=2)
    report = evaluate(
        run.path,
        overrides={"env_settings.editor_port": port},
        against=function("by_level"),
        over={"level": [1, 2]},
        episodes=8,
    )["Sign"]
    hard, easy = report["rows"]
    assert hard["wins"] == 0 == easy["losses"]
    assert min(hard["losses"], easy["wins"]) > 4
