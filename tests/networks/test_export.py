import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from rltrain.algorithms.build import algorithm_class, build_algorithm
from rltrain.capture.sessions import open_session
from rltrain.config.loading import behavior_from_plain
from rltrain.config.network import MemorySettings, NetworkSettings
from rltrain.config.registry import REGISTRY
from rltrain.errors import RunError
from rltrain.networks.export.exported_policy import ExportedPolicy
from rltrain.networks.export.inputs import model_inputs
from rltrain.networks.export.model import export_policy
from rltrain.networks.export.model_check import check_model
from rltrain.networks.policy import GaussianPolicy
from rltrain.specs import ActionSpec, BehaviorSpec, Decisions, ObservationSpec
from tests.support import algorithm_for

VECTOR = ObservationSpec("vector", (5,))
EMPTY = ObservationSpec("empty", (0,))
GOAL = ObservationSpec("goal", (2,), is_goal=True)
PIXELS = ObservationSpec("pixels", (3, 36, 40), "uint8")
GRID = ObservationSpec("grid", (2, 6, 5), is_goal=True)
FRIENDS, FOES = ObservationSpec("friends", (4, 3)), ObservationSpec("foes", (2, 6))
HYBRID = ActionSpec(2, (3, 1, 4))
MEMORY = MemorySettings(memory_size=12)

NETWORKS = {
    "continuous": ([VECTOR], ActionSpec(3), {"normalize": True}),
    "sparse": ([VECTOR], ActionSpec(3), {"normalize": True, "sparse_features": True}),
    "discrete": ([VECTOR, VECTOR], ActionSpec(0, (4,)), {}),
    "memory": ([VECTOR], HYBRID, {"memory": MEMORY}),
    "empty sensor": ([EMPTY, VECTOR], HYBRID, {"normalize": True}),
    "lists alone": ([FRIENDS, EMPTY, FOES], HYBRID, {}),
    "goal alone": ([GOAL], HYBRID, {"num_layers": 1}),
    "relu": ([VECTOR, GOAL], HYBRID, {"activation": "relu"}),
    "tanh": ([VECTOR, GOAL], HYBRID, {"activation": "tanh"}),
    "plain goal": ([VECTOR, GOAL], HYBRID, {"goal_conditioning_type": "none"}),
    "everything": (
        [FRIENDS, GOAL, GRID, VECTOR, FOES],
        HYBRID,
        {"memory": MEMORY, "normalize": True, "vis_encode_type": "match3"},
    ),
    **{
        kind: ([PIXELS, VECTOR], HYBRID, {"vis_encode_type": kind})
        for kind in ("simple", "nature_cnn", "resnet", "match3", "fully_connected", "compact")
    },
    "shared": (
        [PIXELS, GRID, VECTOR],
        HYBRID,
        {"vis_encode_type": "compact", "shared_encoder": True},
    ),
}

# Those that ML-Agents' own models hold, and so all of Unity's engines run.
OPERATORS = """Add ArgMax Cast Clip Concat Conv Div Exp Gemm Identity LSTM LeakyRelu Less Log MatMul
MaxPool Mul Multinomial RandomNormalLike ReduceMean ReduceSum Relu Reshape Sigmoid Slice Softmax
Sqrt Squeeze Sub Tanh Transpose Unsqueeze"""


def make_policy(sensors, actions, settings):
    """With no bias or statistic left at a value that would hide a fault."""
    torch.manual_seed(0)
    spec = BehaviorSpec(tuple(sensors), actions)
    policy = GaussianPolicy(spec, NetworkSettings(hidden_units=8, **settings))
    for name, tensor in policy.state_dict().items():
        if name.endswith("variance"):
            tensor.uniform_(0.01, 2)
        elif name.endswith(("count", "zeros")):
            tensor.fill_(10 if name.endswith("count") else 8)
        elif tensor.is_floating_point():
            tensor += torch.randn_like(tensor) * (0.3 if tensor.numel() < 500 else 0.05)
    return policy


def draw_inputs(policy, count):
    random, observations = np.random.default_rng(1), []
    for sensor in policy.spec.observations:
        shape = (count, *sensor.shape)
        values = random.integers(256, size=shape) if sensor is PIXELS else random.normal(size=shape)
        if len(sensor.shape) == 2:
            values *= random.random((*shape[:2], 1)) < 0.5
        values[0] = 0
        observations.append(values.astype(sensor.dtype))
    mask = random.random((count, policy.spec.actions.mask_size)) < 0.7
    return observations, mask, random.normal(size=(count, policy.body.memory_size)).astype("f4")


