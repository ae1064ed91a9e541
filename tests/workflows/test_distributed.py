"""Whole runs whose agents are played in other threads and processes."""

import subprocess
import sys
from contextlib import closing, nullcontext
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from rltrain.config.hyperparameters import ApexDQNSettings
from rltrain.config.loading import load_settings
from rltrain.config.settings import EnvSettings
from rltrain.environments.manager import open_environment
from rltrain.errors import RunError, UsageError
from rltrain.experience.rollouts import Rollout
from rltrain.training.distributed import placement, pool
from rltrain.training.distributed.collector import Collector
from rltrain.training.distributed.messages import RolloutRequest
from rltrain.training.distributed.shared_weights import SharedWeights
from rltrain.training.distributed.worker import RolloutWorker, WorkerTrainer
from rltrain.training.self_play.base import Snapshot
from rltrain.training.trainers.off_policy import ReplayTrainer
from rltrain.training.trainers.on_policy import OnPolicyTrainer
from rltrain.workflows.evaluate import evaluate
from tests.processes.fake_clock import ManualClock
from tests.rewards.experts import walk_expert
from tests.support import Crowd, algorithm_for, spec_of
from tests.workflows.failing_once import PRIZES
from tests.workflows.runs import Run, behavior
from tests.workflows.test_teams import LSTM, duel

MOODY = "gym:tests.workflows.failing_once:FailingOnceActor-v0"
APEX = {"batch_size": 8, "buffer_size": 500, "buffer_init_steps": 20, "refresh_steps": 20}


class InThread(placement.InProcessWorker):
    """Stands in for a process, which would take seconds to import torch."""

    def __init__(self, make, *arguments):
        super().__init__(make(*arguments))


@pytest.fixture
def threads(monkeypatch):
    monkeypatch.setattr(placement, "Child", InThread)
    monkeypatch.setattr("rltrain.training.distributed.worker.computing", nullcontext)


def with_trainer(run, trainer, hyperparameters, workers, **settings):
    run.config["behaviors"]["A"] = behavior(
        trainer_type=trainer, hyperparameters=hyperparameters, **settings
    )
    run.config["env_settings"]["num_workers"] = workers
    return run


def test_a3c_with_one_worker_equals_a2c(tmp_path):
    settings = {"max_steps": 500, "network_settings": {"hidden_units": 8, "normalize": True}}
    runs = [
        with_trainer(
            Run(tmp_path, name, "gym:CartPole-v1"), name, {"batch_size": 8}, workers, **settings
        )
        for name, workers in (("a2c", 0), ("a3c", 1))
    ]
    before = set(psutil.Process().children())
    a2c, a3c = (run.train({"env_settings.num_envs": 3})["behaviors"] for run in runs)
    assert a2c == a3c
    assert a2c["A"]["gradient_steps"] > 50
    assert runs[0].weights(prefix="") == runs[1].weights(prefix="")
    assert not (runs[1].path / "run_logs" / "shared-weights").exists()
    left = set(psutil.Process().children()) - before
    assert [each for each in left if "guard" not in each.cmdline()[-1]] == []


def test_workers_move_one_set_of_weights_with_one_optimizer_state(tmp_path):
    main, first, second, alone = (algorithm_for(spec_of(), trainer_type="a3c") for _ in range(4))
    shared_weights = SharedWeights(main, tmp_path / "weights")
    for worker in (first, second):
        SharedWeights(worker, tmp_path / "weights").join()
    gradients = torch.randn(2, len(main.optimizer.flat))
    for worker, gradient in zip((first, second), gradients, strict=True):
        worker.optimizer.apply_gradient(gradient, 0.1)
        alone.optimizer.apply_gradient(gradient, 0.1)
    shared_weights.fetch()

    for each in (main, second):
        torch.testing.assert_close(each.state_dict(), alone.state_dict(), rtol=0, atol=0)
    assert not first.optimizer.flat.equal(alone.optimizer.flat)  # it plays on with its own copy


def test_a_worker_finds_its_demo_after_its_environment_changes_directory(tmp_path, monkeypatch):
    (assets := tmp_path / "assets").mkdir()
    walk_expert(tmp_path / "expert.demo", episodes=2, branches=1)
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    monkeypatch.chdir(tmp_path)
    run = with_trainer(Run(tmp_path, env=MOODY, directory=str(assets)), "a3c", {"batch_size": 8}, 1)
    found = run.train(reward_signals={"gail": {"demo_path": "expert.demo"}})["behaviors"]["A"]
    assert found["gradient_steps"]


