"""Batches for the replay learners: one made by hand, or drawn from a wandering crowd."""

import numpy as np
import torch

from rltrain.algorithms.base import Transitions
from rltrain.experience.replay import UniformReplaySampler, follow, n_step
from rltrain.pytree import map_leaves
from tests.support import Crowd, algorithm_for

GAMMAS = np.float32([0.9, 0.5])
TWO_SIGNALS = {"reward_signals": {"extrinsic": {}, "curiosity": {}}}
LSTM = {"network_settings": {"memory": {"memory_size": 6, "sequence_length": 3}}}


def learner(kind, spec, settings=None, **hyperparameters):
    settings = {"trainer_type": kind, "hyperparameters": hyperparameters, **(settings or {})}
    return algorithm_for(spec, **settings)


def tensors(nest):
    return map_leaves(lambda array: torch.tensor(np.array(array)), nest)


@torch.no_grad()
def fix(layer, *outputs):
    """Make a dense layer give these outputs, whatever its input."""
    layer.weight.zero_()
    layer.bias.copy_(torch.tensor(outputs))


def one_step(algorithm, reward, discount, next_mask=True, **columns):
    """A batch of one transition, as tensors. The keywords are columns of its row."""
    crowd = Crowd(algorithm.policy, 4)
    for _ in range(2):
        crowd.step([1])
    rows, following = (crowd.ring.gather(np.array([[number]])) for number in (0, -1))
    rows.mask[:], following.mask[:] = True, next_mask
    for name, value in columns.items():
        getattr(rows, name)[:] = value
    numbers = np.float32([[[reward]]]), np.float32([[[discount]]]), np.float32([[1]])
    return tensors(Transitions(rows, following, *numbers, np.float32([1])))


def crowd_batches(algorithm, count=12):
    """Endless batches of arrays, with masks, endings, padding and uneven importance."""
    crowd, ahead = Crowd(algorithm.policy, 200), algorithm.hyper.n_step
    for _ in range(14):
        crowd.wander(6)
    length, signals = 3 if algorithm.policy.memory_size else 1, len(algorithm.signals)
    sampler = UniformReplaySampler(crowd.ring, length, crowd.random)
    while True:
        chains = follow(crowd.ring, sampler.draw(count, 0)[0], length + ahead)
        span, moves = length + ahead - 1, chains.moves()
        reward = crowd.random.standard_normal((span, count, signals), np.float32)
        discount = GAMMAS[:signals] * ~chains.window(1, span).terminal[..., None]
        yield Transitions(
            chains.window(0, length),
            chains.window(ahead, length),
            *n_step(reward, discount, moves, ahead),
            moves[:length].astype(np.float32),
            crowd.random.uniform(0.2, 1, count).astype(np.float32),
        )


def flat_gradient(loss, optimizer):
    parts = torch.autograd.grad(loss, optimizer.weights, retain_graph=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])