def run(policy, *inputs):
    session = open_session(export_policy(policy, {}))
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, model_inputs(*inputs)), strict=True))


@pytest.mark.parametrize("name", NETWORKS)
def test_a_model_decides_as_its_policy_does(name):
    policy = make_policy(*NETWORKS[name])
    observations, mask, memory = inputs = draw_inputs(policy, 16)
    with torch.no_grad():
        memory, continuous, discrete, *_ = policy.decide(
            [torch.from_numpy(each) for each in observations],
            torch.from_numpy(mask),
            torch.from_numpy(memory),
            torch.zeros(16, policy.noise_size),
        )
    expected = {
        "recurrent_out": memory[:, None],
        "deterministic_continuous_actions": continuous,
        "deterministic_discrete_actions": discrete,
    }
    outputs = run(policy, *inputs)
    for output, value in expected.items():
        assert (output in outputs) == bool(value.numel())
        if value.numel():
            assert_allclose(outputs[output], value, atol=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_model_has_a_form_that_unity_imports(name):
    policy = make_policy(*NETWORKS[name])
    data = export_policy(policy, {})
    check_model(data, policy, Decisions.empty(policy.spec))
    model = onnx.load_from_string(data)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [each.version for each in model.opset_import]) == (4, [9])
    assert {node.op_type for node in model.graph.node} <= set(OPERATORS.split())
    sensors = [each.name for each in model.graph.input if each.name.startswith("obs_")]
    assert sensors == [f"obs_{n}" for n in range(len(policy.spec.observations))]


def origins(graph):
    """A number for each value, which values share if an importer would merge their nodes."""
    numbers, known = {}, {}
    for node in graph.node:
        inputs = tuple(numbers.get(name, name) for name in node.input)
        for n, output in enumerate(node.output):
            recipe = node.op_type, inputs, str(node.attribute), n
            changes_nothing = node.op_type in ("Identity", "Reshape")
            numbers[output] = inputs[0] if changes_nothing else known.setdefault(recipe, len(known))
    return numbers


@pytest.mark.parametrize(
    ("trainer", "actions"),
    [
        (trainer, actions)
        for trainer, algorithm in zip(REGISTRY, map(algorithm_class, REGISTRY), strict=True)
        for actions in (ActionSpec(2), ActionSpec(0, (3,)), HYBRID)
        if algorithm.suits(actions)
    ],
)
def test_no_value_has_two_output_names(trainer, actions):
    settings = behavior_from_plain({"trainer_type": trainer})
    spec = BehaviorSpec((VECTOR,), actions)
    policy = build_algorithm("A", spec, settings, 0, torch.device("cpu")).policy
    data = export_policy(policy, {})
    check_model(data, policy, Decisions.empty(spec))
    graph = onnx.load_from_string(data).graph
    numbers = origins(graph)
    assert len({numbers[each.name] for each in graph.output}) == len(graph.output)


@pytest.mark.parametrize("name", ["lists alone", "everything"])
def test_a_model_for_package_2_reads_lists_as_barracuda_holds_them(tmp_path, name):
    policy = make_policy(*NETWORKS[name])
    observations, mask, memory = inputs = draw_inputs(policy, 16)
    expected = run(policy, *inputs)["deterministic_continuous_actions"]
    model = export_policy(policy, {}, "barracuda")

    # The sensor writes number n of its flat list to place n of a features-by-entities tensor.
    held = [each.copy() for each in observations]
    for before, after in zip(observations, held, strict=True):
        if before.ndim == 3:
            for n, numbers in enumerate(before.reshape(16, -1).T):
                feature, entity = divmod(n, before.shape[1])
                after[:, entity, feature] = numbers
    feed = model_inputs(held, mask, memory)
    [in_unity] = open_session(model).run(["deterministic_continuous_actions"], feed)
    assert_allclose(in_unity, expected, atol=1e-6)

    (tmp_path / "unlabelled.onnx").write_bytes(model)
    decide = ExportedPolicy(tmp_path / "unlabelled.onnx", policy.spec).decider()
    assert_allclose(decide(16, *inputs, np.zeros(0))[1], expected, atol=1e-6)
    check_model(model, policy, Decisions.empty(policy.spec), "barracuda")
    with pytest.raises(RunError):
        check_model(model, policy, Decisions.empty(policy.spec), "sentis")


def test_the_constants_describe_the_policy_even_when_all_inputs_are_zero():
    policy = make_policy(*NETWORKS["memory"])
    outputs = run(policy, [np.zeros((1, 5))], np.zeros((1, 8)), np.zeros((1, 12)))
    constants = {name: each.tolist() for name, each in outputs.items() if "actions" not in name}
    del constants["recurrent_out"]
    assert constants == {
        "version_number": [3],
        "memory_size": [12],
        "continuous_action_output_shape": [2],
        "discrete_action_output_shape": [[3, 1, 4]],
    }
    assert outputs["discrete_actions"].dtype == np.int64
    assert all(np.isfinite(each).all() for each in outputs.values())


