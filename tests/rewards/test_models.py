import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from rltrain.capture.captured import PLAIN_CALLS
from rltrain.config.loading import behavior_from_plain
from rltrain.experience.demonstrations import Demonstrations, Moves
from rltrain.pytree import map_leaves
from rltrain.rewards.build import build_signals
from rltrain.rewards.model import PolicySteps
from tests.capture.plain import use_plain_torch
from tests.support import ENTITIES, GOAL, IMAGE, VECTOR, random_observations, spec_of

SPEC = spec_of()
VARIANTS = {
    "curiosity": ("curiosity", {}),
    "rnd": ("rnd", {}),
    "gail": ("gail", {}),
    "vail with actions": ("gail", {"use_vail": True, "use_actions": True}),
}


def batch_of(spec=SPEC, count=8, seed=0, shift=0):
    random, actions = np.random.default_rng(seed), spec.actions

    def observations():
        rows = [random_observations(spec, random) for _ in range(count)]
        return tuple(np.array(sensor) + shift for sensor in zip(*rows, strict=True))

    continuous = random.uniform(-1, 1, (count, actions.continuous_size)).astype(np.float32)
    discrete = random.integers(actions.branches, size=(count, len(actions.branches)))
    moves = Moves(observations(), continuous, discrete, random.random(count) < 0.3)
    return PolicySteps(moves, observations())


def model_of(name, spec=SPEC, seed=0, normalize=False, expert=None, **settings):
    settings = {"network_settings": {"hidden_units": 16, "normalize": normalize}} | settings
    settings |= {"demo_path": "unread"} if name == "gail" else {}
    behavior = behavior_from_plain({"reward_signals": {name: settings}, "max_steps": 100})
    model = build_signals(spec, behavior, np.random.default_rng(seed), torch.device("cpu"))[name]
    if name == "gail":
        model.set_demonstrations(
            Demonstrations((expert or batch_of(spec, seed=9)).moves, np.array([True]))
        )
    return model


def tensors(batch):
    return map_leaves(torch.from_numpy, batch)


def reward(model, batch):
    return model.score(tensors(batch)).detach()


def train(model, batch, updates):
    return [model.update(batch, 0) for _ in range(updates)][-1]


def zero(*layers):
    for layer in layers:
        layer.weight.data.zero_()


def test_an_undecided_discriminator_pays_log_two():
    model = model_of("gail", strength=3)
    zero(model.head)
    assert_close(reward(model, batch_of()), torch.full((8,), 3 * math.log(2)))
    assert model.update(batch_of(), 0) == {
        "Losses/GAIL Loss": pytest.approx(2 * math.log(2)),
        "Policy/GAIL Policy Estimate": pytest.approx(0.5),
        "Policy/GAIL Expert Estimate": pytest.approx(0.5),
        "Policy/GAIL Grad Mag Loss": pytest.approx(10, abs=0.01),  # it has no slope, and wants 1
    }


@pytest.mark.parametrize(("logit", "expected"), [(200, 16), (-200, 0)])
def test_a_certain_discriminator_stays_finite(logit, expected):
    model = model_of("gail")
    model.head.bias.data.fill_(logit)
    assert reward(model, batch_of()).tolist() == [expected] * 8
    assert all(map(math.isfinite, train(model, batch_of(), PLAIN_CALLS + 2).values()))


def test_the_bottleneck_is_priced_by_how_far_it_exceeds_its_budget():
    model = model_of("gail", use_vail=True)
    zero(model.code)
    model.code.bias.data.fill_(0.5)
    model.spread.data.fill_(2)
    divergence = 2 * 128 * 0.5 * (0.5**2 + 2**2 - 1 - math.log(2**2))
    statistics = model.update(batch_of(), 0)
    assert statistics["Losses/GAIL KL Loss"] == pytest.approx(divergence)
    assert statistics["Policy/GAIL Beta"] == pytest.approx(5e-4 * (divergence - 0.5))

    model = model_of("gail", use_vail=True)
    zero(model.code)
    assert model.update(batch_of(), 0)["Policy/GAIL Beta"] == 0


def test_the_penalised_slope_covers_every_input():
    spec = spec_of(VECTOR, GOAL)
    model = model_of("gail", spec, use_actions=True).double()
    inputs = [each.double() for each in model.inputs(tensors(batch_of(spec, 1).moves))]
    flat, sizes = torch.cat(inputs, -1), [each.shape[1] for each in inputs]
    assert sizes == [3, 2, 2 + 5 + 1]

    def belief(point):
        return model.discriminate(point.split(sizes, -1), 0.0)[0][0, 0].exp().item()

    slopes = [(belief(flat + e) - belief(flat - e)) / 2e-3 for e in 1e-3 * torch.eye(sum(sizes))]
    assert model.slope(inputs, 0.0).item() ** 2 == pytest.approx(
        math.hypot(*slopes) ** 2 + 1e-7, 1e-4
    )


