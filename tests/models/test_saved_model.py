"""A model's label, and how its `.onnx` samples."""

import json

import numpy as np
import onnx
import pytest

import rltrain
from rltrain.errors import UsageError
from rltrain.networks.export.exported_policy import ExportedPolicy, sampling_noise
from rltrain.networks.export.model import export_policy
from rltrain.workflows.evaluate import evaluate
from rltrain.workflows.inspect import describe
from tests.support import algorithm_for, shake, spec_of
from tests.workflows.runs import Run


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    (run := Run(tmp_path_factory.mktemp("results"), env="gym:Pendulum-v1")).train(max_steps=0)
    return run.path / "A.onnx"


def relabelled(model, path, change):
    """A copy of the model. `change` alters its label, or returns a text to replace it."""
    copy = onnx.load(model)
    [entry] = (each for each in copy.metadata_props if each.key == "rltrain")
    label = json.loads(entry.value)
    entry.value = change(label) or json.dumps(label)
    onnx.save(copy, path)
    return path


def leaf(label, part):
    return label["spec"]["metadata"]["gymnasium"][part][0]


DAMAGE = {
    "nested": lambda label: "[" * 100_000,
    "a list": lambda label: "[]",
    "no spec": lambda label: label.update(spec=None),
    "no bounds": lambda label: leaf(label, "actions").update(low=None, source=None),
    "no leaf": lambda label: leaf(label, "observations").clear(),
    "vast": lambda label: leaf(label, "observations").update(shape=[10**6, 10**6]),
    "settings": lambda label: label["env_settings"].update(wrappers=3),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_label_is_refused_by_every_reader(damage, model, tmp_path):
    path = relabelled(model, tmp_path / "a.onnx", DAMAGE[damage])
    for read in (rltrain.load, evaluate, describe):
        with pytest.raises(UsageError, match=r"metadata of .* is damaged"):
            read(path)


def test_inspect_does_not_show_a_credential_that_an_early_label_holds(model, tmp_path):
    def add_token(label):
        label["env_settings"]["env_kwargs"] = {"api_token": "opensesame123"}

    shown = json.dumps(describe(relabelled(model, tmp_path / "a.onnx", add_token)))
    assert "api_token" in shown
    assert "opensesame123" not in shown


@pytest.mark.parametrize("trainer", ["ppo", "sac", "flash_sac", "acer", "td3", "rainbow"])
@pytest.mark.parametrize("previous_action", [False, True])
def test_a_model_samples_just_as_its_policy_does(trainer, previous_action, tmp_path):
    memory = {"memory_size": 4, "sequence_length": 2, "previous_action": True}
    network = {"memory": memory} if previous_action else {}
    spec = spec_of(continuous=0 if trainer == "rainbow" else 2, branches=(3, 4))
    policy = algorithm_for(spec, trainer_type=trainer, network_settings=network).policy.eval()
    shake(policy, scale=0.1)
    (path := tmp_path / "a.onnx").write_bytes(export_policy(policy, {}))
    seen = np.random.default_rng(0).standard_normal((3, 20, *spec.observations[0].shape), "f")
    mask = np.tile([True, False, True, True, True, True, False], (20, 1))

    def play(player, seed):
        random, decide = np.random.default_rng(seed), player.decider()
        state, taken = np.zeros((20, player.state_size), np.float32), []
        for observation in seen:
            noise = sampling_noise(player, random, 20)
            state, *action = (x.copy() for x in decide(20, [observation], mask, state, noise)[:3])
            taken.append(np.hstack(action))
        return np.array(taken)

    sampled = play(policy, 1)
    assert play(ExportedPolicy(path), 1) == pytest.approx(sampled, abs=1e-4)
    assert np.array_equal(play(policy, 2), sampled) == (trainer in ("td3", "rainbow"))