def fixed_policy(logits):
    """Whatever it sees, its mean is 0.6 and its deviation 0.3, before the division by 3."""
    policy = make_policy([VECTOR], ActionSpec(1, (len(logits),)), {})
    with torch.no_grad():
        for layer, bias in ((policy.mean, [0.6]), (policy.logits, logits)):
            layer.weight.zero_()
            layer.bias.copy_(torch.tensor(bias))
        policy.log_std.fill_(np.log(0.3))
    return policy


def test_sampled_actions_follow_the_distribution_and_the_mask():
    count = 40_000  # the tolerances are over six standard errors
    mask = np.tile([True, False, True], (count, 1))
    policy = fixed_policy(np.log([1, 100, 3]))
    outputs = run(policy, [np.zeros((count, 5))], mask, np.zeros((count, 0)))
    actions = outputs["continuous_actions"]
    assert_allclose([actions.mean(), actions.std()], [0.2, 0.1], atol=0.004)
    shares = np.bincount(outputs["discrete_actions"][:, 0]) / count
    assert_allclose(shares, [0.25, 0, 0.75], atol=0.015)
    assert shares[1] == 0
    assert_array_equal(outputs["deterministic_discrete_actions"], 2)


@pytest.mark.parametrize(
    ("weight", "output"),
    [
        ("mean.bias", "deterministic_continuous_actions"),
        ("log_std", "'s continuous_actions"),
        ("logits.bias", "logits"),
        ("body.lstm.recurrent.weight", "logits"),  # which zero memory would not show
    ],
)
def test_the_check_finds_a_slightly_wrong_model(weight, output):
    policy = make_policy(*NETWORKS["memory"])
    model = export_policy(policy, {})
    policy.state_dict()[weight].mul_(1.05)
    with pytest.raises(RunError, match=output):
        check_model(model, policy, Decisions.empty(policy.spec))


@pytest.mark.parametrize("trainer", ["ppo", "sac", "flash_sac", "acer", "td3", "dqn", "rainbow"])
def test_the_check_finds_wrong_logits_that_leave_the_best_choice_alone(trainer):
    spec = BehaviorSpec((VECTOR,), ActionSpec(0, (3, 2)))
    policy = algorithm_for(spec, trainer_type=trainer).policy
    model = export_policy(policy, {})
    layer = policy.advantage.layers[-1] if hasattr(policy, "advantage") else policy.logits
    layer.weight.data *= 1.2
    with pytest.raises(RunError, match="logits"):
        check_model(model, policy, Decisions.empty(spec))


def test_the_check_finds_a_wrong_memory_that_no_action_shows():
    policy = make_policy(*NETWORKS["memory"])
    for layer in (policy.mean, policy.logits):
        layer.weight.data.zero_()
    model = export_policy(policy, {})
    policy.body.lstm.input.bias.data += 0.1
    with pytest.raises(RunError, match="recurrent_out"):
        check_model(model, policy, Decisions.empty(policy.spec))


def test_the_check_uses_the_real_observations():
    policy = make_policy([VECTOR], ActionSpec(3), {})
    policy.body.layers[0].weight.data *= 1e-6  # so that made-up inputs have no effect
    model, nothing = export_policy(policy, {}), Decisions.empty(policy.spec)
    policy.body.layers[0].weight.data.neg_()
    check_model(model, policy, nothing)
    real = nothing._replace(observations=(np.full((1, 5), 1e6, "f4"),), mask=np.ones((1, 0), bool))
    with pytest.raises(RunError):
        check_model(model, policy, real)


@pytest.mark.parametrize("size", [1e2, 1e4, 1e6])
@pytest.mark.parametrize("name", ["memory", "relu", "tanh", "lists alone"])
def test_the_check_allows_for_the_rounding_of_large_observations(name, size):
    policy = make_policy(*NETWORKS[name])
    observations, mask, _ = draw_inputs(policy, 8)
    large = tuple(np.float32(size) * each for each in observations)
    real = Decisions.empty(policy.spec)._replace(observations=large, mask=mask)
    check_model(export_policy(policy, {}), policy, real)


def test_the_check_lets_a_near_tie_fall_either_way():
    model, policy = export_policy(fixed_policy([1, 1.000001]), {}), fixed_policy([1.000001, 1])
    check_model(model, policy, Decisions.empty(policy.spec))
