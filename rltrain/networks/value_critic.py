"""The critic of PPO and A2C, with an estimate for each of S reward signals."""

from collections.abc import Sequence

from torch import Tensor, nn

from rltrain.capture.captured import RowWise
from rltrain.networks.body import Body
from rltrain.networks.layers import dense
from rltrain.networks.policy import Policy


class ValueCritic(nn.Module):
    def __init__(self, body: Body, signals: int) -> None:
        super().__init__()
        self.body, self.head = body, dense(body.size, signals)

    def forward(self, inputs: Sequence[Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
        """[T, B, *shape] each -> [T, B, S], and the memory after the last step."""
        features, memory = self.body(inputs, memory)
        return self.head(features), memory

    def estimator(self, policy: Policy) -> RowWise:
        """The same for one step of stored observations, as `Rollout.estimate` asks for it."""

        def estimate(observations: Sequence[Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
            value, memory = self([x[None] for x in policy.preprocess(observations)], memory)
            return value[0], memory

        return RowWise(estimate, policy.device)
