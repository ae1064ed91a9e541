"""Whichever structural setting changes, saved weights give the same policy or are refused."""

import attrs
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import nn
from torch.testing import assert_close

from rltrain.config import behavior, network, reward_signals, self_play
from rltrain.config.registry import REGISTRY
from rltrain.errors import UsageError
from rltrain.models.saved_model import open_model
from rltrain.workflows.record import record
from tests.support import random_observations
from tests.workflows.runs import Run


class Leaky(nn.Sequential):
    """A user's network, whose keyword changes what it computes and none of its shapes."""

    def __init__(self, inputs, slope):
        super().__init__(nn.Flatten(), nn.Linear(int(np.prod(inputs)), 4), nn.LeakyReLU(slope))


def leaky(slope):
    return {f"{__name__}.Leaky": {"slope": slope}}


NETWORK, MEMORY = "network_settings", "network_settings.memory"
CRITIC = "network_settings.critic_settings"
SCENE = {"branches": 1, "continuous": 0, "vectors": 3, "goal": True}
WITH_IMAGE = {"env": {"images": 1}}
DEMO = "DEMO"  # stands for the path of a demonstration
DQN, ATOMS = {"trainer_type": "dqn"}, {"trainer_type": "dqn", "hyperparameters.atoms": 3}
MADDPG = {"trainer_type": "maddpg", "env": "builtin:sacrifice"}
GAIL = {"reward_signals.gail": {"demo_path": DEMO, NETWORK: {"hidden_units": 4}}}

# By the class that declares a setting: its path, its other value, and what the run starts with.
CHANGES = {
    "BehaviorSettings": [
        ("trainer_type", "a2c", {}),
        ("reward_signals", {"extrinsic": {}, "rnd": {NETWORK: {"hidden_units": 4}}}, {}),
        ("behavioral_cloning", {"demo_path": DEMO}, {}),
    ],
    "NetworkSettings": [
        (f"{NETWORK}.normalize", True, {}),
        (f"{NETWORK}.sparse_features", True, {f"{NETWORK}.normalize": True}),
        (f"{NETWORK}.hidden_units", 6, {}),
        (f"{NETWORK}.num_layers", 3, {}),
        (f"{NETWORK}.activation", "tanh", {f"{NETWORK}.num_layers": 1}),  # of the goal layer alone
        (f"{NETWORK}.layer_norm", True, {}),
        (f"{NETWORK}.vis_encode_type", "fully_connected", WITH_IMAGE),
        (f"{NETWORK}.image_size", 10, WITH_IMAGE | {f"{NETWORK}.vis_encode_type": "compact"}),
        (f"{NETWORK}.shared_encoder", True, WITH_IMAGE),
        (MEMORY, {"memory_size": 4}, {}),
        (f"{NETWORK}.goal_conditioning_type", "none", {}),
        (
            f"{NETWORK}.encoders",
            {"sensor_1": leaky(0.9)},
            {f"{NETWORK}.encoders": {"sensor_1": leaky(0.1)}},
        ),
        (f"{NETWORK}.body", leaky(0.9), {f"{NETWORK}.body": leaky(0.1)}),
        (f"{NETWORK}.critic_only", ["sensor_2"], {f"{NETWORK}.critic_only": ["sensor_1"]}),
    ],
    "MemorySettings": [
        (f"{MEMORY}.memory_size", 2, {MEMORY: {"memory_size": 4}}),
        (f"{MEMORY}.previous_action", True, {MEMORY: {"memory_size": 4}}),
        (f"{MEMORY}.skip_connection", True, {MEMORY: {"memory_size": 4}}),
    ],
    "CriticSettings": [
        (f"{CRITIC}.hidden_units", 6, {}),
        (f"{CRITIC}.num_layers", 3, {}),
        (f"{CRITIC}.activation", "tanh", {}),
        (f"{CRITIC}.layer_norm", True, {}),
        (f"{CRITIC}.vis_encode_type", "fully_connected", WITH_IMAGE),
        (f"{CRITIC}.goal_conditioning_type", "none", {}),
    ],
    "GAILSettings": [
        ("reward_signals.gail.use_actions", True, GAIL),
        ("reward_signals.gail.use_vail", True, GAIL),
    ],
    "OnPolicySettings": [
        ("hyperparameters.normalize_rewards", True, {}),
        ("hyperparameters.normalize_values", True, {}),
        ("hyperparameters.target_kl", 0.1, {}),
    ],
    "PPOSettings": [("hyperparameters.shared_critic", True, {})],
    "ACERSettings": [("hyperparameters.shared_critic", True, {"trainer_type": "acer"})],
    "FlashSACSettings": [("hyperparameters.atoms", 3, {"trainer_type": "flash_sac"})],
    "DDPGSettings": [("hyperparameters.twin_critics", True, {"trainer_type": "ddpg"})],
    "DQNSettings": [
        ("hyperparameters.dueling", True, DQN),
        ("hyperparameters.noisy", True, DQN),
        ("hyperparameters.atoms", 3, DQN),
        ("hyperparameters.value_min", -3, ATOMS),
        ("hyperparameters.value_max", 3, ATOMS),
        ("hyperparameters.atom_spacing", "logarithmic", ATOMS),
    ],
    "MADDPGSettings": [
        ("hyperparameters.visible", {"member_0": ["member_0"]}, MADDPG),
        ("hyperparameters.sub_policies", 2, MADDPG),
    ],
}
# The settings of a network that leave its weights' meaning alone. A new one goes here or above.
NOT_STRUCTURAL = {"deterministic", "critic_settings", "sequence_length"}


