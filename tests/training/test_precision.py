"""float64, mixed precision, and checkpoints that move between them."""

import logging
import threading
from contextvars import copy_context

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from packaging.version import Version
from torch.testing import assert_close

from rltrain.capture.backends import default_backend
from rltrain.capture.captured import Captured, RowWise
from rltrain.capture.recording import tensors_in
from rltrain.config.loading import load_settings
from rltrain.config.registry import REGISTRY
from rltrain.config.settings import TorchSettings
from rltrain.errors import UsageError
from rltrain.networks.export.model import export_policy
from rltrain.networks.export.model_check import check_model
from rltrain.networks.precision import MixedPrecision
from rltrain.pytree import map_leaves
from rltrain.rewards.build import SIGNALS
from rltrain.specs import ActionSpec, BehaviorSpec, Decisions, ObservationSpec
from rltrain.training.hardware import computing
from rltrain.workflows.evaluate import evaluate
from rltrain.workflows.export import export
from rltrain.workflows.inspect import describe
from rltrain.workflows.record import record
from tests.support import algorithm_for, spec_of
from tests.training.devices import SENSORS, Mode, short_run, surround_captured
from tests.workflows.runs import Run

MODELS = sorted(SIGNALS.keys() - {"extrinsic"})
CPU, DOUBLE = torch.device("cpu"), {"torch_settings.dtype": "float64"}


class Types(Mode):
    """Notes the floating types that each operation has made."""

    def __init__(self):
        super().__init__()
        self.made = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        floats = (each for each in tensors_in(result) if each.is_floating_point())
        self.made.update((func.overloadpacket.__name__, each.dtype) for each in floats)
        return result

    def call(self, function, *arguments):
        with self:
            return function(*arguments)

    def of(self, *operations):
        return {dtype for name, dtype in self.made if name in operations or not operations}


def weight_types(run):
    """An optimiser counts its steps in float32, as torch's kernel demands."""
    state = run.checkpoint().state
    return {x.dtype for key, x in state.items() if x.is_floating_point() and "steps" not in key}


@pytest.mark.parametrize(
    ("trainer", "sensors", "signals"),
    [pytest.param(name, {}, (), id=name) for name in REGISTRY]
    + [pytest.param("poca", SENSORS, MODELS, id="every sensor and signal")],
)
def test_all_is_computed_in_float64(trainer, sensors, signals, monkeypatch, tmp_path):
    types, run = Types(), short_run(tmp_path, trainer, sensors, signals, dtype="float64")
    surround_captured(monkeypatch, types.call)
    assert run.train()["behaviors"]["A"]["gradient_steps"]
    assert types.of() == weight_types(run) == {torch.float64}
    stored = {each.data_type for each in onnx.load(run.path / "A.onnx").graph.initializer}
    assert stored - {onnx.TensorProto.INT64} == {onnx.TensorProto.FLOAT}


@pytest.mark.parametrize("trainer", ["poca", "sac", "rainbow"])
def test_a_replay_loses_none_of_float64(trainer, monkeypatch, tmp_path):
    call, replayed = Captured.__call__, []

    def compare(self, *arguments):
        call(self, *arguments)  # the first call of a shape is never replayed
        result = call(self, *arguments)
        assert_close(result, self.function(*map_leaves(self._tensor, arguments)), **exact)
        replayed.append(bool(self.replays))
        return result

    exact = {"rtol": 1e-11, "atol": 1e-12}
    monkeypatch.setattr("rltrain.capture.captured.PLAIN_CALLS", 0)
    monkeypatch.setattr(Captured, "__call__", compare)
    run = short_run(tmp_path, trainer, {"images": 1}, dtype="float64")
    run.train({"behaviors.A.network_settings.vis_encode_type": "fully_connected"})
    assert replayed
    # Older runtimes lack some kernels for float64, and those functions stay plain torch.
    assert all(replayed) or Version(onnxruntime.__version__) < Version("1.32")


def test_experience_stays_float32():
    with computing(TorchSettings(dtype="float64")):
        tiny, whole = RowWise(lambda x: (x + 2**-40 - x, x.long()), CPU)(1, np.ones(1, np.float32))
    assert (tiny.item(), tiny.dtype, whole.dtype) == (2**-40, np.float32, np.int64)


def test_every_command_opens_a_float64_checkpoint(tmp_path):
    run = Run(tmp_path)
    run.train(DOUBLE)
    export(run.path, model := tmp_path / "model.onnx")
    record(run.path, demo := tmp_path / "play.demo", episodes=2)
    assert describe(run.path / "A" / "checkpoint.pt")["steps"] == 100
    assert describe(demo)["done_records"] == 2
    scores = [evaluate(run.path), evaluate(run.path, overrides=DOUBLE), evaluate(model)]
    assert_close(scores, scores[:1] * 3, rtol=0, atol=1e-4)


