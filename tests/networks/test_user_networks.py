"""A user's own modules, sensors for the critic alone, and the previous action as an input."""

import logging
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import rltrain
from rltrain.capture.captured import PLAIN_CALLS
from rltrain.capture.sessions import open_session
from rltrain.config.references import Reference
from rltrain.config.registry import REGISTRY
from rltrain.errors import RunError, UsageError
from rltrain.networks.export.inputs import model_inputs
from rltrain.networks.export.model import export_policy
from rltrain.networks.export.model_check import check_model
from rltrain.networks.user_network import UserNetwork
from rltrain.specs import Decisions
from rltrain.training.trainers.on_policy import OnPolicyTrainer
from rltrain.workflows.evaluate import evaluate
from rltrain.workflows.export import export
from tests.environments.wrapped import NAME
from tests.support import ENTITIES, IMAGE, VECTOR, Crowd, algorithm_for, shake, spec_of
from tests.training.devices import short_run
from tests.workflows.runs import Run

MIXER = f"{NAME}.Mixer"
RECALLING = {"memory_size": 4, "sequence_length": 2, "previous_action": True}


@pytest.mark.parametrize("trainer", REGISTRY)
def test_every_trainer_learns_and_resumes_with_an_own_body_and_the_previous_action(
    trainer, tmp_path, caplog
):
    run = short_run(tmp_path, trainer, {}, ["gail"] * (trainer == "ppo"))
    network = run.config["behaviors"]["A"]["network_settings"]
    network |= {"body": {MIXER: {"width": 4}}, "memory": network["memory"] and RECALLING}
    run.train(max_steps=0)
    before = run.weights(prefix="policy.body.layers.module")
    assert run.train(resume=True)["behaviors"]["A"]["gradient_steps"]
    assert run.weights(prefix="policy.body.layers.module") != before
    assert "Cannot export" not in caplog.text


def test_an_own_network_is_captured(tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "rltrain.capture")
    summary = Run(tmp_path).train(network_settings={"body": MIXER}, max_steps=500)
    assert summary["behaviors"]["A"]["gradient_steps"] > PLAIN_CALLS + 2
    assert "plain torch" not in caplog.text


@pytest.mark.parametrize("eyes", ["convolutions", "pooled"])
def test_own_encoders_are_exported_as_they_compute(eyes):
    encoders = {"image": f"{NAME}.{eyes}", "entities": MIXER}
    spec = spec_of(VECTOR, IMAGE, ENTITIES)
    policy = algorithm_for(spec, network_settings={"encoders": encoders, "body": MIXER}).policy
    shake(policy)
    check_model(model := export_policy(policy, {}), policy, Decisions.empty(spec))
    assert b"Erf" not in model


def test_an_operator_that_unity_lacks_is_named_before_the_first_step(tmp_path):
    with pytest.raises(RunError, match=r"network_settings\.body: .* Hardshrink has no ONNX form"):
        Run(tmp_path).train(network_settings={"body": f"{NAME}.unexportable"}, max_steps=0)


@pytest.mark.parametrize(
    ("network", "words"),
    [
        ({"body": f"{NAME}.wrong_size"}, r"body: .* given a batch of shape \[7, 3\], failed"),
        ({"body": f"{NAME}.unflattened"}, r"body: .* into \[7, 1, 3\]"),
        ({"body": "builtins.str"}, "gives a str, not a torch.nn.Module"),
        ({"encoders": {"vectr": MIXER}}, "encoders.vectr: there is no sensor 'vectr'; did you"),
        ({"critic_only": ["vector"]}, "observe nothing"),
    ],
)
def test_a_network_that_cannot_serve_is_refused(network, words):
    with pytest.raises(UsageError, match=words):
        algorithm_for(spec_of(), network_settings=network)


def test_a_model_imports_its_network_only_to_play_from_its_run_or_when_told_to(tmp_path):
    (run := Run(tmp_path / "results")).train(network_settings={"body": MIXER}, max_steps=0)
    shutil.copy(run.path / "A" / "checkpoint.pt", lone := tmp_path / "checkpoint.pt")
    for opening in (evaluate, rltrain.load, lambda path: export(path, tmp_path / "a.onnx")):
        with pytest.raises(UsageError, match=f"--import {NAME}"):
            opening(lone)
    export(run.path, tmp_path / "a.onnx")
    scores = evaluate(lone, imports=[NAME]), evaluate(tmp_path / "a.onnx")
    expected = pytest.approx(evaluate(run.path)["A"]["mean_reward"])
    assert [each["A"]["mean_reward"] for each in scores] == [expected] * 2