def test_a_replacement_starts_in_the_directory_in_which_the_run_began(
    tmp_path, threads, monkeypatch
):
    started_in, open_worker = [], placement.open_worker

    def note_directory(*arguments):
        started_in.append(Path.cwd())
        return open_worker(*arguments)

    monkeypatch.setattr(placement, "open_worker", note_directory)
    # With fewer workers than copies, evaluation runs in this process, and changes its directory.
    evaluation = {"interval": 20, "episodes": 1, "env_kwargs": {"directory": str(tmp_path)}}
    failing_run(tmp_path, "raise", at=30).train({"env_settings.num_envs": 2}, evaluation=evaluation)
    assert started_in == [Path.cwd()] * 2


def test_each_apex_actor_explores_at_its_own_fixed_rate():
    chances = [ApexDQNSettings().for_worker(n, 8).exploration_final_eps for n in range(8)]
    assert chances[:3] == pytest.approx([0.4, 0.16, 0.064])
    assert chances[-1] == pytest.approx(0.000655, rel=1e-3)
    lone = ApexDQNSettings().for_worker(0, 1)
    assert lone.exploration_initial_eps == lone.exploration_final_eps == 0.4


@pytest.mark.parametrize("kind", ["apex_dqn", "apex_ddpg"])
def test_an_actors_first_priorities_are_the_errors_under_the_learners_weights(kind):
    spec, hyper = spec_of(continuous=0), APEX | {"priority": {"alpha": 1}}
    learner = ReplayTrainer(
        "A", algorithm_for(spec, trainer_type=kind, hyperparameters=hyper), None
    )
    collector = Collector(learner, 1, None)
    collector.add_team(0)
    request = collector.request(0)
    actor = WorkerTrainer(request.config, EnvSettings(seed=7))
    actor.begin(request)
    crowd = Crowd(learner.policy, 1)
    crowd.actor = actor.trainer.actor
    for _ in range(15):
        crowd.wander(4)
    collector.add_result(0, actor.result(), outdated=False)

    numbers = np.flatnonzero(~learner.ring.gather(np.arange(learner.ring.count)).final)
    batch = learner._transitions(numbers, np.ones(len(numbers), np.float32))
    errors, _ = learner.algorithm.update(batch, 0)
    assert len(set(errors[0].tolist())) > 10
    assert learner.sampler.priorities[numbers] == pytest.approx(errors[0].numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "hyper"),
    [
        ("a3c", {"batch_size": 8}),
        ("apex_dqn", APEX | {"save_replay_buffer": True}),
        ("apex_ddpg", APEX),
    ],
)
def test_it_resumes_evaluates_and_exports_like_the_rest(kind, hyper, tmp_path, threads):
    run = with_trainer(Run(tmp_path, env="gym:CartPole-v1"), kind, hyper, 2)
    run.config["behaviors"]["A"]["network_settings"] |= LSTM
    first = run.train(evaluation={"interval": 50, "episodes": 2})["behaviors"]["A"]
    weights = run.weights()
    second = run.train(resume=True, max_steps=400)["behaviors"]["A"]
    assert 0 < first["gradient_steps"] < second["gradient_steps"]
    assert first["steps"] < 400 <= second["steps"]
    assert run.weights() != weights
    assert (run.path / "A" / "best.onnx").exists()
    last = run.path / "A" / f"A-{second['steps']}.onnx"  # A.onnx may hold a better, earlier model
    assert evaluate(last, episodes=2, seed=1) == evaluate(
        run.path / "A" / "checkpoint.pt", episodes=2, seed=1
    )


def test_apex_makes_no_more_updates_than_its_steps_pay_for(tmp_path, threads):
    run = with_trainer(Run(tmp_path, env=MOODY), "apex_dqn", APEX | {"steps_per_update": 5}, 3)
    found = run.train(max_steps=300)["behaviors"]["A"]
    assert found["gradient_steps"] == 1 + (found["steps"] - 20) // 5


def test_a_thread_plays_with_weights_that_are_a_bounded_number_of_steps_old(tmp_path, monkeypatch):
    lags, begin = [], WorkerTrainer.begin

    def note(self, request):
        lags.append(self.trainer.steps - request.steps)
        begin(self, request)

    monkeypatch.setattr(WorkerTrainer, "begin", note)
    run = Run(tmp_path, env=MOODY)
    found = run.train(threaded=True, max_steps=400)["behaviors"]["A"]
    assert max(lags) == 10  # one rollout ahead of the learner, a quarter of the buffer
    assert found["gradient_steps"] >= 14
    assert (found["steps"], found["episodes"], found["mean_reward"]) == (400, 100, 1)


