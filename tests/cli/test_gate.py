"""`eval`'s measure, its checks and its rows."""

import json

import gymnasium
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium.spaces import Box, Discrete

from rltrain import evaluate
from rltrain.cli.main import main
from rltrain.errors import UsageError
from rltrain.maths.significance import Score
from rltrain.workflows.eval_gate import Gate, Row
from rltrain.workflows.eval_results import Performance
from tests.workflows.runs import Run


class Vault(gymnasium.Env):
    """Action 1 pays 0.9, and opens the vault unless `locks` is 3 or more. Level 9 tells nothing."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, seed=None, options=None):
        self.locks = (options or {}).get("locks", 1)
        return np.ones(1, "f"), {}

    def step(self, action):
        info = {} if self.locks == 9 else {"opened": bool(action) and self.locks < 3}
        return np.ones(1, "f"), 0.9 * action, True, False, info


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("results"), "good", f"python:{__name__}:Vault")
    run.train(max_steps=0)
    (run.path.parent / "untrained.onnx").write_bytes((run.path / "A.onnx").read_bytes())
    run.train({"behaviors.A.hyperparameters.learning_rate": 0.1}, resume=True, max_steps=400)
    return run.path.parent


@pytest.fixture
def command(results, monkeypatch):
    monkeypatch.chdir(results)
    for module in ("main", "options"):  # the log stays pytest's
        monkeypatch.setattr(f"rltrain.cli.{module}.show_logs", lambda debug: None)
    return lambda line: CliRunner().invoke(
        main, ["eval", "--import", __name__, *line.split()], catch_exceptions=False
    )


def test_statistics_are_shown_and_one_can_be_the_score(command):
    assert command("good --measure opened").stdout.splitlines() == [
        "A: mean reward 0.900, std of reward 0.000, over 10 episodes",
        "  Info/opened: 1.000",
        "  Score (opened): 1.000",
    ]
    assert json.loads(command("good --json").stdout)["A"]["statistics"] == {"Info/opened": 1}


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("good --at-least 0.9", 0),
        ("good --at-least 0.95", 3),
        ("good --at-least 0.95 --measure Info/opened", 0),
        ("good --baseline good/A.onnx --sample", 0),
        ("good --baseline untrained.onnx --sample", 0),
        ("untrained.onnx --baseline good --sample", 3),
    ],
)
def test_the_exit_status_tells_whether_the_checks_hold(command, line, status):
    result = command(line + " --json")
    report = json.loads(result.stdout)["A"]
    assert (result.exit_code, report["passed"], report["episodes"]) == (status, not status, 100)


def test_a_broken_level_fails_though_the_mean_of_all_would_pass(command):
    result = command("good --over locks=1,2,3,9 --measure opened --at-least 0.5 --episodes 2")
    assert result.exit_code == 3
    assert result.stdout.splitlines()[-5:] == [
        "  locks  mean reward  opened  result",
        "  1      0.900        1.000   passed",
        "  2      0.900        1.000   passed",
        "  3      0.900        0.000   FAILED: below 0.5",
        "  9      0.900        none    FAILED: the game did not send it",
    ]


def test_a_parameter_that_the_game_ignores_is_pointed_out(command, caplog):
    command("untrained.onnx --sample --over locks=1,3 --over lcoks=1,3")
    assert "Every value of lcoks" in caplog.text
    assert "Every value of locks" not in caplog.text


def test_rows_cover_every_combination_and_outrank_an_override(results):
    over, overrides = {"locks": [1, 3], "guards": [0, 1]}, {"environment_parameters.locks": 9}
    report = evaluate(results / "good", episodes=1, over=over, overrides=overrides)["A"]
    rows = [(*x["parameters"].values(), x["statistics"]["Info/opened"]) for x in report["rows"]]
    assert rows == [(1, 0, 1), (1, 1, 1), (3, 0, 0), (3, 1, 0)]
    assert (report["episodes"], report["statistics"]) == (4, {"Info/opened": 0.5})
    assert "passed" not in report


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("good --measure Opend", "no statistic 'Opend' for A. It sent Info/opened"),
        ("good --over locks", "as in level=1,2,3"),
        ("good --over locks=1,hard", "as in level=1,2,3"),
        ("good --at-least nan", "a finite number"),
        ("good --baseline good --episodes 4", "Raise --episodes"),
        ("good --baseline missing.pt", "missing.pt"),
        ("good --over locks=1 --video a.gif", "--video shows one evaluation"),
        ("good --against random", "needs two teams"),
    ],
)
def test_a_mistake_is_named(command, line, message, caplog):
    assert command(line).exit_code == 2
    assert message in caplog.text


@pytest.mark.parametrize("odds", [0.5, 0.97])
def test_an_equal_model_passes_twenty_rows_and_one_that_is_worse_in_one_does_not(odds):
    random, gate = np.random.default_rng(0), Gate(measure=None, at_least=None, comparisons=20)

    def played(chance):
        mean = random.binomial(100, chance) / 100
        return Performance([mean], Score(mean, mean * (1 - mean), 100), {})

    def passes(chances):
        rows = [Row({"level": n}, played(x), played(odds)) for n, x in enumerate(chances)]
        return gate.report({"A": rows})["A"]["passed"]

    assert sum(passes([odds] * 20) for _ in range(100)) >= 97
    assert sum(passes([odds] * 19 + [odds - 0.35]) for _ in range(20)) <= 2


def test_a_misspelt_parameter_is_noticed_even_if_every_episode_earns_the_same(results, caplog):
    evaluate(results / "good", over={"lock": [1, 3]}, episodes=2)
    assert "Every value of lock gave the very same episodes" in caplog.text
    caplog.clear()
    evaluate(results / "good", over={"locks": [1, 3]}, episodes=2)
    assert "very same" not in caplog.text


def test_the_reward_of_a_model_against_itself_cannot_be_checked(tmp_path):
    run = Run(tmp_path, env="builtin:duel")
    run.train(max_steps=0)
    with pytest.raises(UsageError, match="Add --against"):
        evaluate(run.path, baseline=run.path, episodes=20)
    assert evaluate(run.path, at_least=-1, against="random", episodes=2)["A"]["passed"]
