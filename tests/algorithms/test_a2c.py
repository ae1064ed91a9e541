import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from rltrain.experience.rollouts import NStepRollouts, one_batch
from tests.support import Crowd, algorithm_for, keys_of, spec_of


def plain_learner(**hyperparameters):
    """Every value is 0.5, and each of two choices has the chance 1/2."""
    spec = spec_of(continuous=0, branches=(2,))
    hyperparameters |= {"max_grad_norm": None}
    a2c = algorithm_for(spec, trainer_type="a2c", hyperparameters=hyperparameters)
    with torch.no_grad():
        a2c.optimizer.flat.zero_()
        a2c.critic.head.bias.fill_(0.5)
    return a2c


@pytest.mark.parametrize(
    ("lambd", "advantages"), [(0, (0.95, 0.5)), (0.5, (1.175, 0.5)), (1, (1.4, 0.5))]
)
def test_the_losses_and_gradients_of_two_steps_to_a_true_end(lambd, advantages, monkeypatch):
    a2c = plain_learner(lambd=lambd, beta=0)
    crowd = Crowd(a2c.policy, 10)
    rollouts = NStepRollouts(crowd.ring, 2, 64, 1)
    crowd.step([1]), crowd.step([1]), crowd.step(ended=[1])
    crowd.ring.columns.mask[:], crowd.ring.columns.discrete[:] = True, 0
    monkeypatch.setattr(a2c.optimizer, "apply_gradient", lambda x, _: a2c.optimizer.flat.copy_(x))
    reward, discount = np.float32([[1], [1]]), np.float32([[0.9], [0]])

    statistics = a2c.learn(rollouts.take_if_full(), reward, discount, 0)

    mean = np.mean(advantages)
    assert statistics["Losses/Policy Loss"] == pytest.approx(math.log(2) * mean)
    assert statistics["Losses/Value Loss"] == pytest.approx(np.mean(np.square(advantages)))
    # The weights now hold the gradient. Descending it favours the choice made, and raises V.
    assert_allclose(a2c.policy.logits.bias.detach(), [-mean / 2, mean / 2], rtol=1e-6)
    assert_allclose(a2c.critic.head.bias.detach(), [-mean], rtol=1e-6)


def test_the_entropy_bonus_raises_entropy():
    a2c = plain_learner(beta=1)
    with torch.no_grad():
        a2c.policy.logits.bias[0] = 1
    crowd = Crowd(a2c.policy, 10)
    rollouts = NStepRollouts(crowd.ring, 1, 64, 1)
    crowd.step([1]), crowd.step(ended=[1])
    crowd.ring.columns.mask[:] = True
    a2c.learn(rollouts.take_if_full(), np.float32([[0.5]]), np.float32([[0]]), 0)  # no advantage
    assert a2c.policy.logits.bias[0] < 1


@pytest.mark.parametrize("seed", range(3))
def test_each_decision_is_learned_from_once_at_the_first_chance(seed):
    crowd = Crowd(plain_learner().policy, 4, seed)
    rollouts, used = NStepRollouts(crowd.ring, 6, 3, 2), []
    for _ in range(40):
        crowd.wander(5, longest_silence=8)
        decided = [x.key for episode in crowd.episodes for x in episode.moments[:-1]]
        if rollout := rollouts.take_if_full():
            rows, _, valid = one_batch(rollout)
            used += keys_of([rows.observations[0][valid > 0]])
            assert sorted(used) == sorted(decided)
        assert len(decided) - len(used) < 6
