"""Self-play in which all teams learn at once, in a game that the higher bid wins."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from rltrain.environments.interface import Environment, EnvironmentClosed, News
from rltrain.errors import UsageError
from rltrain.maths.ratings import SCALE, VERSION_DEVIATION, Tally, fit_ratings
from rltrain.specs import Decisions, Endings, Steps
from rltrain.training.evaluation.best_model import BestModels
from rltrain.training.self_play.seating import SeatingReport, excess_rewards
from rltrain.training.sources import EnvironmentSource
from rltrain.training.timer import RunTimer
from rltrain.training.trainers.off_policy import ReplayTrainer
from rltrain.training.trainers.on_policy import OnPolicyTrainer
from tests.support import algorithm_for, spec_of
from tests.workflows.runs import Run, behavior

SPEC = spec_of(branches=())
NEVER = 10**9
GAME = "python:tests.training.rival_games:RockPaperScissors"


class Arenas(Environment):
    """Arena n's games take n + 2 steps. The higher last bid, with team 0's `bonus`, wins."""

    def __init__(self, behaviors, bonus, prize, count=4):
        self.specs, self.behaviors = dict.fromkeys(behaviors, SPEC), behaviors
        self.bonus, self.prize, self.arenas = bonus, prize, np.arange(count)
        self.time, self.bids = 0, []  # by step, [team, arena] in hundredths

    def poll(self):
        over = self.arenas[self.time % (self.arenas + 2) == 0] if self.time else self.arenas[:0]
        last = self.bids[-1] if self.bids else np.zeros((2, len(self.arenas)))
        lead, steps = (last[0] + self.bonus - last[1])[over], []
        for team, name in enumerate(self.behaviors):
            results = np.sign(lead) * (1 - 2 * team)
            rewards = np.where(results > 0, self.prize, results)
            seen = [np.zeros((len(over), 3))]
            endings = Endings.of(SPEC, 2 * over + team, seen, rewards, [False] * len(over))
            seen = [np.zeros((len(self.arenas), 3))]
            decisions = Decisions.of(SPEC, 2 * self.arenas + team, seen, 0 * self.arenas)
            steps.append(Steps(name, team, endings, decisions))
        return News(steps)

    def send(self, actions):
        self.bids.append(np.round([100 * each.continuous[:, 0] for each in actions]))
        self.time += 1

    def reset(self): ...
    def set_parameters(self, parameters): ...
    def close(self): ...


class Scene:
    """Each policy bids its version, which is 0 for its first snapshot."""

    def __init__(self, behaviors="AA", bonus=0, prize=1, **self_play):
        rules = {"simultaneous": True, "save_steps": NEVER, "swap_steps": 20} | self_play
        self.game = Arenas(behaviors, bonus, prize)
        self.source, self.trainers = EnvironmentSource(self.game, 1, RunTimer(0, {}), False), {}
        for name in dict.fromkeys(behaviors):
            network = {"deterministic": True, "hidden_units": 4}
            algorithm = algorithm_for(SPEC, self_play=rules, network_settings=network)
            self.trainers[name] = trainer = OnPolicyTrainer(name, algorithm, None)
            trainer.play_simultaneously({})
            self.improve(0, name)
            trainer.simultaneous_play.draw()  # which takes the first snapshot
            self.source.add_trainer(name, trainer)
        self.trainer = self.trainers["A"]
        self.side = self.trainer.simultaneous_play

    @torch.no_grad()
    def improve(self, version, name="A"):
        mean = self.trainers[name].policy.mean
        mean.weight.zero_()
        mean.bias.fill_(3 * version / 100)

    def play(self, steps):
        for _ in range(steps):
            self.source.collect(lambda: None)
        return np.array(self.game.bids)


@pytest.mark.parametrize("ratio", [0.5, 0.8])
def test_opponents_get_their_share_of_whole_games_in_both_seats_and_the_rest_is_learned(ratio):
    scene = Scene(play_against_latest_model_ratio=ratio)
    scene.improve(5)
    is_snapshot = scene.play(600) == 0  # [steps, team, arena]
    assert is_snapshot.mean((0, 2)) == pytest.approx([(1 - ratio) / 2] * 2, abs=0.03)
    assert not is_snapshot.all(1).any()
    for arena in range(4):
        games = is_snapshot[:, :, arena].reshape(-1, arena + 2, 2)
        assert (games.all(1) == games.any(1)).all()

    assert scene.trainer.steps == np.count_nonzero(~is_snapshot[:-1])
    rows = scene.trainer.ring.gather(np.arange(scene.trainer.ring.count))
    assert rows.continuous[~rows.final] == pytest.approx(0.05)


def test_without_a_share_for_opponents_the_policy_meets_only_itself_and_has_no_rating():
    scene = Scene(play_against_latest_model_ratio=1)
    scene.improve(5)
    assert (scene.play(50) == 5).all()
    assert scene.trainer.elo is None


def test_the_rating_follows_strength_from_the_first_policy_and_knows_the_best():
    scene, ratings = Scene(save_steps=300), []
    for version in (1, 2, 3, 4, -9, -9):
        scene.improve(version)
        newest = scene.side.newest
        while scene.side.newest == newest:
            scene.play(1)
        ratings.append(scene.trainer.elo)
    assert scene.side.pool[0].rating == 1200
    assert 1200 < ratings[0] < ratings[3]
    assert ratings[-1] < ratings[0]
    assert scene.side.best in (3, 4)
    assert scene.side.best_is_better


def test_unequal_roles_are_rated_against_their_own_past():
    """B loses every game against the live A, which must not lower its rating."""
    scene = Scene("AB", save_steps=300)
    scene.improve(5, "A")
    scene.improve(3, "B")
    scene.play(300)
    assert scene.trainers["A"].elo > 1300  # its first policy loses to the live B
    assert scene.trainers["B"].elo == pytest.approx(1200)  # both lose, so nothing tells them apart
    assert min(each.steps for each in scene.trainers.values()) > 800


def test_opponents_that_still_win_are_drawn_oftener_and_the_beaten_leave_the_pool_first():
    side = Scene(save_steps=1, window=4).side
    for _ in range(3):
        side.learner.add_steps(10)
        side.add_results(0, [0])
    side.add_results(1, [-1])
    side.add_results(2, [1])
    # The live policy's scores are 0.5, 0.25, 0.75 and 0.5.
    weights = np.array([0.25, 0.5625, 0.0625, 0.25]) + 0.03
    drawn = np.bincount([side.draw()[0] for _ in range(3000)]) / 3000
    assert drawn == pytest.approx(weights / weights.sum(), abs=0.03)
    side.learner.add_steps(10)
    side.add_results(0, [1] * 20)
    assert side.state_dict()["record"]["numbers"] == [0, 1, 3, 4]


def test_a_version_without_games_is_rated_as_the_one_before_and_the_prior_is_as_worked_by_hand():
    values = fit_ratings(3, [Tally(1, 0, 10, 0, 0)], versions=3).values
    assert values[2] == pytest.approx(values[1])
    # The prior's pull on the lead equals the points that were won beyond those expected.
    lead = (values[1] - values[0]) / SCALE
    assert lead * (SCALE / VERSION_DEVIATION) ** 2 == pytest.approx(10 / (1 + np.exp(lead)))


@pytest.mark.parametrize(("zero_sum", "learned"), [(True, {0.75, -0.75}), (False, {0.5, -1})])
def test_a_loss_that_costs_more_than_a_win_pays_is_evened_out_for_learning_alone(zero_sum, learned):
    scene = Scene(bonus=1, prize=0.5, zero_sum=zero_sum)
    scene.play(30)
    rows = scene.trainer.ring.gather(np.arange(scene.trainer.ring.count))
    assert set((rows.reward + rows.group_reward).tolist()) == {0, *learned}
    assert set(scene.trainer.score.returns) == {0.5, -1}


def test_only_teams_that_truly_end_together_in_one_copy_have_an_excess():
    def ending(team, rewards, cut_off=False):
        seen, flags = [np.zeros((len(rewards), 3))], [cut_off] * len(rewards)
        endings = Endings.of(SPEC, list(rewards), seen, list(rewards.values()), flags)
        return Steps("A", team, endings, Decisions.empty(SPEC))

    far = 1 << 32
    assert excess_rewards([ending(0, {0: 1, 2: 0, far: 9}), ending(1, {1: -1})]) == {0: -0.25}
    assert excess_rewards([ending(0, {0: 1}), ending(1, {1: 1}, cut_off=True)]) == {}


RULES = {"simultaneous": True, "save_steps": 20, "swap_steps": 5}


@pytest.mark.parametrize("threaded", [False, True])
def test_a_run_meets_its_fixed_opponents_and_resumes_with_its_record(threaded, tmp_path):
    earlier, run = Run(tmp_path, "earlier", GAME), Run(tmp_path, env=GAME)
    earlier.train(max_steps=1)
    fixed = ["random", "python:tests.training.rival_games:rock", str(earlier.path / "A.onnx")]
    rules = RULES | {"opponents": fixed, "window": 1}
    run.train(self_play=rules, max_steps=1200, threaded=threaded)
    first = run.checkpoint().progress["self_play"]["record"]
    assert {opponent for _, opponent, *_ in first["games"]} > set(fixed)

    run.train(self_play=rules, max_steps=1500, threaded=threaded, resume=True)
    second = run.checkpoint().progress["self_play"]["record"]
    assert second["games"][: len(first["games"]) - 3] == first["games"][:-3]
    assert len(second["curve"]) > len(first["curve"])
    assert run.curve("Self-play/ELO")


def test_a_run_that_took_turns_may_go_on_with_all_teams_at_once_and_back(tmp_path):
    run = Run(tmp_path, env="builtin:duel")
    memory = {"hidden_units": 8, "memory": {"sequence_length": 2, "memory_size": 4}}
    run.config["behaviors"]["A"] = behavior(network_settings=memory)
    for number, rules in enumerate([{}, RULES, {}]):
        summary = run.train(self_play=rules, max_steps=150 * (number + 1), resume=number > 0)
        assert ("record" in run.checkpoint().progress["self_play"]) == (rules is RULES)
    assert summary["behaviors"]["A"]["steps"] >= 450


def test_an_opponent_of_another_game_is_refused_with_both_shapes(tmp_path):
    other, run = Run(tmp_path, "other"), Run(tmp_path, env=GAME)
    other.train(max_steps=1)
    with pytest.raises(UsageError, match=r"does not fit the game\. It has .*, but 'A' has"):
        run.train(self_play={"opponents": [str(other.path)]})


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"opponents": ["random"], "simultaneous": False}, "needs `simultaneous: true`"),
        ({"zero_sum": True}, "needs `simultaneous: true`"),
        ({"opponents": ["random"], "play_against_latest_model_ratio": 1}, "leaves no games"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(rules, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        Run(tmp_path, env=GAME).train(self_play=rules)


def test_many_turn_based_games_are_not_taken_for_a_lone_team_before_the_second_has_moved():
    scene = Scene()
    scene.game.arenas, scene.game.behaviors = np.arange(50), "A"
    scene.game.send = lambda actions: None
    scene.play(3)
    assert scene.trainer.elo == 1200


def test_a_lone_team_has_no_rating_though_a_worker_plays_it(tmp_path):
    run = Run(tmp_path, env=GAME)
    run.config["env_settings"]["agents"] = {f"player_{n}": {"team": 0} for n in (0, 1)}
    run.train(self_play=RULES, threaded=True)
    assert run.checkpoint().progress["self_play"]["rating_is_void"]


def test_opponents_give_up_the_seats_of_games_that_never_end():
    scene = Scene("AB", swap_steps=1)
    scene.play(2)
    poll, restarts = scene.game.poll, [[0]]
    scene.game.poll = lambda: News(
        [steps._replace(endings=Endings.empty(SPEC)) for steps in poll().steps],
        restarts.pop() if restarts else (),
    )
    scene.play(100)
    assert min(each.steps for each in scene.trainers.values()) > 100


def test_teams_take_turns_though_a_behavior_plays_in_only_one_of_them():
    matchmaker, teams = Scene("AB").source._matchmaker, []
    matchmaker.add_report(SeatingReport(0, {("A", 0), ("A", 1), ("B", 0)}))
    for _ in range(6):
        matchmaker._begin_round()
        teams.append(matchmaker.round.team)
    assert sorted(teams) == [0, 0, 0, 1, 1, 1]


def test_a_snapshot_explores_as_the_live_policy_does_so_equal_weights_are_rated_alike():
    rules = {"simultaneous": True, "save_steps": 400, "swap_steps": 20}
    hyper = {"buffer_init_steps": 0, "buffer_size": 4000}
    algorithm = algorithm_for(SPEC, trainer_type="td3", self_play=rules, hyperparameters=hyper)
    with torch.no_grad():  # so that it bids the most, and exploring can only lower its bid
        for name, weights in algorithm.policy.named_parameters():
            weights.fill_(20 if name.endswith("bias") else 0)
    trainer = ReplayTrainer("A", algorithm, None)
    trainer.play_simultaneously({})
    source = EnvironmentSource(Arenas("AA", 0, 1), 1, RunTimer(0, {}), False)
    source.add_trainer("A", trainer)
    for _ in range(400):
        source.collect(lambda: None)
    assert trainer.simultaneous_play.newest > 3
    assert trainer.elo == pytest.approx(1200, abs=100)


def test_a_new_lesson_s_best_model_is_not_shipped_on_the_strength_of_an_earlier_snapshot():
    scene, curriculum = Scene(save_steps=300), SimpleNamespace(lessons={"level": 0})
    checkpointer = SimpleNamespace(store=SimpleNamespace(folder=None), save_best=lambda _: True)
    models = BestModels(checkpointer, curriculum)
    for number, version in enumerate((1, 2, 3, 4, -9, -9, -9, -9)):
        curriculum.lessons = {"level": int(number > 5)}
        scene.improve(version)
        newest = scene.side.newest
        while scene.side.newest == newest:
            scene.play(1)
        models.add_rating(scene.trainer, scene.trainer.elo)
    assert not scene.trainer.score.evaluations.best_is_better  # its weights are the latest ones


def test_inference_needs_no_opponents(tmp_path, monkeypatch):
    run = Run(tmp_path, env=GAME)
    run.train(self_play=RULES, max_steps=2)
    rules = {"opponents": [str(tmp_path / "gone.onnx")]}
    monkeypatch.setattr(EnvironmentSource, "collect", Mock(side_effect=EnvironmentClosed))
    assert run.train(self_play=rules, resume=True, inference=True)["behaviors"]["A"]["steps"] == 2
