"""A learner with a shared encoder, against one without images that is given their features."""

import pytest
import torch
from torch.testing import assert_close

from rltrain.specs import ObservationSpec
from tests.algorithms.replay_batches import LSTM, crowd_batches, learner, tensors
from tests.capture.plain import use_plain_torch
from tests.support import VECTOR, shake, spec_of

CAMERA, FEATURES = ObservationSpec("eye", (3, 20, 22), "uint8"), ObservationSpec("eye", (8,))
SHARED = {"shared_encoder": True, "vis_encode_type": "compact"}
ACTIONS = {
    "hybrid": {},
    "continuous": {"branches": ()},
    "discrete": {"continuous": 0},
}


def arguments_of_an_update(algorithm):
    """What the learner gives its `gradients`: a batch, and noise."""
    calls, gradients = [], algorithm._gradients
    algorithm._gradients = lambda *given: calls.append(tensors(given)) or gradients(*given)
    algorithm.update(next(crowd_batches(algorithm)), 0)
    return calls[0]


@pytest.mark.parametrize("kind", ["sac", "flash_sac"])
@pytest.mark.parametrize("actions", ACTIONS)
@pytest.mark.parametrize("memory", [{}, LSTM["network_settings"]], ids=["plain", "memory"])
def test_only_the_critics_loss_trains_it(kind, actions, memory, monkeypatch):
    use_plain_torch(monkeypatch)
    shared, plain = (
        learner(kind, spec_of(VECTOR, sensor, **ACTIONS[actions]), {"network_settings": network})
        for sensor, network in ((CAMERA, SHARED | memory), (FEATURES, dict(memory)))
    )
    batch, *noise = arguments_of_an_update(shared)
    shake(shared, scale=0.1)
    weights = {key: x for key, x in shared.state_dict().items() if "optimizer" not in key}
    missing = plain.load_state_dict(weights, strict=False).missing_keys
    assert all("optimizer" in key for key in missing)
    encoder, runs = shared.policy.preprocess.encoders[1], []
    hook = encoder.register_forward_hook(lambda *_: runs.append(torch.is_grad_enabled()))
    actor, critic, *_ = shared.gradients(batch, *noise)
    hook.remove()
    assert sorted(runs) == [False, True]  # once for the steps, and once for those that follow

    def encoded(rows):
        vectors, images = rows.observations
        features = torch.stack([encoder(step / 255) for step in images])
        return rows._replace(observations=(vectors, features))

    losses, gradient = [], plain.critic_optimizer.gradient
    plain.critic_optimizer.gradient = lambda loss: losses.append(loss) or gradient(loss)
    batch = batch._replace(rows=encoded(batch.rows), following=encoded(batch.following))
    plain_actor, plain_critic, *_ = plain.gradients(batch, *noise)
    of_encoder = torch.cat([x.flatten() for x in torch.autograd.grad(losses, encoder.parameters())])
    assert of_encoder.any()
    assert_close(actor, plain_actor, atol=1e-5, rtol=1e-4)
    assert_close(critic, torch.cat([plain_critic, of_encoder]), atol=1e-5, rtol=1e-4)
