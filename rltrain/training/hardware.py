"""Choosing the device and the number of threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from rltrain.capture.captured import Captured, torch_threads
from rltrain.config.settings import TorchSettings
from rltrain.errors import UsageError
from rltrain.specs import BehaviorSpec

MOST_THREADS = 4  # networks of this size gain little from more, and environments need cores too


def choose_device(settings: TorchSettings, spec: BehaviorSpec) -> torch.device:
    """Left to us, only networks with images go to a GPU: the others are quicker on the CPU."""
    if settings.device is None:
        has_images = any(len(sensor.shape) == 3 for sensor in spec.observations)
        return torch.device("cuda" if has_images and torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=settings.device).device
    except Exception as error:  # torch has another kind of error for each kind of device
        raise UsageError(
            f"The torch device {settings.device!r} cannot be used: "
            f"{str(error).splitlines()[0]}. Try --torch-device cpu."
        ) from error


@contextmanager
def computing_threads(settings: TorchSettings) -> Iterator[None]:
    """Only large captured calls use several threads. Elsewhere they would spin for nothing."""
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else MOST_THREADS
    cores = min(psutil.cpu_count(logical=False) or 1, allowed, MOST_THREADS)
    Captured.threads = settings.threads or cores
    with torch_threads(1):
        yield