@pytest.mark.parametrize("threaded", [False, True])
def test_ppo_corrects_for_lag_only_beside_a_thread(threaded, tmp_path, monkeypatch):
    calls, in_order = [], Rollout.in_order
    monkeypatch.setattr(Rollout, "in_order", lambda *given: calls.append(1) or in_order(*given))
    assert Run(tmp_path, env=MOODY).train(threaded=threaded)["behaviors"]["A"]["gradient_steps"]
    assert bool(calls) == threaded


def test_lessons_reach_the_workers(tmp_path):
    run = Run(tmp_path, env=MOODY)
    passed = {"measure": "reward", "behavior": "A", "threshold": 0.5, "min_lesson_length": 5}
    lessons = [
        {"name": "first", "value": 1, "completion_criteria": passed | {"require_reset": True}},
        {"name": "second", "value": 3},
    ]
    run.config["environment_parameters"] = {"prize": {"curriculum": lessons}}
    assert run.train(threaded=True)["behaviors"]["A"]["mean_reward"] == 3  # and no earlier return


@pytest.mark.parametrize("asymmetric", [False, True])
def test_self_play_takes_turns_and_rates_in_workers(asymmetric, tmp_path):
    run = duel(tmp_path, asymmetric, trainer_type="poca", threaded=True, max_steps=200)
    summary = run.train({"behaviors.*.self_play.team_change": 60})
    for name, found in summary["behaviors"].items():
        assert found["steps"] >= 200
        assert found["gradient_steps"]
        assert run.checkpoint(name).progress["self_play"]["rating"] != 1200


def test_games_are_rated_against_the_opponent_that_played_them(tmp_path, monkeypatch):
    played, rated, note, score = [], [], WorkerTrainer._note, Snapshot.score

    def fingerprint(weights):
        return float(weights["logits.weight"].sum())

    def note_opponent(self, episodes):
        [opponent] = self._opponents.values()
        played.extend([fingerprint(opponent.policy.state_dict())] * len(episodes.reward))
        note(self, episodes)

    def note_rival(self, result, opponent, weight):
        rated.append(fingerprint(opponent.weights))
        score(self, result, opponent, weight)

    monkeypatch.setattr(WorkerTrainer, "_note", note_opponent)
    monkeypatch.setattr(Snapshot, "score", note_rival)
    self_play = {"save_steps": 20, "swap_steps": 5, "team_change": 9999}
    self_play["play_against_latest_model_ratio"] = 0
    duel(tmp_path, self_play=self_play, threaded=True, max_steps=300).train()
    assert len(set(rated)) > 3
    assert rated == played[: len(rated)]


def test_each_worker_draws_its_own_parameters(tmp_path, threads):
    PRIZES.clear()
    run = with_trainer(Run(tmp_path, env=MOODY), "apex_dqn", APEX, 3, max_steps=300)
    run.config["environment_parameters"] = {
        "prize": {"sampler_type": "uniform", "sampler_parameters": {"min_value": 0}}
    }
    run.train()
    assert len({prizes[0] for prizes in PRIZES.values()}) == len(PRIZES) > 1


def test_poca_learns_from_groups_that_a_thread_played(tmp_path):
    run = Run(tmp_path, env="builtin:sacrifice")
    assert run.train(trainer_type="poca", threaded=True)["behaviors"]["A"]["gradient_steps"]
    assert run.checkpoint().state["critic.largest_team"] > 1


def failing_run(tmp_path, fault, **keywords):
    run = Run(tmp_path, env=MOODY, fault=fault, marker=str(tmp_path / "failed"), **keywords)
    return with_trainer(run, "apex_dqn", APEX, 1, max_steps=200)


def test_a_failing_actor_shows_its_traceback_and_is_replaced_within_limits(
    tmp_path, threads, caplog
):
    found = failing_run(tmp_path, "raise").train()["behaviors"]["A"]
    assert (found["steps"], found["mean_reward"]) == (200, 1)
    assert 'raise ValueError("the failing step")' in caplog.text

    with pytest.raises(RunError, match="--restarts-rate-limit-n 1"):
        failing_run(tmp_path, "raise", always=True).train(force=True)


def test_an_actor_that_fails_in_its_first_rollout_is_replaced(tmp_path, threads):
    assert failing_run(tmp_path, "raise", at=3).train()["stopped_because"] == "max_steps"


