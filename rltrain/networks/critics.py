"""Critics of states and of actions, with an estimate for each of S reward signals."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rltrain.capture.captured import RowWise
from rltrain.config.network import NetworkSettings
from rltrain.networks.body import Body, build_body
from rltrain.networks.layers import dense, perceptron
from rltrain.networks.policy import Policy
from rltrain.specs import BehaviorSpec


class ValueCritic(nn.Module):
    """V: the value of a state."""

    def __init__(self, body: Body, signals: int) -> None:
        super().__init__()
        self.body, self.head = body, dense(body.size, signals)

    def forward(self, inputs: Sequence[Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
        """[T, B, *shape] each -> [T, B, S], and the memory after the last step."""
        features, memory = self.body(inputs, memory)
        return self.head(features), memory

    def estimator(self, policy: Policy) -> RowWise:
        """This critic as `Rollout.estimate` calls it: on one step of stored observations."""

        def estimate(observations: Sequence[Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
            value, memory = self([x[None] for x in policy.preprocess(observations)], memory)
            return value[0], memory

        return RowWise(estimate, policy.device)


class ActionCritic(nn.Module):
    """Q: the value of an action vector, with a separate estimate for each of `choices`."""

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        action_size: int,
        signals: int,
        choices: int = 1,
    ) -> None:
        super().__init__()
        # An action enters after the memory, which must not hold actions that were never taken.
        own = settings.for_role("critic")
        late, width = action_size and settings.memory, own.widths[-1]
        self.body = build_body(spec, settings, "critic", 0 if late else action_size)
        joined = self.body.size + action_size
        self.late = None
        if late:
            self.late = perceptron(joined, [width], own.activation, normalized=own.layer_norm)
        self.head = dense(width if late else self.body.size, signals * choices)
        self.outputs, self.action_size = (signals, choices), action_size

    def forward(self, inputs: Sequence[Tensor], memory: Tensor, action: Tensor) -> Tensor:
        """[T, B, *shape] each, [B, memory_size], [T, B, action_size] -> [T, B, S, choices]"""
        if self.late is None:
            features, _ = self.body(inputs, memory, action)
        else:
            features = self.late(torch.cat([self.body(inputs, memory)[0], action], -1))
        return self.head(features).unflatten(-1, self.outputs)
