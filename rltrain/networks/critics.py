"""Networks that estimate returns, with one estimate for each of S reward signals."""

from collections.abc import Sequence

from torch import Tensor, nn

from rltrain.networks.body import Body
from rltrain.networks.layers import dense


class ValueCritic(nn.Module):
    def __init__(self, body: Body, signals: int) -> None:
        super().__init__()
        self.body, self.head = body, dense(body.size, signals)

    def forward(self, inputs: Sequence[Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
        """[T, B, *shape] each -> [T, B, S], and the memory after the last step."""
        features, memory = self.body(inputs, memory)
        return self.head(features), memory
