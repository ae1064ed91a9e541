"""No tensor is on the wrong device, and no captured function does what a CUDA graph cannot."""

import numpy as np
import pytest
import torch

from rltrain.capture.captured import Captured
from rltrain.capture.recording import tensors_in
from rltrain.config.registry import REGISTRY
from rltrain.networks.layers import LSTM
from rltrain.rewards.build import SIGNALS
from rltrain.training.checkpointing import model_files
from tests.training.devices import Misplaced, StrictMeta, short_run, surround_captured


@pytest.fixture
def on_meta(monkeypatch):
    """Makes `meta` strict. Gives the captured functions that have run there."""
    mode, ran = StrictMeta(), set()

    def watch(function, *arguments):
        if not any(each.is_meta for each in tensors_in(arguments)):  # an Ape-X actor's
            return function(*arguments)
        with monkeypatch.context() as patch:
            patch.setattr(mode, "capturing", True)
            result = function(*arguments)
        assert all(each.is_meta for each in tensors_in(result))
        ran.add(function)
        return result

    monkeypatch.setattr(model_files, "checked_model", lambda *_: b"weights of zero have no export")
    surround_captured(monkeypatch, watch)
    with mode:
        yield ran


@pytest.mark.parametrize("trainer", REGISTRY)
def test_a_trainer_acts_learns_and_clones_on_its_device(trainer, on_meta, tmp_path):
    assert short_run(tmp_path, trainer, device="meta").train()["behaviors"]["A"]["gradient_steps"]
    assert len(on_meta) >= 2 + (not trainer.startswith("apex"))  # learning, cloning and acting


def test_reward_signals_score_and_learn_on_their_device(on_meta, tmp_path):
    models = sorted(SIGNALS.keys() - {"extrinsic"})
    short_run(tmp_path, "ppo", signals=models, device="meta").train()
    # Acting, estimating, learning and cloning. Each signal scores, and all but novelty learn.
    assert len(on_meta) == 4 + 2 * len(models) - 1


FAULTS = {
    "a new tensor on the host": lambda x: x + torch.zeros(x.shape),
    "a product with one": lambda x: x @ torch.eye(2),
    "an index on the host": lambda x: x.gather(0, torch.zeros(1, 2, dtype=torch.int64)),
    "a number on the host": lambda x: x * torch.ones(()),
    "a copy from the host": lambda x: x + torch.ones(2).to(x.device),
    "a number read": lambda x: x / x.sum().item(),
    "a list read": lambda x: x / x.tolist()[0][0],
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_device_refuses_what_cuda_would(name, on_meta):
    with pytest.raises(Misplaced):
        Captured(FAULTS[name], torch.device("meta"))(np.ones((2, 2)))


def test_a_fault_deep_in_a_network_fails_its_run(on_meta, monkeypatch, tmp_path):
    forward = LSTM.forward
    monkeypatch.setattr(LSTM, "forward", lambda self, x, m: forward(self, x, torch.zeros(m.shape)))
    with pytest.raises(Misplaced):
        short_run(tmp_path, "ppo", sensors={}, device="meta").train()
