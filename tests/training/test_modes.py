import pytest

from rltrain.config.registry import REGISTRY
from rltrain.networks.optimizer import Optimizer
from rltrain.training.actor import Actor
from tests.support import algorithm_for, spec_of
from tests.workflows.runs import Run


@pytest.mark.parametrize("trainer", ["ppo", "sac", "acer", "maddpg"])
def test_networks_are_in_training_mode_only_while_they_are_updated(trainer, tmp_path, monkeypatch):
    acting, updating, bodies = set(), set(), []
    step, apply_gradient = Actor.step, Optimizer.apply_gradient

    def note_acting(actor, *arguments):
        bodies.append(actor.policy.body)
        acting.add(actor.policy.body.training)
        return step(actor, *arguments)

    def note_updating(optimizer, *arguments):
        updating.add(bodies[-1].training)
        apply_gradient(optimizer, *arguments)

    monkeypatch.setattr(Actor, "step", note_acting)
    monkeypatch.setattr(Optimizer, "apply_gradient", note_updating)
    run = Run(tmp_path, env="builtin:group")
    hyper = {"batch_size": 16, "buffer_size": 64}
    if REGISTRY[trainer].settings.replays:
        hyper["buffer_init_steps"] = 32
    run.config["behaviors"]["A"] |= {"trainer_type": trainer, "hyperparameters": hyper}
    run.train(max_steps=200)
    assert (acting, updating) == ({False}, {True})


def test_a_target_network_stays_in_evaluation_mode():
    algorithm = algorithm_for(spec_of(), trainer_type="sac")
    with algorithm.training_mode():
        assert algorithm.critics[0].training and not algorithm.targets.network[0].training