@pytest.mark.parametrize("start", [{"resume": True}, {"initialize_from": "run"}], ids=str)
@pytest.mark.parametrize(("before", "after"), [("float64", "float32"), ("float32", "float64")])
def test_checkpoints_move_between_types(start, before, after, tmp_path):
    first = Run(tmp_path)
    first.train({"torch_settings.dtype": before})
    weights = np.float32(first.weights())
    second = first if "resume" in start else Run(tmp_path, "second")
    still = {"torch_settings.dtype": after, "behaviors.A.hyperparameters.learning_rate": 0}
    summary = second.train(still, max_steps=200, **start)
    assert summary["behaviors"]["A"]["steps"] == 200
    assert weight_types(second) == {getattr(torch, after)}
    assert_close(np.float32(second.weights()), weights, rtol=0, atol=1e-8)


@pytest.fixture
def autocast_on_the_cpu(monkeypatch):
    """In captured functions, whatever their size."""

    def mixed(function, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(MixedPrecision, "device_types", {"cpu"})
            patch.setattr(MixedPrecision, "only_where_tolerated", False)
            result = types.call(function, *arguments)
        results.update(each.dtype for each in tensors_in(result) if each.is_floating_point())
        return result

    types, results = Types(), set()
    monkeypatch.setattr(MixedPrecision, "least_on_a_cpu", 0)
    surround_captured(monkeypatch, mixed)
    return types, results


@pytest.mark.parametrize(
    ("trainer", "sensors", "signals"),
    [pytest.param(name, {}, (), id=name) for name in REGISTRY]
    + [pytest.param("poca", SENSORS, MODELS, id="every sensor and signal")],
)
def test_only_hidden_layers_are_bfloat16(trainer, sensors, signals, autocast_on_the_cpu, tmp_path):
    (types, results), run = autocast_on_the_cpu, short_run(tmp_path, trainer, sensors, signals)
    assert run.train()["behaviors"]["A"]["gradient_steps"]
    assert types.of("addmm") == {torch.bfloat16, torch.float32}
    squashing = () if trainer in ("a2c", "a3c") else ("tanh",)  # there, of hidden layers
    sensitive = types.of("_log_softmax", "exp", "log", "gather", *squashing)
    assert sensitive == results == weight_types(run) == {torch.float32}


@pytest.mark.parametrize(("batch", "expected"), [(128, torch.float32), (256, torch.bfloat16)])
def test_a_cpu_with_bfloat16_uses_it_only_for_large_batches(batch, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    policy, types = algorithm_for(spec_of(), network_settings={"hidden_units": 512}).policy, []
    policy.body.layers.register_forward_hook(lambda _, __, y: types.append(y.dtype))
    with computing(TorchSettings(mixed_precision=True)):
        assert policy.body.encode([torch.ones(batch, 3)]).dtype == torch.float32
        torch.no_grad()(policy.body.encode)([torch.ones(batch, 3)])  # as a target network does
    assert types == [expected, expected]


def test_an_export_is_checked_against_the_policy_in_full_precision(monkeypatch):
    monkeypatch.setattr(MixedPrecision, "device_types", {"cpu"})
    monkeypatch.setattr(MixedPrecision, "least_on_a_cpu", 0)
    policy, types = algorithm_for(spec_of()).policy, []
    model = export_policy(policy, {})
    policy.body.layers.register_forward_hook(lambda _, __, y: types.append(y.dtype))
    check_model(model, policy, Decisions.empty(policy.spec))
    policy.body.encode([torch.ones(1, 3)])
    *checked, afterwards = types
    assert (set(checked), afterwards) == ({torch.float32}, torch.bfloat16)


@pytest.mark.parametrize(
    ("sensor", "normalize", "asked", "expected"),
    [
        (ObservationSpec("position", (3,)), True, None, torch.bfloat16),
        (ObservationSpec("position", (3,)), False, None, torch.float32),
        (ObservationSpec("position", (3,)), True, False, torch.float32),
        (ObservationSpec("camera", (3, 20, 20), dtype="uint8"), False, None, torch.bfloat16),
        (ObservationSpec("depths", (3, 20, 20)), True, None, torch.float32),
    ],
)
def test_by_default_only_scaled_inputs_are_rounded(sensor, normalize, asked, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    network = {"hidden_units": 512, "normalize": normalize}
    spec, types = BehaviorSpec((sensor,), ActionSpec(1)), []
    body = algorithm_for(spec, network_settings=network).policy.body
    body.layers.register_forward_hook(lambda _, __, y: types.append(y.dtype))
    with computing(TorchSettings(mixed_precision=asked)):
        body.encode([torch.ones(256, *sensor.shape)])
    assert types == [expected]


@pytest.mark.parametrize(
    ("hyper", "expected"),
    [({}, torch.bfloat16), ({"target_kl": 0.01}, torch.float32), ({"max_kl": 0.1}, torch.float32)],
)
def test_by_default_a_policy_whose_kl_sets_its_rate_is_not_rounded(hyper, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    network, types = {"hidden_units": 512, "normalize": True}, []
    body = algorithm_for(spec_of(), network_settings=network, hyperparameters=hyper).policy.body
    body.layers.register_forward_hook(lambda _, __, y: types.append(y.dtype))
    with computing(TorchSettings()):
        body.encode([torch.ones(256, 3)])
    assert types == [expected]


@pytest.mark.parametrize(("hyper", "expected"), [({}, True), ({"max_kl": 0.1}, False)])
def test_the_shared_encoder_is_rounded_only_if_its_policy_is(hyper, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(MixedPrecision, "least_on_a_cpu", 0)
    spec = BehaviorSpec((ObservationSpec("camera", (3, 42, 42), "uint8"),), ActionSpec(1))
    network, types = {"vis_encode_type": "compact", "shared_encoder": True}, []
    policy = algorithm_for(spec, network_settings=network, hyperparameters=hyper).policy
    policy.preprocess.encoders[0].register_forward_hook(
        lambda *_: types.append(torch.is_autocast_enabled("cpu"))
    )
    with computing(TorchSettings()):
        policy.preprocess([torch.ones(2, 3, 42, 42, dtype=torch.uint8)])
    assert types == [expected]


@pytest.mark.parametrize("asked", [None, False, True])
def test_cuda_is_asked_about_bfloat16_only_if_the_user_wants_it(asked, monkeypatch):
    questions = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **kind: questions.append(kind))
    with computing(TorchSettings(mixed_precision=asked)):
        assert len(questions) == bool(asked)


def test_agents_act_in_full_precision(monkeypatch):
    monkeypatch.setattr(MixedPrecision, "device_types", {"cpu"})
    monkeypatch.setattr(MixedPrecision, "least_on_a_cpu", 0)
    policy, types = algorithm_for(spec_of()).policy, []
    policy.body.layers.register_forward_hook(lambda _, __, y: types.append(y.dtype))
    mask, noise = (
        np.ones((1, policy.spec.actions.mask_size), bool),
        np.zeros((1, policy.noise_size)),
    )
    policy.decider()(1, (np.ones((1, 3)),), mask, np.zeros((1, 0)), noise)
    assert types == [torch.float32]


def test_without_torchs_private_test_a_cpu_counts_as_lacking_bfloat16(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    with computing(TorchSettings(mixed_precision=True)):
        assert "cpu" not in MixedPrecision.device_types


def test_a_cpu_never_emulates_bfloat16_and_says_so(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    monkeypatch.setattr(MixedPrecision, "least_on_a_cpu", 0)
    plain, mixed = Run(tmp_path), Run(tmp_path, "mixed")
    plain.train()
    with caplog.at_level(logging.WARNING):
        mixed.train({"torch_settings.mixed_precision": True})
    assert "mixed_precision has no effect, since this CPU" in caplog.text
    assert mixed.weights() == plain.weights()


def test_mixed_precision_is_refused_with_float64():
    with pytest.raises(UsageError, match="delete one of them"):
        both = DOUBLE | {"torch_settings.mixed_precision": True}
        load_settings({"default_settings": {}}, overrides=both)


def test_a_setup_holds_in_other_threads_and_ends_with_its_context(monkeypatch):
    def setup():
        return (
            torch.get_default_dtype(),
            MixedPrecision.device_types,
            default_backend(torch.device("cpu")).threads,
        )

    monkeypatch.setattr("rltrain.training.hardware._has_bfloat16", "cuda".__eq__)
    before, seen = (*setup(), torch.get_num_threads()), []
    settings = TorchSettings(dtype="float64", mixed_precision=True, threads=7)
    with pytest.raises(KeyboardInterrupt), computing(settings):
        thread = threading.Thread(
            target=copy_context().run,
            args=[lambda: seen.extend([*setup(), torch.get_num_threads()])],
        )
        thread.start()
        thread.join()
        raise KeyboardInterrupt
    assert seen == [torch.float64, {"cuda"}, 7, 1]
    assert (*setup(), torch.get_num_threads()) == before
