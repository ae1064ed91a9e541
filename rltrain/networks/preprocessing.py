"""What happens to observations before any weight sees them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rltrain.specs import Array, ObservationSpec

CLIP = 5.0


class Normalizer(nn.Module):
    """Standardises each feature by running statistics, which start as one sample of N(0, 1)."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    missed: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.tensor(1))
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("variance", torch.ones(size))
        # The samples that came before a feature was added. A resumed run counts them as its own.
        self.register_buffer("missed", torch.zeros(size, dtype=torch.int64), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) / self.variance.sqrt()).clamp(-CLIP, CLIP)

    def update(self, batch: Tensor) -> None:  # [B, size]
        """Welford's update for a batch. In place, since captured functions read the buffers."""
        deviation = batch.double() - self.mean
        before = self.count - self.missed
        count = before + len(batch)
        shift = deviation.sum(0) / count
        squares = self.variance.double() * before + (deviation * (deviation - shift)).sum(0)
        self.variance.copy_(squares / count)
        self.mean += shift
        self.count += len(batch)


class BytesToUnit(nn.Module):
    def forward(self, pixels: Tensor) -> Tensor:
        return pixels.to(torch.get_default_dtype(), copy=True).div_(255)  # with one allocation


class Preprocessor(nn.Module):
    """Turns stored observations into inputs. An actor and its critics share one."""

    def __init__(self, specs: Sequence[ObservationSpec], normalize: bool) -> None:
        super().__init__()

        def transform(spec: ObservationSpec) -> nn.Module:
            if spec.dtype == "uint8":
                return BytesToUnit()
            return Normalizer(*spec.shape) if normalize and len(spec.shape) == 1 else nn.Identity()

        self.stages = nn.ModuleList(map(transform, specs))

    def forward(self, observations: Sequence[Tensor]) -> list[Tensor]:
        return [transform(each) for transform, each in zip(self.stages, observations, strict=True)]

    def update(self, observations: Sequence[Array]) -> None:  # [B, *shape] each
        for transform, batch in zip(self.stages, observations, strict=True):
            if isinstance(transform, Normalizer):
                transform.update(torch.from_numpy(batch.copy()).to(transform.mean.device))
