"""DQN's network, which is its own policy. C counts the choices of all branches, Z the atoms."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.config.hyperparameters import DQNSettings
from rltrain.config.network import NetworkSettings
from rltrain.maths.distributions import best_choices
from rltrain.networks.layers import dense, scaled_dense
from rltrain.networks.policy import Choice, Policy
from rltrain.specs import Array, BehaviorSpec

OVERRULE = 1e7  # noise of this size decides the choice, though never against a mask
EVEN_WITHIN = 0.5  # of zero, logarithmic atoms are about evenly spaced


def place_atoms(hyper: DQNSettings, lowest: float, highest: float) -> Tensor:
    """Logarithmic atoms resolve returns of about 1, and still reach large ones."""
    if hyper.atom_spacing == "even":
        return torch.linspace(lowest, highest, hyper.atoms)
    low, high = (math.asinh(end / EVEN_WITHIN) for end in (lowest, highest))
    return EVEN_WITHIN * torch.linspace(low, high, hyper.atoms).sinh()


class Stream(nn.Module):
    """Dense layers with Swish between, optionally with learned noise (Fortunato et al. 2018)."""

    def __init__(self, sizes: list[int], noise_std: float | None) -> None:
        super().__init__()
        *hidden, last = pairwise(sizes)
        self.layers = nn.ModuleList([*(scaled_dense(*each) for each in hidden), dense(*last)])
        self.spreads = nn.ModuleList(dense(*each) for each in pairwise(sizes) if noise_std)
        self.noise_sizes = [size for each in pairwise(sizes) for size in each if noise_std]
        for spread, inputs in zip(self.spreads, sizes, strict=False):
            for weight in spread.parameters():
                nn.init.constant_(weight, (noise_std or 0) / math.sqrt(inputs))

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        factors = noise.split_with_sizes(self.noise_sizes, -1)  # of each layer's inputs and outputs
        for n, layer in enumerate(self.layers):
            x = nn.functional.silu(x) if n else x
            mean = layer(x)
            x = mean + self.spreads[n](x * factors[2 * n]) * factors[2 * n + 1] if factors else mean
        return x


class QPolicy(Policy):
    """Values each choice. An action is worth the mean over its branches."""

    stochastic = False
    first_atoms: Tensor
    atom_shifts: Tensor  # how far `widen_atoms` has moved each

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        hyper: DQNSettings,
        signals: int,
        max_steps: int,
    ) -> None:
        super().__init__(spec, settings)
        self.hyper, self.exploring_steps = hyper, hyper.exploration_fraction * max_steps
        self.outputs = signals, hyper.atoms
        atoms = place_atoms(hyper, hyper.value_min, hyper.value_max)
        self.register_buffer("first_atoms", atoms, persistent=False)
        self.register_buffer("atom_shifts", torch.zeros_like(atoms), persistent=hyper.atoms > 1)
        sizes = [self.body.size]
        if hyper.dueling or hyper.noisy:  # each stream then has a hidden layer of its own
            sizes.append(settings.widths[-1])
        noise_std, size = hyper.noisy_std if hyper.noisy else None, signals * hyper.atoms
        self.advantage = Stream([*sizes, size * spec.actions.mask_size], noise_std)
        self.value = Stream([*sizes, size], noise_std) if hyper.dueling else None
        streams = filter(None, (self.advantage, self.value))
        self.weight_noise_size = sum(sum(stream.noise_sizes) for stream in streams)
        self.noise_size += self.weight_noise_size
        # Distributions begin near zero: stray mass on far atoms would drown small differences.
        prior = -2 * self.atoms.abs().log1p()[:, None]
        bias = (self.value or self.advantage).layers[-1].get_parameter("bias")
        bias.data.view(*self.outputs, -1).copy_(prior - prior.max())

    @property
    def atoms(self) -> Tensor:  # [Z]
        return self.first_atoms + self.atom_shifts

    def widen_atoms(self) -> tuple[float, float]:
        """Double the range of the atoms around its middle, and return its ends."""
        lowest, *_, highest = self.atoms.tolist()
        margin = (highest - lowest) / 2
        ends = lowest - margin, highest + margin
        self.atom_shifts.copy_(place_atoms(self.hyper, *ends) - self.first_atoms.cpu())
        return ends

    def head(self, features: Tensor, noise: Tensor) -> Tensor:  # [..., S, Z, C]
        """Values if there is one atom, and otherwise log-probabilities of the atoms."""
        border = sum(self.advantage.noise_sizes)
        head = self.advantage(features, noise[..., :border]).unflatten(-1, (*self.outputs, -1))
        if self.value is not None:  # Wang et al. 2016, eq. 9
            value = self.value(features, noise[..., border:]).unflatten(-1, (*self.outputs, 1))
            head = head + (value - head.mean(-1, keepdim=True))
        return head if self.hyper.atoms == 1 else head.log_softmax(-2)

    def values(self, head: Tensor) -> Tensor:  # [..., S, C]
        return (head if self.hyper.atoms == 1 else head.exp() * self.atoms[:, None]).sum(-2)

    def best(self, scores: Tensor, mask: Tensor) -> Tensor:
        return best_choices(scores, mask, self.spec.actions.branches)

    def choose(self, features: Tensor, mask: Tensor, noise: Tensor) -> Choice:
        overruling, weight_noise = noise[:, : mask.shape[-1]], noise[:, mask.shape[-1] :]
        scores = self.values(self.head(features, weight_noise)).sum(-2) + overruling
        return Choice(noise[:, :0], self.best(scores, mask), noise[:, :0], noise[:, :0])

    def cloning_outputs(self, features: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
        """Values serve as logits, so the expert's choice is raised above the others."""
        head = self.head(features, features.new_zeros(self.weight_noise_size))
        return features[..., :0], self.values(head).sum(-2)

    def exploration(self, step: int) -> float:
        """The chance of a random action."""
        first, last = self.hyper.exploration_initial_eps, self.hyper.exploration_final_eps
        return last + (first - last) * max(0.0, 1 - step / max(1.0, self.exploring_steps))

    def draw_noise(self, random: np.random.Generator, previous: Array, step: int) -> Array:
        noise, choices = np.zeros(previous.shape, np.float32), self.spec.actions.mask_size
        exploring = random.random(len(noise)) < self.exploration(step)
        if count := np.count_nonzero(exploring):
            noise[exploring, :choices] = OVERRULE * random.random((count, choices))
        if self.weight_noise_size:
            noise[:, choices:] = self.draw_weight_noise(random, len(noise))
        return noise

    def draw_weight_noise(self, random: np.random.Generator, count: int) -> Array:
        normal = random.standard_normal((count, self.weight_noise_size), np.float32)
        return np.copysign(np.sqrt(np.abs(normal)), normal) if normal.size else normal
