"""What a newcomer does in the first hour."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import rltrain
from rltrain.cli.main import main
from rltrain.workflows.evaluate import evaluate
from tests.workflows.runs import Run

CARTPOLE = Path(__file__).parents[2] / "configs" / "cartpole.yaml"


@pytest.mark.parametrize("trainer", ["sac", "dqn", "td3"])
def test_overriding_the_trainer_alone_is_enough(trainer):
    change = f"behaviors.CartPole.trainer_type={trainer}"
    result = CliRunner().invoke(main, ["check", str(CARTPOLE), "--json", "--set", change])

    assert json.loads(result.stdout)["behaviors"]["CartPole"]["trainer_type"] == trainer
    assert f"lambd: is ignored: {trainer} has no such setting" in result.stderr


def test_a_run_without_an_update_says_so(tmp_path, caplog):
    Run(tmp_path).train(max_steps=10)
    assert "A was never updated" in caplog.text
    caplog.clear()
    Run(tmp_path, "longer").train()
    assert "never updated" not in caplog.text


def test_a_recording_is_not_overwritten_unasked(tmp_path):
    (demo := tmp_path / "mine.demo").write_bytes(b"played by hand")
    result = CliRunner().invoke(main, ["record", str(tmp_path), "-o", str(demo)])
    assert (result.exit_code, demo.read_bytes()) == (2, b"played by hand")
    assert "--force" in result.stderr


def test_both_players_of_a_turn_based_game_are_scored(tmp_path):
    rltrain.train(
        {
            "behaviors": {"player": {"max_steps": 0}},
            "env_settings": {
                "env": "pettingzoo:pettingzoo.classic.tictactoe_v3",
                "num_envs": 8,
                "seed": 1,
            },
            "checkpoint_settings": {"results_dir": str(tmp_path), "run_id": "game"},
        }
    )
    # An untrained policy's game against itself has a winner and a loser.
    assert evaluate(tmp_path / "game", episodes=8) == {
        "player": {"episodes": 8, "mean_reward": 0, "std_reward": 1, "statistics": {}}
    }
