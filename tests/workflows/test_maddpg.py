"""Whole runs of MADDPG."""

import pytest

from rltrain.config.loading import load_settings
from rltrain.errors import UsageError
from rltrain.models.saved_model import open_model
from rltrain.workflows.evaluate import evaluate
from rltrain.workflows.inspect import describe
from rltrain.workflows.record import record
from tests.workflows.runs import Run, behavior

pytest.importorskip("mpe2")

SMALL = {"batch_size": 16, "buffer_size": 500, "buffer_init_steps": 20, "steps_per_update": 10}


def maddpg(**hyperparameters):
    return behavior(trainer_type="maddpg", hyperparameters=SMALL | hyperparameters)


def run_of(results, env, behaviors, **env_kwargs):
    run = Run(results, env=env if ":" in env else f"pettingzoo:mpe2.{env}", **env_kwargs)
    run.config["behaviors"] = behaviors
    return run


def updates(summary):
    return {name: each["gradient_steps"] for name, each in summary["behaviors"].items()}


def test_unlike_behaviors_train_together_and_each_checkpoint_stands_alone(tmp_path):
    speaker = maddpg(sub_policies=2) | {"max_steps": 50, "model_graphs": True}
    listener = maddpg(twin_critics=True, n_step=2) | {"evaluation": {"interval": 50, "episodes": 1}}
    behaviors = {"speaker": speaker, "listener": listener}
    run = run_of(tmp_path, "simple_speaker_listener_v4", behaviors, max_cycles=8)
    assert updates(run.train()) == {"speaker": 4, "listener": 9}
    assert {"speaker.onnx", "listener.onnx", "listener/best.onnx"} <= run.files().keys()

    graphs = {path.name: path.read_text() for path in run.path.glob("speaker/graphs/*")}
    assert graphs.keys() == {"actor.dot", "critics.0.loss.dot"}
    assert "policy.others.0.logits.weight" in graphs["actor.dot"]
    assert not any("target" in graph for graph in graphs.values())

    alone = (run.path / "speaker" / "checkpoint.pt").rename(tmp_path / "alone.pt")
    assert describe(alone)["trainer_type"] == "maddpg"
    assert len(open_model(alone).rebuilt().policy.others) == 1
    named = {"env_settings.env": run.config["env_settings"]["env"]}
    others = [run.path / "listener.onnx"]
    scores = evaluate(alone, episodes=2, overrides=named, others=others)
    assert scores == evaluate(run.path / "speaker.onnx", episodes=2, others=others)


@pytest.mark.parametrize(("saved", "expected"), [(True, 19), (False, 18)])
def test_a_resumed_run_goes_on_with_its_critics_and_replay(saved, expected, tmp_path):
    entries = {name: maddpg() for name in ("adversary", "agent")}
    run = run_of(tmp_path, "simple_adversary_v3", entries, continuous_actions=True)
    run.train()
    if not saved:
        for path in run.path.glob("*/*.npz"):
            path.unlink()
    critics = run.weights("adversary", prefix="critics.0.networks")
    summary = run.train(
        {"behaviors.*.hyperparameters.learning_rate": 0}, max_steps=200, resume=True
    )
    assert updates(summary)["adversary"] == expected
    assert run.weights("adversary", prefix="critics.0.networks") == critics


def test_a_critic_is_not_resumed_with_another_list_of_the_same_shape(tmp_path):
    run = run_of(
        tmp_path, "builtin:sacrifice", {"A": maddpg(visible={"member_0": ["member_0", "member_1"]})}
    )
    run.train()
    run.config["behaviors"]["A"] = maddpg(visible={"member_0": ["member_0", "member_2"]})
    with pytest.raises(UsageError, match=r"visible\.member_0 was"):
        run.train(resume=True)


def test_a_behavior_of_another_trainer_is_left_out_of_the_joint_replay(tmp_path):
    run = run_of(tmp_path, "simple_adversary_v3", {"adversary": behavior(), "agent": maddpg()})
    run.train()
    assert {"critics.0.sees_2", "critics.1.sees_1"} <= run.checkpoint("agent").state.keys()
    run.config["behaviors"]["agent"] = maddpg(visible={"agent_0": ["agent_0", "adversary_0"]})
    with pytest.raises(UsageError, match="'adversary_0', which is not among the agents"):
        run.train(force=True)


def test_agents_can_have_an_actor_each_and_a_misplaced_list_is_refused(tmp_path):
    entries = {"A": maddpg(visible={"agent_1": ["agent_1"]}), "B": maddpg()}
    run = run_of(tmp_path, "simple_spread_v3", entries, N=2)
    run.config["env_settings"]["agents"] = {
        "agent_0": {"behavior": "A"},
        "agent_1": {"behavior": "B"},
    }
    with pytest.raises(UsageError, match=r"counts only under its own behavior\. Move it to 'B'"):
        run.train()
    entries["A"] = maddpg()
    assert updates(run.train()) == {"A": 9, "B": 9}


def test_reward_models_and_cloning_learn_beside_it(tmp_path):
    run, demo = run_of(tmp_path, "builtin:group", {"A": maddpg()}), tmp_path / "play.demo"
    run.train()
    record(run.path, demo, episodes=2, overrides={"env_settings.max_episode_steps": 10})
    signals = {"extrinsic": {}, "curiosity": {}, "rnd": {}, "gail": {"demo_path": str(demo)}}
    run.train(force=True, reward_signals=signals, behavioral_cloning={"demo_path": str(demo)})
    tags = {
        "Losses/Pretraining Loss",
        "Losses/GAIL Loss",
        "Policy/Curiosity Value",
        "Policy/Rnd Value",
    }
    assert tags <= set(run.events().Tags()["scalars"])


def test_a_task_without_a_fixed_set_of_agents_is_refused(tmp_path):
    with pytest.raises(UsageError, match="no fixed set"):
        run_of(tmp_path, "builtin:crowd", {"A": maddpg()}).train()


@pytest.mark.parametrize(
    ("env", "entry", "reason"),
    [
        (None, maddpg(), "needs a fixed set"),
        ("gym:Pendulum-v1", maddpg(), "needs a fixed set"),
        ("builtin:group", maddpg(visible={"a": ["b"]}), "must include a itself"),
        ("builtin:group", maddpg(prioritized_replay=True), "keeps no priorities"),
        ("builtin:group", maddpg() | {"self_play": {}}, "past opponents"),
        ("builtin:group", maddpg() | {"network_settings": {"memory": {}}}, "has no memory"),
        (
            "builtin:group",
            maddpg(sub_policies=2) | {"behavioral_cloning": {"demo_path": "x"}},
            "only the first",
        ),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(env, entry, reason):
    with pytest.raises(UsageError, match=reason):
        load_settings({"behaviors": {"A": entry}, "env_settings": {"env": env}})