@pytest.mark.parametrize("threaded", [False, True])
def test_an_environment_that_calls_exit_fails_the_run_and_its_progress_is_saved(threaded, tmp_path):
    run = Run(tmp_path, env=MOODY, fault="quit", marker=str(tmp_path / "failed"))
    with pytest.raises(RunError, match="SystemExit"):
        run.train(threaded=threaded, max_steps=200)
    assert run.checkpoint().progress["steps"] >= 90


def test_an_id_that_only_this_process_knows_is_played_here(tmp_path, caplog):
    run = with_trainer(Run(tmp_path, env="gym:FailingOnceActor-v0"), "apex_dqn", APEX, None)
    assert run.train()["behaviors"]["A"]["gradient_steps"]
    assert "no worker processes" in caplog.text


def test_a2c_does_not_resume_ppo_though_their_weights_have_the_same_shapes(tmp_path):
    run = Run(tmp_path)
    run.train()
    with pytest.raises(UsageError, match="trainer_type was ppo and is now a2c"):
        run.train(resume=True, trainer_type="a2c")


def test_an_actor_that_hangs_is_replaced(tmp_path, caplog, monkeypatch):
    clock = ManualClock(monkeypatch)
    clock.run_while(lambda: (tmp_path / "failed").exists() and "It hangs" not in caplog.text)
    found = failing_run(tmp_path, "hang").train({"env_settings.timeout_wait": 1})["behaviors"]["A"]
    assert found["steps"] >= 200
    assert "It hangs" in caplog.text


def test_an_actor_that_hangs_as_it_starts_ends_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "TIME_TO_START", 0)
    ManualClock(monkeypatch).run_while(lambda: True)
    with pytest.raises(RunError, match=r"could not start\. It hangs"):
        failing_run(tmp_path, "never start").train({"env_settings.timeout_wait": 1})


def test_an_on_policy_learner_is_refused_beside_one_with_workers():
    with pytest.raises(UsageError, match="another behaviour has workers"):
        load_settings(
            {
                "default_settings": {"trainer_type": "apex_dqn"},
                "behaviors": {"A": {"trainer_type": "a2c"}},
            }
        )


def test_an_environment_that_cannot_start_is_not_tried_again(tmp_path, threads):
    run = with_trainer(Run(tmp_path, env="gym:Nothing-v0"), "apex_dqn", APEX, 2)
    with pytest.raises(UsageError, match="no environment 'Nothing-v0'"):
        run.train()


@pytest.mark.parametrize(
    ("entry", "env", "cause"),
    [
        ({"trainer_type": "a3c"}, {"cluster": "auto"}, "on a cluster, use ppo"),
        ({"trainer_type": "a3c", "behavioral_cloning": {"demo_path": "a"}}, {}, "workers share"),
    ],
)
def test_what_workers_cannot_do_is_refused_by_check(entry, env, cause):
    with pytest.raises(UsageError, match=cause):
        load_settings({"behaviors": {"A": entry}, "env_settings": env})


def test_a_cluster_address_without_a_port_is_refused(tmp_path):
    pytest.importorskip("ray", reason="needs the extra `ray`")
    with pytest.raises(UsageError, match="ray start --head"):
        Run(tmp_path).train({"env_settings.cluster": "localhost:port"})


def test_ray_is_not_imported_without_a_cluster():
    code = "import sys, rltrain.workflows.train; sys.exit('ray' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_slow_game_plays_its_whole_quota_while_the_learner_is_busy(tmp_path, monkeypatch):
    played = {}
    monkeypatch.setattr("rltrain.training.distributed.worker.LONGEST_ROLLOUT", 0)
    settings = load_settings(Run(tmp_path, env=MOODY).config)
    for waits in (True, False):
        with closing(open_environment(settings)) as environment:
            [(name, spec)] = environment.specs.items()
            collector = Collector(OnPolicyTrainer("A", algorithm_for(spec), None), 1, None)
            collector.add_team(0)
            request = RolloutRequest({name: collector.request(0)._replace(quota=7)}, {}, True)
            worker = RolloutWorker(
                environment, settings.env_settings, learner_waits=lambda x=waits: x
            )
            played[waits] = worker.play(request).results[name].steps
    assert played[True] == 0 and played[False] >= 7


def test_a_thread_reports_before_its_quota_once_the_learner_waits(tmp_path, monkeypatch):
    monkeypatch.setattr("rltrain.training.distributed.worker.LONGEST_ROLLOUT", 0.01)
    quota = 50_000
    large = {"behaviors.A.hyperparameters.buffer_size": 4 * quota}
    summary = Run(tmp_path).train(large, threaded=True, max_steps=10)
    assert summary["behaviors"]["A"]["steps"] < quota
