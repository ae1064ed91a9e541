"""The choice of a device, and whole runs on a GPU where there is one."""

import logging

import pytest
import torch

from rltrain.config.loading import behavior_from_plain
from rltrain.config.registry import REGISTRY
from rltrain.config.settings import TorchSettings
from rltrain.errors import UsageError
from rltrain.training.hardware import choose_device
from tests.capture.cuda import needs_gpu
from tests.support import IMAGE, VECTOR, spec_of
from tests.training.devices import short_run

LARGE = {
    "network_settings": {"hidden_units": 512, "num_layers": 3},
    "hyperparameters": {"batch_size": 2048},
}


@pytest.mark.parametrize(
    ("sensor", "behavior", "with_a_gpu"),
    [
        (VECTOR, {}, "cpu"),
        (IMAGE, {}, "cuda"),
        (VECTOR, LARGE, "cuda"),
        (VECTOR, LARGE | {"hyperparameters": {"batch_size": 64}}, "cpu"),
        (VECTOR, LARGE | {"trainer_type": "maddpg"}, "cpu"),
    ],
)
def test_only_large_networks_go_to_a_gpu(sensor, behavior, with_a_gpu, monkeypatch):
    behavior, asked, one = behavior_from_plain(behavior), [], torch.zeros(1)
    monkeypatch.setattr(torch, "zeros", lambda _, device: asked.append(device) or one)
    for present in (False, True):
        monkeypatch.setattr(torch.cuda, "is_available", lambda present=present: present)
        choose_device(TorchSettings(), spec_of(sensor), behavior)
    assert asked == ["cpu", with_a_gpu]


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta"])
def test_a_device_that_cannot_compute_is_refused(name):
    with pytest.raises(UsageError, match=f"{name!r} cannot be used.*--torch-device cpu"):
        choose_device(TorchSettings(device=name), spec_of(), behavior_from_plain({}))


@needs_gpu
@pytest.mark.parametrize("numbers", [{}, {"dtype": "float64"}, {"mixed_precision": True}], ids=str)
@pytest.mark.parametrize("trainer", REGISTRY)
def test_a_run_moves_to_a_gpu_and_back(trainer, numbers, tmp_path, caplog):
    run = short_run(tmp_path, trainer, signals=["curiosity", "gail", "rnd"], interval=6, **numbers)
    run.train({"torch_settings.device": "cpu"})
    with caplog.at_level(logging.DEBUG, "rltrain"):
        run.train({"torch_settings.device": "cuda"}, resume=True, max_steps=200)
    assert "plain torch" not in caplog.text
    assert "Cannot export" not in caplog.text
    summary = run.train({"torch_settings.device": "cpu"}, resume=True, max_steps=220)
    assert summary["behaviors"]["A"]["steps"] >= 220