def declared_fields():
    blocks = vars(behavior) | vars(network) | vars(reward_signals) | vars(self_play)
    classes = [*blocks.values(), *(row.settings for row in REGISTRY.values())]
    found = {}
    for base in (x for each in classes if isinstance(each, type) for x in reversed(each.__mro__)):
        for field in attrs.fields(base) if attrs.has(base) else ():
            if not any(hasattr(x, field.name) for x in base.__mro__[1:]):
                found[base.__name__, field.name] = field
    return found


def test_every_structural_setting_and_every_setting_of_a_network_is_covered():
    networks = "NetworkSettings", "MemorySettings", "CriticSettings"
    structural = {key for key, field in declared_fields().items() if field.metadata["structural"]}
    others = {name for block, name in declared_fields().keys() - structural if block in networks}
    covered = {(block, x[0].rpartition(".")[2]) for block, rows in CHANGES.items() for x in rows}
    assert (covered, others) == (structural, NOT_STRUCTURAL)


@pytest.fixture(scope="module")
def demonstration(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("demo"), **SCENE)
    run.train(max_steps=0)
    record(
        run.path,
        path := run.path / "play.demo",
        episodes=2,
        overrides={"env_settings.max_episode_steps": 4},
    )
    return str(path)


def outputs(run):
    """What the saved policy computes for its actions at a first step, on fixed observations."""
    policy, random = open_model(run.path).rebuilt().policy.eval(), np.random.default_rng(0)
    rows = zip(*(random_observations(policy.spec, random) for _ in range(8)), strict=True)
    observations = [torch.tensor(np.stack(each))[None] for each in rows]
    if policy.has_previous_action:
        observations.append(torch.zeros(1, 8, policy.state_size - policy.memory_size))
    features, _ = policy.body(policy.preprocess(observations), torch.zeros(8, policy.memory_size))
    return policy.cloning_outputs(features, torch.zeros(1, 8, policy.spec.actions.continuous_size))


def with_demonstration(value, path):
    if isinstance(value, dict):
        return {key: with_demonstration(each, path) for key, each in value.items()}
    return path if value == DEMO else value


