"""Checkpoints in the layouts of ML-Agents 0.20 to 0.25, made by renaming those of 1.1."""

from collections import OrderedDict

import pytest
import torch
from torch.testing import assert_close

from rltrain.config.behavior import BehaviorSettings
from rltrain.errors import UsageError
from rltrain.models.rebuilt_policy import SensorHints
from rltrain.models.saved_model import open_model
from rltrain.networks.export.exported_policy import ExportedPolicy
from rltrain.outputs.mlagents import read_any_checkpoint
from rltrain.specs import ActionSpec, BehaviorSpec, ObservationSpec
from rltrain.workflows.export import export
from rltrain.workflows.inspect import describe
from tests.outputs.mlagents_files import Learner
from tests.workflows.runs import Run

RENAMED = {  # up to which release 0.N: a part of a name in 1.1, and what stood for it
    25: {"_body_endoder": "linear_encoder"},
    24: {"observation_encoder.": ""},
    23: {"processors.0": "vector_processors.0", "processors.1": "visual_processors.0"},
    22: {
        "action_model._continuous_distribution": "distribution",
        "action_model._discrete_distribution": "distribution",
    },
}


def save_as(release, learner, run):
    """Up to 0.23, the learner must have one vector, and after it at most one image."""

    def renamed(state):
        result = OrderedDict()
        for key, tensor in state.items():
            for parts in (parts for last, parts in RENAMED.items() if release <= last):
                for new, old in parts.items():
                    key = key.replace(new, old)
            result[key] = tensor
        return result

    path = learner.save(run)
    content = torch.load(path)
    policy, critic = renamed(content["Policy"]), renamed(content["Optimizer:critic"])
    policy._metadata = renamed(content["Policy"]._metadata)
    policy["discrete_act_size_vector"] = policy["discrete_act_size_vector"].sum(1)
    if release <= 22:
        sizes = policy.pop("continuous_act_size_vector") + policy.pop("discrete_act_size_vector")
        policy["act_size_vector"] = sizes
    content |= {"Policy": policy, "Optimizer:critic": critic}
    if release <= 24:
        policy |= {f"critic.{key}": each for key, each in content.pop("Optimizer:critic").items()}
        content["Optimizer"] = content.pop("Optimizer:value_optimizer")
    if release <= 21:
        content["global_step"] = {key: x.float() for key, x in content["global_step"].items()}
    torch.save(content, path)
    return path


def spec_of(shapes, actions):
    return BehaviorSpec(tuple(ObservationSpec("", shape) for shape in shapes), actions)


@torch.no_grad()
def decide(policy, observations, noise=0.0):
    """The continuous and the discrete actions of 7 agents."""
    mask = torch.ones(7, policy.spec.actions.mask_size, dtype=bool)
    noise = torch.full((7, policy.noise_size), noise)
    return policy.decide(observations, mask, torch.zeros(7, 0), noise)[1:3]


@pytest.mark.parametrize("release", [21, 22, 23, 24, 25])
def test_a_run_of_every_release_resumes_with_its_critic(tmp_path, caplog, release):
    theirs, run = Learner(), Run(tmp_path)
    assert describe(save_as(release, theirs, run.path))["steps"] == 1234
    assert run.train(resume=True, max_steps=0)["behaviors"]["A"]["steps"] == 1234
    state = run.checkpoint().state
    assert_close(state["critic.head.weight"], theirs.heads["extrinsic"].weight)
    for ours, body in (("policy", theirs.body), ("critic", theirs.critic_body)):
        assert_close(state[f"{ours}.body.layers.0.weight"], body._body_endoder.seq_layers[0].weight)
    assert "start afresh: optimizer." in caplog.text


@pytest.mark.parametrize(("release", "divisor"), [(21, 1), (22, 3)])
def test_continuous_actions_keep_the_scale_of_their_release(tmp_path, release, divisor):
    theirs, observations = Learner(), [torch.randn(7, 1)]
    path = save_as(release, theirs, tmp_path)
    policy = open_model(path).policy(spec_of([(1,)], ActionSpec(1)))
    mean = theirs.gaussian.mu(theirs.body(observations, None)[0])
    expected = (mean + 0.1 * theirs.gaussian.log_sigma.exp()) / divisor
    assert_close(decide(policy, observations, noise=0.1)[0], expected)