@pytest.mark.parametrize("use_vail", [False, True])
@pytest.mark.parametrize("use_actions", [False, True])
def test_the_expert_comes_to_earn_more(use_actions, use_vail):
    expert, policy = batch_of(shift=2), batch_of(shift=-2)
    if use_actions:  # then nothing else tells them apart
        expert = expert._replace(moves=expert.moves._replace(continuous=np.ones((8, 2), "f4")))
        policy = expert._replace(moves=expert.moves._replace(continuous=-np.ones((8, 2), "f4")))
    settings = {"use_actions": use_actions, "use_vail": use_vail, "learning_rate": 5e-3}
    model = model_of("gail", expert=expert, **settings)
    train(model, policy, 100)
    assert reward(model, expert).mean() > math.log(2) > reward(model, policy).mean() > 0


def test_curiosity_by_hand():
    model, batch = model_of("curiosity", strength=0.01, learning_rate=0), batch_of()
    zero(model.body.layers[2], model.forward_model[2], model.inverse_model[2])
    model.forward_model[2].bias.data.fill_(2)  # where all 16 features are 0
    assert not reward(model, batch).any()

    inverse = np.square(batch.moves.continuous).sum(1).mean() + math.log(3) + math.log(2)
    assert list(model.update(batch, 0).values()) == pytest.approx([32, inverse])
    assert model.loss(tensors(batch))[0].item() == pytest.approx(2 * 32 + 8 * inverse)
    assert_close(reward(model, batch), torch.full((8,), 0.32))
    model.strength = 1
    assert reward(model, batch).tolist() == [1] * 8


def test_curiosity_learns_a_repeated_step():
    statistics = train(model_of("curiosity", learning_rate=5e-3), batch_of(count=1), 200)
    assert max(statistics.values()) < 1e-3


@pytest.mark.parametrize("name", ["curiosity", "rnd"])
def test_the_familiar_pays_less_than_the_new(name):
    model, seen = model_of(name, learning_rate=5e-3, strength=0.1), batch_of(count=2)
    train(model, seen, 100)
    assert 10 * reward(model, seen).max() < reward(model, batch_of(seed=1)).mean()


def test_distillation_leaves_its_target_alone():
    model = model_of("rnd", strength=2)
    before = model.target.layers[0].weight.clone()
    paid = reward(model, batch_of()).mean().item()
    assert model.update(batch_of(), 0) == {"Losses/RND Loss": pytest.approx(paid / 2)}
    assert torch.equal(model.target.layers[0].weight, before)


@pytest.mark.parametrize(("name", "mean"), [("curiosity", 0), ("rnd", 50), ("gail", -20)])
def test_normalize_follows_the_same_data_as_in_ml_agents(name, mean):
    model = model_of(name, normalize=True, expert=batch_of(shift=-20))
    train(model, batch_of(shift=50), 9)
    assert model.preprocess.stages[0].mean.tolist() == pytest.approx([mean] * 3, abs=2)


def test_curiosity_standardizes_if_told_to_or_if_its_saved_weights_did():
    model, resumed = model_of("curiosity", standardize=True), model_of("curiosity", normalize=True)
    train(model, batch_of(shift=30), 1)
    resumed.load_state_dict(model.state_dict())
    train(resumed, batch_of(shift=10), 1)
    means = [each.preprocess.stages[0].mean.mean().item() for each in (model, resumed)]
    assert means == pytest.approx([30, 20], abs=1)


@pytest.mark.parametrize(
    ("schedule", "rate"), [("constant", 0.1), ("linear", 0.025), ([[0, 1], [70, 0.3]], 0.3)]
)
def test_a_model_follows_its_own_schedule(schedule, rate):
    model = model_of("rnd", learning_rate=0.1, learning_rate_schedule=schedule)
    before = model.optimizer.flat.clone()
    model.update(batch_of(), step=75)
    assert (model.optimizer.flat - before).abs().max().item() == pytest.approx(rate, 1e-4)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    "spec",
    [spec_of(VECTOR, GOAL, branches=()), spec_of(continuous=0)],
    ids=["continuous", "discrete"],
)
def test_updates_are_captured_and_match_plain_torch(variant, spec, monkeypatch):
    name, settings = VARIANTS[variant]
    fast, plain = (model_of(name, spec, normalize=True, **settings) for _ in range(2))
    found = train(fast, batch_of(spec), PLAIN_CALLS + 3)
    use_plain_torch(monkeypatch)
    assert found == pytest.approx(train(plain, batch_of(spec), PLAIN_CALLS + 3), 1e-3)
    assert fast._gradient.replays


@pytest.mark.parametrize("variant", VARIANTS)
def test_weights_and_noise_follow_from_the_seed(variant):
    (name, settings), spec = VARIANTS[variant], spec_of(ENTITIES, IMAGE)
    models = (model_of(name, spec, seed, **settings) for seed in (1, 1, 2))
    first, again, other = (train(model, batch_of(spec, 2), 2) for model in models)
    assert first == again != other
