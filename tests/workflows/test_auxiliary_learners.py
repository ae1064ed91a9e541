"""Cloning and the reward models, within whole runs."""

from unittest.mock import Mock

import pytest
import torch

from rltrain.errors import UsageError
from rltrain.rewards.model import RewardModel
from rltrain.workflows.evaluate import evaluate
from rltrain.workflows.export import export
from tests.rewards.experts import walk_expert
from tests.workflows.runs import Run, behavior

TINY = {"hidden_units": 4, "num_layers": 1, "normalize": True}
MEMORY = {"memory": {"sequence_length": 4, "memory_size": 4}}
ACTIONS = {"continuous": {"continuous": 1}, "discrete": {"branches": 1}}
MODELS = ("curiosity", "rnd", "gail")
TAGS = {
    *("Losses/Curiosity Forward Loss", "Losses/Curiosity Inverse Loss", "Losses/RND Loss"),
    *("Losses/GAIL Loss", "Losses/GAIL KL Loss", "Losses/Pretraining Loss", "Policy/GAIL Beta"),
    *(f"Policy/GAIL {name}" for name in ("Policy Estimate", "Expert Estimate", "Grad Mag Loss")),
    *(f"Policy/{name.capitalize()} Reward" for name in MODELS),
}


def run_with_auxiliaries(folder, kind="ppo", name="run", network=(), **env_kwargs):
    """A run with every auxiliary learner at once."""
    run = Run(folder, name, **env_kwargs)
    demo = walk_expert(folder / "expert.demo", episodes=2, **env_kwargs)
    signals = {each: {"network_settings": TINY} for each in MODELS}
    signals["gail"] |= {"demo_path": demo, "use_actions": True, "use_vail": True}
    hyper = {"batch_size": 8, "buffer_size": 16, "num_epoch": 1}
    if kind not in ("ppo", "poca"):
        hyper = {"batch_size": 8, "buffer_init_steps": 8, "steps_per_update": 10}
    run.config["env_settings"]["max_episode_steps"] = 7
    run.config["behaviors"]["A"] = behavior(
        trainer_type=kind,
        hyperparameters=hyper,
        network_settings=TINY | dict(network),
        reward_signals=signals,
        behavioral_cloning={"demo_path": demo, "num_epoch": 1},
        max_steps=40,
        summary_freq=40,
    )
    return run


def updates(run, optimizer):
    return run.checkpoint().state[f"{optimizer}.steps"].item()


@pytest.mark.parametrize("actions", ACTIONS)
@pytest.mark.parametrize("images", [0, 1])
@pytest.mark.parametrize("network", [{}, MEMORY], ids=["plain", "memory"])
@pytest.mark.parametrize("kind", ["ppo", "sac"])
def test_all_of_them_train_and_are_plotted(tmp_path, kind, network, images, actions):
    run = run_with_auxiliaries(tmp_path, kind, network=network, images=images, **ACTIONS[actions])
    steps = run.train()["behaviors"]["A"]["gradient_steps"]
    assert [updates(run, f"rewards.{name}.optimizer") for name in MODELS] == [steps] * 3
    assert steps and updates(run, "cloning_optimizer")
    assert set(run.events().Tags()["scalars"]) >= TAGS


@pytest.mark.parametrize("kind", ["poca", "dqn", "rainbow", "ddpg", "td3"])
def test_they_serve_the_other_trainers(tmp_path, kind):
    run = run_with_auxiliaries(tmp_path, kind, network=MEMORY, branches=2)
    run.train()
    assert set(run.events().Tags()["scalars"]) >= TAGS


@pytest.mark.parametrize(("period", "expected"), [(2.5, 16), (20, 2)])
def test_replay_steps_the_models_at_their_own_pace(tmp_path, period, expected):
    run = run_with_auxiliaries(tmp_path, "sac")
    summary = run.train({"behaviors.A.hyperparameters.reward_signal_steps_per_update": period})
    assert summary["behaviors"]["A"]["gradient_steps"] == updates(run, "cloning_optimizer") == 4
    assert updates(run, "rewards.rnd.optimizer") == expected


@pytest.mark.parametrize("kind", ["ppo", "sac"])
def test_models_learn_from_real_steps_alone(tmp_path, kind, monkeypatch):
    """The goal changes between episodes, and padding or a last observation leads nowhere."""
    batches, update = [], RewardModel.update
    monkeypatch.setattr(
        RewardModel, "update", lambda *given: (batches.append(given[1]), update(*given))[1]
    )
    run_with_auxiliaries(tmp_path, kind, network=MEMORY, step_size=0.5).train(max_steps=100)
    assert any(each.moves.terminal.any() for each in batches)
    for moves, outcomes in batches:
        assert moves.observations[0].tolist() == outcomes[0].tolist()
        assert 0 < abs(moves.continuous).min() <= abs(moves.continuous).max() <= 1


def test_a_signals_curve_is_its_reward_over_an_episode(tmp_path, monkeypatch):
    monkeypatch.setattr("rltrain.rewards.rnd.RND.score", lambda _, x: 0 * x.outcomes[0][:, 0] + 3)
    run = run_with_auxiliaries(
        tmp_path, step_size=0.01
    )  # so every episode is cut off after 7 steps
    run.train()
    assert run.curve("Policy/Rnd Reward") == [(40, 21)]


def test_a_seed_repeats_the_run_and_resuming_restores_all_of_it(tmp_path):
    first, second = (run_with_auxiliaries(tmp_path, name=name) for name in ("first", "second"))
    first.train()
    second.train()
    second.train(resume=True)  # which has nothing left to do, and saves what it loaded
    torch.testing.assert_close(second.checkpoint().state, first.checkpoint().state, rtol=0, atol=0)
    second.train(resume=True, max_steps=80)
    for optimizer in ("cloning_optimizer", "rewards.gail.optimizer"):
        assert updates(second, optimizer) > 1.4 * updates(first, optimizer)


def test_only_training_needs_the_recordings(tmp_path, monkeypatch):
    run = run_with_auxiliaries(tmp_path)
    run.train()
    (tmp_path / "expert.demo").unlink()
    with monkeypatch.context() as patch:  # inference goes on until it is stopped
        patch.setattr(
            "rltrain.training.reporter.Reporter.report",
            Mock(side_effect=KeyboardInterrupt),
        )
        assert run.train(resume=True, inference=True)["stopped_because"] == "interrupted"
    export(run.path, tmp_path / "a.onnx")
    assert evaluate(run.path, episodes=2)["A"]["episodes"] == 2
    before = run.files()
    with pytest.raises(UsageError, match=r"expert\.demo"):
        run.train(force=True)
    assert run.files() == before