@pytest.mark.parametrize("release", [24, 25])
def test_entity_lists_and_branches_come_over(tmp_path, release):
    shapes = (4, 5), (2,)
    theirs, observations = Learner(shapes, 1, (3, 2)), [torch.randn(7, *x) for x in shapes]
    path = save_as(release, theirs, tmp_path)
    policy = open_model(path).policy(spec_of(shapes, ActionSpec(1, (3, 2))))
    features, _ = theirs.body(observations, None)
    continuous, discrete = decide(policy, observations)
    assert_close(continuous, theirs.gaussian.mu(features) / 3)
    assert_close(discrete, torch.stack([each(features).argmax(1) for each in theirs.branches], 1))


@pytest.mark.parametrize("release", [22, 23])
def test_a_joined_vector_is_dealt_to_the_sensors_around_an_image(tmp_path, caplog, release):
    theirs = Learner([(5,), (3, 20, 20)], normalize=True)
    path, model = save_as(release, theirs, tmp_path), tmp_path / "new.onnx"
    shapes = (2,), (3, 20, 20), (3,)
    first, image, last = observations = [torch.rand(7, *shape) for shape in shapes]
    features, _ = theirs.body([torch.cat([first, last], 1), image], None)
    expected, spec = theirs.gaussian.mu(features) / 3, spec_of(shapes, ActionSpec(1))

    saved = read_any_checkpoint(path)
    assert_close(decide(open_model(path).policy(spec), observations)[0], expected)
    critic = saved.to_checkpoint(spec, BehaviorSettings()).state["critic.body.layers.0.weight"]
    assert_close(critic[:, -3:], theirs.critic_body._body_endoder.seq_layers[0].weight[:, 2:5])

    export(path, model, hints=SensorHints(dict(enumerate(shapes))))
    nothing = torch.zeros(7, 0).numpy()
    inputs = [each.numpy() for each in observations], nothing, nothing, nothing
    assert_close(torch.tensor(ExportedPolicy(model, spec).decider()(7, *inputs)[1]), expected)
    assert "joined all vector sensors" not in caplog.text

    export(path, model, hints=SensorHints({0: (3, 20, 20)}))
    assert describe(model)["inputs"]["obs_1"] == ["batch", 5]
    assert "joined all vector sensors" in caplog.text
    with pytest.raises(UsageError, match="--shape for every sensor"):
        export(path, model, hints=SensorHints({0: (2,), 1: (3, 20, 20)}))


def test_a_critic_that_shared_the_actors_body_comes_over(tmp_path):
    theirs = Learner(continuous=0, branches=(3,))
    content = torch.load(path := save_as(21, theirs, tmp_path))
    for key in [key for key in content["Policy"] if key.startswith("critic.")]:
        tensor = content["Policy"].pop(key)
        content["Policy"].setdefault(key.removeprefix("critic."), tensor)
    torch.save(content, path)
    saved = read_any_checkpoint(path)
    state = saved.to_checkpoint(spec_of([(1,)], saved.actions), BehaviorSettings()).state
    assert_close(state["critic.body.layers.0.weight"], state["policy.body.layers.0.weight"])
    assert_close(state["critic.head.weight"], theirs.heads["extrinsic"].weight)


@pytest.mark.parametrize(
    ("module", "name", "message"),
    [
        ("Policy", "network_body.extra_layer.weight", "such as 'network_body.extra_layer.weight'"),
        ("Policy", "network_body.lstm.lstm.weight_ih_l1", "weight_ih_l1"),
        ("Policy", "action_model.gate.weight", "gate"),
        ("Optimizer:critic", "network_body.norm.weight", "norm"),
        ("Policy", "network_body.observation_encoder.rsa.fc_q.weight", "attention of width 8"),
    ],
)
def test_weights_that_have_no_place_are_refused_by_name(tmp_path, module, name, message):
    content = torch.load(path := Learner().save(tmp_path))
    content[module][name] = torch.ones(8, 8)
    torch.save(content, path)
    with pytest.raises(UsageError, match=message):
        read_any_checkpoint(path)
