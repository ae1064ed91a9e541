import pytest
from torch import nn

from rltrain.config.loading import behavior_from_plain, load_settings, to_plain
from rltrain.errors import UsageError
from rltrain.networks.export.model import export_policy
from rltrain.networks.export.model_check import check_model
from rltrain.specs import Decisions
from tests.support import GOAL, VECTOR, algorithm_for, shake, spec_of
from tests.workflows.runs import Run

NETWORK = {
    "hidden_units": [12, 6],
    "layer_norm": True,
    "activation": "elu",
    "critic_settings": {"hidden_units": [16, 20, 4], "activation": "gelu"},
}


def layout(body):
    return [getattr(each, "out_features", type(each)) for each in body.layers]


def test_a_critic_takes_from_the_actor_what_it_leaves_out():
    ppo = algorithm_for(spec_of(), network_settings=NETWORK)
    assert layout(ppo.policy.body) == [12, nn.LayerNorm, nn.ELU, 6, nn.LayerNorm, nn.ELU]
    assert layout(ppo.critic.body) == [x for n in (16, 20, 4) for x in (n, nn.LayerNorm, nn.GELU)]
    wider = {"hidden_units": [4, 4, 4], "critic_settings": {"hidden_units": 9}}
    assert layout(algorithm_for(spec_of(), network_settings=wider).critic.body)[::2] == [9, 9, 9]


def test_the_settings_survive_being_saved():
    settings = behavior_from_plain({"network_settings": NETWORK})
    assert behavior_from_plain(to_plain(settings)) == settings


@pytest.mark.parametrize("trainer", ["ppo", "flash_sac"])
@pytest.mark.parametrize("activation", ["elu", "gelu"])
def test_the_export_computes_the_same(trainer, activation):
    spec, network = spec_of(VECTOR, GOAL), NETWORK | {"activation": activation}
    policy = algorithm_for(spec, trainer_type=trainer, network_settings=network).policy
    shake(policy)
    check_model(export_policy(policy, {}), policy, Decisions.empty(spec))


@pytest.mark.parametrize("trainer", ["poca", "a2c", "acer", "sac", "flash_sac", "td3", "rainbow"])
def test_every_kind_of_critic_trains_and_resumes_with_them(trainer, tmp_path):
    run = Run(tmp_path, continuous=int(trainer != "rainbow"), branches=1)
    memory = {"memory": {"memory_size": 4, "sequence_length": 2}}
    hyper = {"batch_size": 16, "buffer_size": 16}
    if trainer in ("sac", "flash_sac", "td3", "rainbow"):
        hyper |= {"buffer_init_steps": 16, "steps_per_update": 16}
    entry = {"trainer_type": trainer, "hyperparameters": hyper, "time_horizon": 4}
    run.config["behaviors"]["A"] |= entry | {"network_settings": NETWORK | memory}
    first = run.train(max_steps=40)["behaviors"]["A"]["gradient_steps"]
    assert 0 < first < run.train(max_steps=80, resume=True)["behaviors"]["A"]["gradient_steps"]


def test_a_critic_with_another_activation_does_not_resume(tmp_path):
    run = Run(tmp_path)
    run.train(max_steps=0)
    with pytest.raises(UsageError, match=r"critic_settings\.activation was off and is now tanh"):
        run.train({"behaviors.A.network_settings.critic_settings.activation": "tanh"}, resume=True)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"network_settings": {"hidden_units": []}}, "between 1 and 100 widths"),
        ({"network_settings": {"hidden_units": [8, 0]}}, "at least 1, not 0"),
        (
            {"network_settings": NETWORK, "hyperparameters": {"shared_critic": True}},
            "shared_critic",
        ),
        (
            {"trainer_type": "poca", "network_settings": {"critic_settings": {"hidden_units": 6}}},
            r"critic_settings\.hidden_units.*divide by 4",
        ),
    ],
)
def test_what_cannot_be_built_is_refused(entry, cause):
    with pytest.raises(UsageError, match=cause):
        load_settings({"default_settings": entry})
