"""Choosing the device, the type of numbers and the number of threads."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import torch

from rltrain.capture.backends import OnnxBackend, using_cpu_backend
from rltrain.capture.captured import torch_threads
from rltrain.config.behavior import BehaviorSettings
from rltrain.config.settings import TorchSettings
from rltrain.errors import UsageError
from rltrain.networks.precision import MixedPrecision
from rltrain.processes.resources import usable_cores
from rltrain.specs import BehaviorSpec

logger = logging.getLogger(__name__)

MOST_THREADS = 4  # networks of this size gain little from more, and environments need cores too
# Multiplications in one pass over a batch. An update makes six passes or more, which then take a
# CPU tens of milliseconds: far longer than the trips to a GPU. It is an estimate, and errs high.
WORTH_A_GPU = 500_000_000


def choose_device(
    settings: TorchSettings, spec: BehaviorSpec, behavior: BehaviorSettings
) -> torch.device:
    """Left to us, only large networks go to a GPU: the others are quicker on the CPU."""
    name = settings.device
    if name is None:
        name = "cuda" if _is_large(spec, behavior) and torch.cuda.is_available() else "cpu"
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except Exception as error:  # torch has another kind of error for each kind of device
        raise UsageError(
            f"The torch device {name!r} cannot be used: "
            f"{str(error).splitlines()[0].rstrip('.')}. Try --torch-device cpu."
        ) from error
    if settings.mixed_precision and probe.device.type not in MixedPrecision.device_types:
        kind = probe.device.type.upper()
        logger.warning("mixed_precision has no effect, since this %s device lacks bfloat16.", kind)
    return probe.device


def _is_large(spec: BehaviorSpec, behavior: BehaviorSettings) -> bool:
    if any(len(sensor.shape) == 3 for sensor in spec.observations):
        return True
    # Behaviours that see each other must come to the same choice, whatever their own settings.
    if behavior.hyperparameters.sees_other_behaviors:
        return False
    inputs = sum(sensor.shape[-1] for sensor in spec.observations)
    widths = behavior.network_settings.for_role("critic").widths
    weights = sum(before * after for before, after in pairwise([inputs, *widths]))
    return behavior.hyperparameters.batch_size * weights >= WORTH_A_GPU


@contextmanager
def computing(settings: TorchSettings) -> Iterator[None]:
    """Apply a run's `torch_settings` inside the block. Build the networks inside it.

    The capture back end, with its number of threads, is set for the calling thread. The dtype and
    mixed precision are set for the whole process. Torch itself gets one thread, since only large
    captured calls gain from more.
    """
    backend = OnnxBackend(settings.threads or min(usable_cores(), MOST_THREADS))
    _keep_freed_memory()
    before = MixedPrecision.device_types, MixedPrecision.only_where_tolerated
    dtype = torch.get_default_dtype()
    try:
        MixedPrecision.device_types = _mixed_devices(settings)
        MixedPrecision.only_where_tolerated = not settings.mixed_precision
        torch.set_default_dtype(getattr(torch, settings.dtype))
        with using_cpu_backend(backend), torch_threads(1):
            yield
    finally:
        MixedPrecision.device_types, MixedPrecision.only_where_tolerated = before
        torch.set_default_dtype(dtype)


def _mixed_devices(settings: TorchSettings) -> frozenset[str]:
    """Left to us, only a CPU uses bfloat16, since only there have its scores been compared."""
    if settings.mixed_precision is None and settings.dtype == "float32":
        return frozenset(filter(_has_bfloat16, ["cpu"]))
    return frozenset(filter(_has_bfloat16, ["cpu", "cuda"] if settings.mixed_precision else []))


def _keep_freed_memory() -> None:
    """Spare each update the page faults of its activations, a fifth of the time with images.

    glibc hands freed memory back to the system once that is twice the largest block that it has
    seen freed, up to 32 MiB. With other allocators this does nothing.
    """
    np.empty(31 * 2**20, np.uint8)


def _has_bfloat16(device_type: str) -> bool:
    """Whether it has instructions for bfloat16. Emulating it is slower."""
    if device_type == "cuda":  # asking starts CUDA
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    return getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()  # which is private