@pytest.mark.parametrize(
    ("path", "value", "start"),
    [pytest.param(*row, id=f"{block}-{row[0]}") for block, x in CHANGES.items() for row in x],
)
def test_a_change_is_refused_a_resume_and_never_gives_another_policy(
    path, value, start, demonstration, tmp_path
):
    start = dict(start)
    env = start.pop("env", {})
    scene = {"env": env} if isinstance(env, str) else SCENE | env
    old, new = Run(tmp_path, "old", **scene), Run(tmp_path, "new", **scene)
    for seed, run in enumerate((old, new)):
        run.config["behaviors"]["A"] = {NETWORK: {"hidden_units": 4}, "max_steps": 0}
        run.config["env_settings"] |= {"seed": seed, "num_workers": 0}
    before, after = (
        {f"behaviors.A.{k}": with_demonstration(x, demonstration) for k, x in each.items()}
        for each in (start, start | {path: value})
    )
    old.train(before)

    with pytest.raises(UsageError, match=rf"Cannot resume from .*{path}\S* was "):
        old.train(after, resume=True)
    try:
        new.train(after, initialize_from="old")
    except UsageError as error:
        refusal = str(error)
    else:
        refusal = None
        assert_close(outputs(new), outputs(old))
    assert refusal is None or "would play untrained" in refusal


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({f"{NETWORK}.hidden_units": 4}, {f"{NETWORK}.hidden_units": [4, 4]}),
        ({"hyperparameters.target_kl": 0.1}, {"hyperparameters.target_kl": 0.2}),
        ({}, {f"{CRITIC}.activation": "swish", f"{NETWORK}.vis_encode_type": "resnet"}),
        ({}, {f"reward_signals.extrinsic.{NETWORK}.activation": "relu"}),
    ],
)
def test_another_spelling_of_the_same_networks_resumes(before, after, tmp_path):
    run, entry = Run(tmp_path), lambda x: {f"behaviors.A.{key}": each for key, each in x.items()}
    run.train(entry(before), max_steps=0)
    weights = run.weights()
    run.train(entry(after), max_steps=0, resume=True)
    assert run.weights() == weights


SPACES = {
    "plain": (Box(-1, 1, (2, 3)), Box(-1, 1, (1,))),
    "stronger": (Box(-1, 1, (2, 3)), Box(-1, 3, (1,))),
    "turned": (Box(-1, 1, (3, 2)), Box(-1, 1, (1,))),
    "dice": (MultiDiscrete([2, 4]), Discrete(2)),
    "other dice": (MultiDiscrete([4, 2]), Discrete(2)),
    "signed": (MultiDiscrete([2, 4]), Discrete(2, start=-1)),
}


class Spaced(gymnasium.Env):
    def __init__(self, spaces):
        self.observation_space, self.action_space = SPACES[spaces]

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0, True, False, {}


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("plain", "stronger", "ranged from -1 to 1 and now ranges from -1 to 3"),
        ("plain", "turned", r"shape \[2, 3\] and now holds an array of shape \[3, 2\]"),
        ("dice", "other dice", "from 0 to 1, 0 to 3 and now holds .* 0 to 3, 0 to 1"),
        ("dice", "signed", r"counted from \[0\] and are now from \[-1\]"),
    ],
)
def test_spaces_of_the_same_size_and_another_meaning_do_not_resume(before, after, cause, tmp_path):
    run = Run(tmp_path, env=f"python:{__name__}:Spaced", spaces=before)
    run.train(max_steps=0)
    with pytest.raises(UsageError, match=cause):
        run.train({"env_settings.env_kwargs.spaces": after}, resume=True)


def test_a_teacher_gives_the_task_the_same_values_under_wider_bounds(tmp_path):
    old, new = (
        Run(tmp_path, name, f"python:{__name__}:Spaced", spaces=name)
        for name in ("plain", "stronger")
    )
    old.train(max_steps=0)
    with pytest.raises(UsageError, match="its actions have other bounds"):
        new.train(initialize_from="plain", max_steps=0)
    new.train(initialize_from="plain", max_steps=400, hyperparameters={"learning_rate": 0})
    # The untrained teacher gives the task about 0, which is a quarter of the way from -1 to 3.
    assert outputs(new)[0].mean() < outputs(old)[0].mean() - 0.02