def test_only_the_critic_reads_a_sensor_that_is_given_to_it_alone():
    spec = spec_of(IMAGE, VECTOR)
    ppo = algorithm_for(spec, network_settings={"critic_only": ["image"]})
    inputs = [[torch.full((1, 1, 1, 20, 20), x), torch.ones(1, 1, 3)] for x in (0.0, 1.0)]
    for body, is_moved in ((ppo.policy.body, False), (ppo.critic.body, True)):
        dark, light = (body(each, torch.zeros(1, 0))[0] for each in inputs)
        assert dark.equal(light) != is_moved
    model = export_policy(ppo.policy, {})
    check_model(model, ppo.policy, Decisions.empty(spec))
    assert b"obs_0" in model and b"Conv" not in model


def test_a_row_holds_the_action_before_it_as_its_last_observation():
    algorithm = algorithm_for(spec_of(), network_settings={"memory": RECALLING})
    trainer, crowd = OnPolicyTrainer("A", algorithm, None), Crowd(algorithm.policy, 1)
    crowd.actor = trainer.actor
    for _ in range(20):
        crowd.wander(3)
    rows = trainer.ring.gather(np.arange(trainer.ring.count))
    taken = np.hstack(
        [rows.continuous, np.eye(3)[rows.discrete[:, 0]], np.eye(2)[rows.discrete[:, 1]]]
    )
    following = trainer.ring.gather(rows.next[~rows.final])
    assert np.array_equal(following.observations[-1], taken[~rows.final])
    assert not rows.observations[-1][rows.age == 0].any()


@pytest.mark.parametrize("trainer", ["ppo", "sac", "td3"])
@pytest.mark.parametrize("kind", ["", "deterministic_"])
def test_a_model_recalls_whichever_kind_of_action_unity_takes(trainer, kind):
    network = {"memory": RECALLING, "normalize": True}
    shake(policy := algorithm_for(spec_of(), trainer_type=trainer, network_settings=network).policy)
    model = export_policy(policy, {})
    check_model(model, policy, Decisions.empty(policy.spec))
    session, seen, mask = open_session(model), np.ones((20, 3), "f4"), np.ones((20, 5), bool)
    names = ["recurrent_out", f"{kind}continuous_actions", f"{kind}discrete_actions"]
    memory, state = np.zeros((20, session.get_inputs()[-1].shape[-1])), torch.zeros(20, 11)
    for _ in range(3):
        memory, numbers, choices = session.run(names, model_inputs([seen], mask, memory))
        memory = memory[:, 0]
        taken = np.hstack([numbers, np.eye(3)[choices[:, 0]], np.eye(2)[choices[:, 1]]])
        _, recalled = policy.perceive([torch.from_numpy(seen)], state)
        state = torch.cat([recalled.detach(), torch.from_numpy(taken).float()], 1)
        assert np.allclose(memory[:, -11:] if kind else memory[:, :11], state, atol=1e-5)


def test_tensors_that_ignore_the_default_device_are_moved_to_it(monkeypatch):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain, self.shift = nn.Parameter(torch.FloatTensor([2])), torch.Tensor([1, 2, 3])

        def forward(self, x):
            return self.gain * x + self.shift

    monkeypatch.setattr("rltrain.networks.user_network.create", lambda *_: Scaled())
    with torch.device("meta"):
        network = UserNetwork(Reference("mine.Scaled"), (3,), 3)
    assert network.module.gain.is_meta and network.module.shift.is_meta
    assert list(network.state_dict()) == ["module.gain"]


def test_acers_shared_critic_trains_the_actors_body(tmp_path):
    run = short_run(tmp_path, "acer", {})
    run.train({"behaviors.A.hyperparameters.shared_critic": True})
    state = run.checkpoint().state
    assert state["critic_optimizer.steps"] and not any("critic.body" in key for key in state)
