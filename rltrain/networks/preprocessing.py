"""What happens to observations before any weight sees them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.specs import Array, ObservationSpec

CLIP = 5.0
LEAST_VARIANCE = 1e-13  # below it a feature counts as constant, since rounding varies as much


class Normalizer(nn.Module):
    """Standardises each feature by the mean and variance of all that `update` was given.

    Before the first update it only clips. A feature that has not varied is centred but not scaled.
    """

    statistics_by_feature: tuple[str, ...] = "mean", "variance", "missed"  # a warm start keeps them
    count: Tensor
    mean: Tensor
    variance: Tensor
    missed: Tensor
    remainders: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        # For each feature, how many samples were counted before it was added to the sensor.
        self.register_buffer("missed", torch.zeros(size, dtype=torch.int64))
        # The rounding errors of the mean and the variance. Without them, late updates are lost.
        self.register_buffer("remainders", torch.zeros(2, size))

    def deviation(self) -> Tensor:
        return self.variance.masked_fill(self.variance <= LEAST_VARIANCE, 1).sqrt()

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.deviation()).clamp(-CLIP, CLIP)

    def update(self, batch: Array) -> None:  # [B, size]
        """Merge a batch's statistics into the running ones (Chan et al. 1979).

        The sums are in float64 and so on the CPU, since Apple's GPUs lack that type. The buffers
        change in place, since captured functions read them.
        """
        if not len(batch):
            return
        before = (self.count - self.missed).numpy(force=True)
        rounded = torch.stack([self.mean, self.variance]).numpy(force=True)
        mean, variance = rounded.astype(float) + self.remainders.numpy(force=True)
        share, values = len(batch) / (before + len(batch)), batch.astype(float)
        shift = values.mean(0) - mean
        variance = (1 - share) * (variance + share * shift**2) + share * values.var(0)
        exact = np.stack([mean + share * shift, variance.clip(max=np.finfo(rounded.dtype).max)])
        rounded = exact.astype(rounded.dtype)
        self.mean.copy_(torch.from_numpy(rounded[0]))
        self.variance.copy_(torch.from_numpy(rounded[1]))
        self.remainders.copy_(torch.from_numpy((exact - rounded).astype(rounded.dtype)))
        self.count += len(batch)


class SparseNormalizer(Normalizer):
    """Scales a feature that mostly rests at 0 or 1 by how far it moves when it does.

    Divided by its deviation, a contact force or a ray's rare hit would be many times as large as
    the other inputs whenever it appears, and drown them.
    """

    statistics_by_feature = *Normalizer.statistics_by_feature, "zeros", "ones"
    zeros: Tensor
    ones: Tensor

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.register_buffer("zeros", torch.zeros(size, dtype=torch.int64))  # samples, as is `ones`
        self.register_buffer("ones", torch.zeros(size, dtype=torch.int64))

    def deviation(self) -> Tensor:
        samples = self.count - self.missed
        moved = samples - torch.maximum(self.zeros, self.ones)
        share = (moved.to(self.mean.dtype) / samples.to(self.mean.dtype)).masked_fill(moved == 0, 1)
        return super().deviation() / share.masked_fill(self.variance <= LEAST_VARIANCE, 1).sqrt()

    def update(self, batch: Array) -> None:  # [B, size]
        super().update(batch)
        self.zeros += torch.from_numpy((batch == 0).sum(0)).to(self.zeros)
        self.ones += torch.from_numpy((batch == 1).sum(0)).to(self.ones)


class BytesToUnit(nn.Module):
    def forward(self, pixels: Tensor) -> Tensor:
        return pixels.to(torch.get_default_dtype(), copy=True).div_(255)  # with one allocation


class Preprocessor(nn.Module):
    """Turns stored observations into inputs. An actor and its critics share one."""

    def __init__(
        self, specs: Sequence[ObservationSpec], normalize: bool, sparse: bool = False
    ) -> None:
        super().__init__()
        normalizer = SparseNormalizer if sparse else Normalizer

        def transform(spec: ObservationSpec) -> nn.Module:
            if spec.dtype == "uint8":
                return BytesToUnit()
            return normalizer(*spec.shape) if normalize and len(spec.shape) == 1 else nn.Identity()

        self.stages = nn.ModuleList(map(transform, specs))

    @property
    def has_statistics(self) -> bool:
        return any(bool(stage.count) for stage in self.stages if isinstance(stage, Normalizer))

    def forward(self, observations: Sequence[Tensor]) -> list[Tensor]:
        return [transform(each) for transform, each in zip(self.stages, observations, strict=True)]

    def update(self, observations: Sequence[Array]) -> None:  # [B, *shape] each
        for transform, batch in zip(self.stages, observations, strict=True):
            if isinstance(transform, Normalizer):
                transform.update(batch)
