"""A game's own statistic as the measure of the best model, of stopping and of lessons."""

import logging
from unittest.mock import Mock

import gymnasium
import pytest

from rltrain.config.behavior import BehaviorSettings
from rltrain.config.measures import check_measure
from rltrain.errors import UsageError
from rltrain.models.saved_model import open_model
from rltrain.specs import Statistic
from rltrain.training.evaluation import evaluator
from rltrain.training.reporter import Reporter
from rltrain.training.trainers.game_statistics import GameStatistics
from tests.workflows.runs import Run
from tests.workflows.scripted_tasks import Probe


class Laps(Probe):
    """One step to an episode. Its reward only rises, while `laps` follows a list."""

    def __init__(self, laps=(0,), each=1):
        super().__init__()
        self.laps, self.each = laps, each

    def step(self, action):
        laps = self.laps[min(self.steps // self.each, len(self.laps) - 1)]
        info = {"fuel": 7} if laps is None else {"laps": laps, "fuel": 7}
        return super().step(action)[0], self.steps, True, False, info


gymnasium.register("Laps-v0", Laps)


def racing(tmp_path, laps, in_training, measure="laps"):
    """Its evaluations, at steps 20, 40 and so on, count these laps."""
    run = Run(tmp_path, env="gym:Laps-v0", laps=laps, each=20 if in_training else 5)
    evaluation = {"interval": 20, "episodes": 4, "measure": measure, "in_training": in_training}
    run.config["behaviors"]["A"]["evaluation"] = evaluation
    return run


def with_lesson(run, **criteria):
    first = {"name": "a", "value": 0, "completion_criteria": {"behavior": "A", **criteria}}
    lessons = [first, {"name": "b", "value": 1}]
    run.config["environment_parameters"] = {"level": {"curriculum": lessons}}
    return run


@pytest.mark.parametrize("in_training", [False, True])
def test_a_statistic_picks_the_best_model_against_the_reward(tmp_path, caplog, in_training):
    caplog.set_level(logging.INFO, "rltrain")
    run = racing(tmp_path, [1, 5, 2], in_training)
    run.train(max_steps=60)
    assert run.curve("Evaluation/laps") == [(20, 1), (40, 5), (60, 2)]
    assert "It is the best one, of step 40" in caplog.text
    assert "A. The game's statistics: Info/laps" in caplog.text


@pytest.mark.parametrize(("best", "last", "shipped"), [(1, 0, "best"), (0, 1, "last")])
def test_a_lead_that_may_be_chance_is_settled_by_longer_play(
    tmp_path, caplog, monkeypatch, best, last, shipped
):
    caplog.set_level(logging.INFO, "rltrain")
    monkeypatch.setattr(evaluator, "REMATCH_SHARE", 0.25)  # which affords 8 episodes
    # An evaluation plays one episode more than it counts.
    laps = [1, 1, 1, 0, 0] + [0, 0, 0, 1, 0] + [best] * 9 + [last] * 9
    run = racing(tmp_path, [0], in_training=False)
    run.train({"behaviors.A.evaluation.env_kwargs": {"laps": laps}}, max_steps=40)
    assert "In a longer evaluation" in caplog.text
    assert f"It is the {shipped} one" in caplog.text


def test_stop_score_is_a_target_for_the_measure(tmp_path):
    summary = racing(tmp_path, [1, 3, 9], in_training=True).train(stop={"score": 3})
    assert (summary["stopped_because"], summary["behaviors"]["A"]["steps"]) == ("reward", 40)


def test_a_lesson_ends_by_a_statistic_across_a_resume(tmp_path):
    run = Run(tmp_path, env="gym:Laps-v0", laps=[2])
    with_lesson(run, measure="laps", threshold=1, min_lesson_length=30)
    run.train(max_steps=20)
    assert run.log("manifest")["lessons"] == {"level": 0}
    run.train(resume=True, max_steps=30)
    assert run.log("manifest")["lessons"] == {"level": 1}


def test_a_lesson_by_a_statistic_does_not_end_by_the_reward(tmp_path):
    run = with_lesson(Run(tmp_path, env="gym:Laps-v0"), measure="laps", threshold=1)
    run.train(max_steps=20)
    assert run.log("manifest")["lessons"] == {"level": 0}


@pytest.mark.parametrize("place", ["evaluation", "training", "lesson"])
def test_a_name_that_is_never_sent_is_refused_with_those_that_are(tmp_path, place):
    run = racing(tmp_path, [0], place == "training", "reward" if place == "lesson" else "Lap")
    if place == "lesson":
        with_lesson(run, measure="Lap")
    with pytest.raises(UsageError, match=r"'Lap' for .* It sent Info/fuel, Info/laps"):
        run.train(max_steps=10_000)
    assert run.checkpoint().steps <= 100


def test_a_statistic_may_first_come_after_an_evaluation(tmp_path):
    run = Run(tmp_path, env="gym:Laps-v0", laps=[None, 3], each=8)
    run.train(max_steps=12, evaluation={"interval": 4, "episodes": 4, "measure": "laps"})
    assert run.curve("Evaluation/laps")[-1] == (12, 3)


def test_a_statistic_may_be_sent_only_in_the_task_of_evaluation(tmp_path):
    run = Run(tmp_path, env="gym:Laps-v0", laps=[None])
    run.train(max_steps=4, evaluation={"measure": "laps", "env_kwargs": {"laps": [3]}})
    assert run.curve("Evaluation/laps") == [(4, 3)]


def test_a_later_lesson_may_go_by_a_statistic_that_has_yet_to_come(tmp_path):
    run = with_lesson(Run(tmp_path, env="gym:Laps-v0"), measure="Boss/Beaten")
    lessons = run.config["environment_parameters"]["level"]["curriculum"]
    criteria = {"behavior": "A", "measure": "laps", "threshold": 1}
    lessons.insert(0, {"name": "easy", "value": 0, "completion_criteria": criteria})
    assert run.train(max_steps=110)["stopped_because"] == "max_steps"


def test_a_statistic_of_an_earlier_launch_is_not_refused(tmp_path):
    run = Run(tmp_path, env="gym:Laps-v0", laps=[None, 0], each=10)
    with_lesson(run, measure="laps", threshold=1).train(max_steps=15)
    assert run.train(resume=True, max_steps=20)["stopped_because"] == "max_steps"


def test_an_evaluation_that_adds_nothing_to_a_sum_scores_zero(tmp_path, monkeypatch):
    add = GameStatistics.add
    monkeypatch.setattr(
        GameStatistics, "add", lambda game, _: add(game, Statistic("Won", 1, "sum"))
    )
    run = racing(tmp_path, [0], in_training=False, measure="Won")
    run.train(max_steps=20)
    assert run.curve("Evaluation/Won") == [(20, 0)]


def test_statistics_of_the_whole_game_are_listed_once_for_all_behaviors():
    reporter = Reporter(None, None, console := Mock(), None, None, None, None, read_only=True)
    trainers = {
        name: Mock(settings=BehaviorSettings(), score=Mock(game=GameStatistics())) for name in "AB"
    }
    for name, trainer in trainers.items():
        trainer.score.game.add(Statistic("Goals", 1, "sum"))
        trainer.score.game.add(Statistic("Own", 1, "mean", name))
    for name in "ABABBB":  # A rests at the end, as when teams take turns
        reporter._list_game_statistics(trainers[name], {"Goals": 1, "Own": 1})
    listed = [call.args[1] for call in console.list_statistics.call_args_list]
    assert ["Goals" in each for each in listed] == [True, False, True, False, True, True]
    assert all("Own" in each for each in listed)


@pytest.mark.parametrize(
    ("aggregation", "values", "expected"),
    [
        ("mean", [1, 0], [1, 0]),
        ("mean", [1, 2, 3, 6], [1.5, 4.5]),
        ("mean", [4], [None, 4]),
        ("sum", [1, 1, 1], [1, 2]),
        ("sum", [float("nan")], [0, 0]),
    ],
)
def test_two_episodes_share_what_was_sent(aggregation, values, expected):
    game = GameStatistics()
    game.watch(["Coins"])
    for value in values:
        game.add(Statistic("Coins", value, aggregation))
        game.add(Statistic("Other", 9, aggregation))
    assert game.end_episodes(2) == {"Coins": expected}


def test_a_simultaneous_run_does_not_log_each_snapshot(tmp_path, caplog):
    caplog.set_level(logging.INFO, "rltrain")
    run = Run(tmp_path, env="python:tests.training.rival_games:RockPaperScissors")
    run.train(
        self_play={"simultaneous": True, "save_steps": 100, "swap_steps": 20},
        evaluation={},
        max_steps=600,
    )
    assert run.curve("Evaluation/ELO")
    assert "Evaluation at step" not in caplog.text


def test_a_command_says_which_file_and_step_a_run_stands_for(tmp_path, caplog):
    run = racing(tmp_path, [1, 5, 2], in_training=False)
    run.train(max_steps=60)
    caplog.set_level(logging.INFO, "rltrain")
    open_model(run.path)
    assert caplog.messages[-1] == f"The model of A is {run.path / 'A' / 'best.pt'}, of step 40."


def test_a_slip_in_a_fixed_word_is_refused_before_the_game_starts():
    check = check_measure("reward", "elo")
    assert all(map(check, ["rewrad", "progress", " "]))
    assert not any(map(check, ["reward", "Progress", "Goal/Won", "laps"]))
