import json
import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import Mock

import gymnasium
import hypothesis
import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.wrappers import TransformObservation
from hypothesis import example, given
from hypothesis import strategies as st

from rltrain.cli.main import main
from rltrain.config.findings import Findings
from rltrain.config.loading import load_settings
from rltrain.config.nodes import Node
from rltrain.config.yaml_text import parse
from rltrain.environments import survey
from rltrain.environments.unity import player_pool
from rltrain.networks.visual import SMALLEST_SIDE
from rltrain.specs import ActionSpec, BehaviorSpec, Decisions, Endings, ObservationSpec, Steps
from rltrain.workflows import update_time
from rltrain.workflows.init import _lines
from rltrain.workflows.init_choices import SMALLEST_GRID, Line, choose_behavior, without_comments
from rltrain.workflows.init_rewards import has_rare_rewards
from tests.config.schema_validator import validator_of
from tests.environments.unity.loop import free_port
from tests.environments.unity.player import make_build, play_in_thread
from tests.workflows.camera_task import SPOT

AILING = "gym:tests.training.advised_task:Advised-v0"
CLOCK = SimpleNamespace(now=0, monotonic=time.monotonic, perf_counter=lambda: CLOCK.now)


def rltrain(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


@pytest.fixture
def init(tmp_path, monkeypatch):
    """The settings that it writes, which `check` and the schema that they name both accept."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(survey, "STEPS", 100)
    monkeypatch.setattr(survey, "time", CLOCK)

    def init(*words):
        assert rltrain("init", *words).exit_code == 0
        checked = rltrain("check", "config.yaml")
        assert (checked.exit_code, checked.stderr) == (0, "")
        text = Path("config.yaml").read_text("utf-8")
        schema = Path(re.match(r"# yaml-language-server: \$schema=(.*)\n", text)[1]).read_text()
        assert schema == rltrain("schema").stdout
        validator_of(json.loads(schema)).validate(yaml.safe_load(text))
        return load_settings("config.yaml")

    return init


@pytest.mark.parametrize(
    ("ailment", "cure"),
    [
        ("scale=1000", "normalize: true"),
        ("pay=nothing", "novelty:"),
    ],
)
def test_it_forestalls_what_would_draw_advice(init, ailment, cure):
    settings = init("--env", AILING, "--set", f"env_settings.env_kwargs.{ailment}")
    assert list(settings.env_settings.env_kwargs) == [ailment.partition("=")[0]]
    assert cure in (text := Path("config.yaml").read_text())
    assert ("novelty" in text) == ("novelty" in cure) and "max_episode_steps" not in text


def test_episodes_that_outlast_the_trial_are_not_cut_off(init):
    settings = init("--env", AILING, "--set", "env_settings.env_kwargs.length=5000")
    assert settings.env_settings.max_episode_steps is None
    assert "# No episode ended in the trial" in Path("config.yaml").read_text()


class Sampled(gymnasium.Env):
    def __init__(self, spaces, reward, length):
        self.observation_space, self.action_space = spaces
        self.reward, self.length = reward, length

    def reset(self, *, seed=None, options=None):
        self.age = 0
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.age += 1
        reward = self.reward * (self.age % 2)
        return self.observation_space.sample(), reward, self.age == self.length, False, {}


def nested(leaves):
    lists = st.lists(leaves, min_size=1, max_size=2)
    return leaves | lists.map(Tuple) | lists.map(lambda x: Dict(dict(zip("ab", x, strict=False))))


SIDES = st.sampled_from([1, 4, 5, 7, 19, 20, 35, 64])
SMALL_SPACES = st.one_of(
    st.builds(Discrete, st.integers(1, 4)),
    st.builds(MultiDiscrete, st.lists(st.integers(1, 3), min_size=1, max_size=2)),
    st.builds(MultiBinary, st.integers(1, 3)),
    st.sampled_from([(), (1,), (2, 3)]).map(lambda shape: Box(-2, 2, shape)),
)
IMAGES = st.builds(
    lambda height, width, rest, dtype: Box(0, 255, (height, width, *rest), dtype),
    *(SIDES, SIDES, st.sampled_from([(), (1,), (3,)]), st.sampled_from([np.uint8, np.float32])),
)


@hypothesis.settings(max_examples=12)
@given(
    spaces=st.tuples(nested(IMAGES | SMALL_SPACES), nested(SMALL_SPACES)),
    reward=st.sampled_from([0.0, 1.0, -1e6]),
    length=st.sampled_from([1, 4, None]),
    words=st.sampled_from([(), ("--prefer", "steps"), ("--prefer", "steps", "--memory")]),
)
@example(spaces=(Box(0, 255, (7, 7, 3), np.uint8), Discrete(3)), reward=0.0, length=4, words=())
@example(
    spaces=(Tuple([Box(0, 1, (64, 64, 1)), Box(0, 1, (19, 5, 2))]), Box(0, 1)),
    reward=0.0,
    length=1,
    words=("--prefer", "steps"),
)
def test_run_accepts_whatever_init_writes(spaces, reward, length, words):
    with pytest.MonkeyPatch.context() as patch, TemporaryDirectory() as folder:
        patch.setattr(survey, "STEPS", 10)
        entry = EnvSpec("Sampled-v0", lambda: Sampled(spaces, reward, length))
        patch.setitem(gymnasium.registry, entry.id, entry)
        config = str(Path(folder, "config.yaml"))
        assert rltrain("init", "--env", "gym:Sampled-v0", "-o", config, *words).exit_code == 0
        done = rltrain("run", config, "--results-dir", folder, "--set", "behaviors.*.max_steps=8")
        assert done.exit_code == 0, done.stderr


def test_actions_that_run_would_refuse_are_refused_by_init(init, monkeypatch):
    entry = EnvSpec("Wide-v0", lambda: Sampled((Discrete(2), Discrete(100_001)), 0.0, 1))
    monkeypatch.setitem(gymnasium.registry, entry.id, entry)
    done = rltrain("init", "--env", "gym:Wide-v0")
    assert done.exit_code == 2 and "Make its spaces smaller" in done.stderr


def test_a_gymnasium_config_is_short_and_trains_without_a_warning(init):
    assert init("--env", "gym:CartPole-v1").behaviors["CartPole-v1"].max_steps == "auto"
    assert len(Path("config.yaml").read_text().splitlines()) < 25
    done = rltrain("run", "config.yaml", "--seed", "1", "--set", "behaviors.*.max_steps=10240")
    assert done.exit_code == 0 and "WARNING" not in done.stderr


def test_the_size_of_rewards_is_made_not_to_matter(init):
    [entry] = init("--env", "gym:Pendulum-v1", "--prefer", "time").behaviors.values()
    assert entry.hyperparameters.normalize_values


@pytest.mark.parametrize(
    ("seconds", "words", "trainer"),
    [
        (0.0001, (), "ppo"),
        (0.01, (), "flash_sac"),
        (0.01, ("--prefer", "time"), "ppo"),
        (0.0001, ("--prefer", "steps"), "flash_sac"),
    ],
)
def test_the_time_of_a_step_chooses_the_trainer_unless_overruled(
    init, monkeypatch, seconds, words, trainer
):
    class Slow(Sampled):
        def step(self, action):
            CLOCK.now += seconds
            return super().step(action)

    entry = EnvSpec("Slow-v0", lambda: Slow((Box(0, 1), Discrete(2)), 1.0, 4))
    monkeypatch.setitem(gymnasium.registry, entry.id, entry)
    monkeypatch.setattr("rltrain.workflows.init_choices.usable_cores", lambda: 1)
    [entry] = init("--env", "gym:Slow-v0", "--memory", *words).behaviors.values()
    assert entry.trainer_type == trainer and entry.network_settings.memory
    assert len(Path("config.yaml").read_text().splitlines()) <= 30


@pytest.mark.parametrize(
    ("env", "seconds", "prefer", "shape", "cores", "threaded"),
    [
        ("Game.exe", 0.005, None, (4,), 2, True),
        (None, 0.005, "steps", (4,), 2, True),
        ("Game.exe", 0.005, "time", (3, 64, 64), 2, True),
        ("Game.exe", 0.005, "time", (4,), 2, False),
        ("Game.exe", 0.0001, "steps", (4,), 2, False),
        ("Game.exe", 0.005, None, (4,), 1, False),
        ("gym:Slow-v0", 0.005, None, (4,), 2, False),
    ],
)
def test_a_slow_game_plays_on_during_slow_updates(
    monkeypatch, env, seconds, prefer, shape, cores, threaded
):
    monkeypatch.setattr("rltrain.workflows.init_choices.usable_cores", lambda: cores)
    spec = BehaviorSpec((ObservationSpec("sensor", shape),), ActionSpec(2))
    found = survey.Survey(spec, teams={0}, step_seconds=[seconds])
    assert ("threaded" in choose_behavior(env, found, 1, prefer, memory=False)) == threaded


def test_a_short_time_limit_lowers_gamma(init):
    words = "--set", "env_settings.max_episode_steps=30"
    [entry] = init("--env", "gym:Pendulum-v1", *words).behaviors.values()
    assert entry.reward_signals["extrinsic"].gamma == 0.95


def for_body(joints, length, *, falls, prefer=None, pay=(0.1, 0.2)):
    """What is written after one episode of a cheap task with continuous actions."""
    spec = BehaviorSpec((ObservationSpec("sensor", (2,)),), ActionSpec(joints))
    found, seen = survey.Survey(spec), [np.zeros((1, 2), np.float32)]
    for step in range(length):
        decisions = Decisions.of(spec, [0], seen, [pay[step % len(pay)]])
        found.add(Steps("A", 0, Endings.empty(spec), decisions), 0)
    endings = Endings(*decisions[:-1], np.array([not falls]))
    found.add(Steps("A", 0, endings, Decisions.empty(spec)), 0)
    return without_comments(choose_behavior(None, found, 1, prefer, memory=False))


@pytest.mark.parametrize(
    ("joints", "length", "falls", "pay", "trainer"),
    [
        (1, 300, False, (0.1, 0.2), "flash_sac"),
        (4, 300, True, (0.1, 0.2), "flash_sac"),
        (12, 300, False, (0.1, 0.2), "flash_sac"),
        (12, 300, True, (0.1, 0.2), "ppo"),
        (2, 30, True, (0.1, 0.2), "ppo"),
        (2, 300, False, (-0.1,), "ppo"),
    ],
)
def test_replay_is_chosen_where_random_play_is_paid_at_length(joints, length, falls, pay, trainer):
    assert for_body(joints, length, falls=falls, pay=pay)["trainer_type"] == trainer


def test_one_long_episode_among_many_short_ones_does_not_make_a_task_long():
    found = survey.Survey(BehaviorSpec((), ActionSpec(1)), ended=[[0.0] * 100] * 9 + [[0.0] * 250])
    assert (found.longest, found.usual_length) == (250, 100)


def test_many_joints_start_calm_and_their_contacts_are_not_blown_up():
    ball, ragdoll = for_body(2, 30, falls=True), for_body(20, 30, falls=True)
    replayed = for_body(20, 30, falls=True, prefer="steps")
    hypers = [each["hyperparameters"] for each in (ball, ragdoll, replayed)]
    assert [each.get("initial_std") for each in hypers] == [None, 0.8, 0.3]
    assert [each.get("max_kl") for each in hypers] == [0.03, 0.15, None]
    networks = [each["network_settings"] for each in (ball, ragdoll, replayed)]
    assert [each.get("sparse_features") for each in networks] == [None, True, True]


def surveyed(features, reward):
    """What `--prefer steps` writes after one step with these features and this reward."""
    spec = BehaviorSpec((ObservationSpec("sensor", (len(features),)),), ActionSpec(1))
    found = survey.Survey(spec, rewards=[reward])
    seen = Decisions.empty(spec)._replace(observations=(np.float32([features]),))
    found.add(Steps("A", 0, Endings.empty(spec), seen), 0)
    return choose_behavior(None, found, 1, "steps", memory=False)


@pytest.mark.parametrize(("reward", "strength"), [(-100, 100), (-0.001, 0.01), (0, 0.01)])
def test_novelty_outweighs_the_cost_of_a_step(reward, strength):
    assert surveyed([0], reward)["reward_signals"]["novelty"].value == {"strength": strength}


@pytest.mark.parametrize(
    ("returns", "lengths", "is_rare"),
    [
        ([0] * 19 + [1], [500] * 19 + [200], True),
        ([0] * 19 + [1], [10] * 20, False),  # as seldom in episodes, but not in steps
        ([0] * 15 + [1] * 5, [5000] * 20, False),
        ([0, 0, 0], [3, 9, 50], True),  # dying earns as little as lasting
        ([1, 1, 1], [3, 9, 50], False),  # with a discount, sooner is better
        ([-3, -2, -1], [50] * 3, False),
    ],
)
def test_rewards_are_rare_if_nearly_all_episodes_earn_the_same(returns, lengths, is_rare):
    spec = BehaviorSpec((ObservationSpec("sensor", (1,)),), ActionSpec(1))
    assert has_rare_rewards(survey.Survey(spec, returns=returns, lengths=lengths)) == is_rare


@pytest.mark.parametrize(("env", "is_rare"), [("MountainCarContinuous-v0", 1), ("Pendulum-v1", 0)])
def test_a_mere_cost_of_effort_counts_as_no_reward(init, monkeypatch, env, is_rare):
    monkeypatch.setattr(survey, "STEPS", 120)
    [entry] = init("--env", f"gym:{env}").behaviors.values()
    assert ("novelty" in entry.reward_signals) == is_rare


def test_a_crowd_gets_more_steps_for_each_update(init):
    words = "--prefer", "steps", "--set", "env_settings.env_kwargs.agents=100"
    [entry] = init("--env", "builtin:crowd", *words).behaviors.values()
    assert entry.hyperparameters.steps_per_update == 16


def test_groups_get_poca(init):
    [entry] = init("--env", "builtin:sacrifice").behaviors.values()
    assert (entry.trainer_type, entry.self_play) == ("poca", None)


def test_a_board_game_gets_self_play_and_an_encoder_that_fits(init):
    entry = init("--env", "pettingzoo:pettingzoo.classic.connect_four_v3").behaviors["player"]
    assert entry.self_play and entry.network_settings.vis_encode_type == "compact"
    assert SMALLEST_SIDE["compact"] == SMALLEST_GRID and not entry.network_settings.image_size


def test_a_camera_gets_replay_small_images_and_a_batch_that_the_machine_affords(init, monkeypatch):
    [entry] = init("--env", SPOT, "--set", "env_settings.env_kwargs.side=82").behaviors.values()
    network = entry.network_settings
    assert (entry.trainer_type, network.image_size, network.shared_encoder) == ("flash_sac", 42, 1)
    batches = []
    for seconds in (0.1, 0.005, 0.0001):
        monkeypatch.setattr(update_time, "seconds_per_update", Mock(return_value=seconds))
        [entry] = init("--env", SPOT, "--force").behaviors.values()
        batches.append(entry.hyperparameters.batch_size)
    assert batches == [64, 128, 256]
    steering = "--set", "env_settings.env_kwargs.is_continuous=true"
    [entry] = init("--env", SPOT, "--force", *steering).behaviors.values()
    assert (entry.trainer_type, entry.network_settings.image_size) == ("ppo", 42)


@pytest.mark.parametrize(
    ("camera", "grid", "size"),
    [((84, 84), 5, 42), ((36, 48), 5, None), ((60, 200), 5, 67), ((128, 128), 50, 50)],
)
def test_a_camera_stays_a_picture_and_a_grid_stays_whole(camera, grid, size):
    sensors = ObservationSpec("a", (3, *camera), "uint8"), ObservationSpec("b", (2, grid, grid))
    found = survey.Survey(BehaviorSpec(sensors, ActionSpec(1)))
    line = choose_behavior(None, found, 1, "time", memory=False)["network_settings"].get(
        "image_size"
    )
    assert (line and line.value) == size


@pytest.mark.parametrize(("largest", "reading"), [(10, "codes"), (255, "pixels")])
def test_small_bytes_are_read_as_codes(init, monkeypatch, largest, reading):
    def board():
        env = Sampled((Box(0, largest, (7, 7, 3), np.uint8), Discrete(2)), 1.0, 4)
        return TransformObservation(env, np.array, Box(0, 255, (7, 7, 3), np.uint8))

    monkeypatch.setitem(gymnasium.registry, "Board-v0", EnvSpec("Board-v0", board))
    settings = init("--env", "gym:Board-v0", "--prefer", "time")
    assert settings.env_settings.uint8_observations == reading


def test_a_build_gets_an_entry_for_each_behavior(init, tmp_path, monkeypatch):
    monkeypatch.setattr("rltrain.workflows.init_choices.usable_cores", lambda: 3)
    build = make_build(tmp_path / "my #1 build", camera=True, late_step=5)
    settings = init("--env", str(build), "--no-graphics", "--base-port", str(port := free_port()))
    assert settings.env_settings.base_port == port
    assert (settings.env_settings.env, settings.engine_settings.no_graphics) == (str(build), True)
    assert (list(settings.behaviors), settings.env_settings.num_envs) == (["Sign", "Late"], 3)
    assert settings.behaviors["Sign"].network_settings.vis_encode_type == "compact"


def test_leaving_play_mode_ends_the_trial_in_the_editor(init, monkeypatch):
    monkeypatch.setattr(player_pool, "EDITOR_PORT", port := free_port())
    player = play_in_thread(port, teams=2, fault="goodbye", fault_step=20)
    settings = init()
    player.thread.join()
    assert (settings.env_settings.env, settings.env_settings.num_envs) == (None, 1)
    assert settings.behaviors["Sign"].self_play and not player.report["masked_choices"]


def test_nothing_is_overwritten_unasked(init):
    files = [Path("config.yaml"), Path("rltrain.schema.json")]
    for file in files:
        file.write_text("mine")
    for words in (["init", "--env", "gym:Absent"], ["schema", "-o", files[1].name]):
        done = rltrain(*words)
        assert done.exit_code == 2 and "--force" in done.stderr
    assert [file.read_text() for file in files] == ["mine", "mine"]

    rltrain("init", "--env", "builtin:simple", "--force")
    assert [file.read_text() == "mine" for file in files] == [False, True]


@pytest.mark.parametrize(
    "words", [["--env", "CartPole-v1"], ["--env", "builtin:simple", "--set", "debug=true"]]
)
def test_a_refusal_leaves_no_file(init, words):
    assert rltrain("init", *words).exit_code == 2
    assert list(Path().iterdir()) == []


@given(st.text(max_size=30))
@example("yes")
@example("None")
@example("1e3")
@example("0o7")
@example("a: b # c")
@example("x\nmax_steps: 1")
@example("é" * 200)
def test_any_name_stays_text(name):
    plain = {name: {"text": name, "list": [name, {name: 1e-5}]}}
    text = "\n".join(_lines({name: Line(plain[name], "a comment")}))
    assert parse(text, Node(None, "a"), Findings()).plain() == yaml.safe_load(text) == plain


@pytest.mark.parametrize(("limit", "gamma"), [(250, 0.98), (None, 0.99)])
def test_a_registered_time_limit_counts_though_no_episode_met_it(init, monkeypatch, limit, gamma):
    spaces = Box(0, 1), Discrete(2)
    entry = EnvSpec("Long-v0", lambda: Sampled(spaces, 1.0, None), max_episode_steps=limit)
    monkeypatch.setitem(gymnasium.registry, entry.id, entry)
    [behavior] = init("--env", "gym:Long-v0").behaviors.values()
    assert behavior.reward_signals["extrinsic"].gamma == gamma
    assert ("No episode ended" in Path("config.yaml").read_text()) == (limit is None)


@pytest.mark.parametrize("is_ours", [True, False])
def test_only_its_own_schema_is_renewed(init, is_ours):
    present = rltrain("schema").stdout
    old = json.dumps(json.loads(present) | ({"definitions": {}} if is_ours else {"title": "mine"}))
    Path("rltrain.schema.json").write_text(old)
    assert rltrain("init", "--env", "builtin:simple").exit_code == 0
    assert Path("rltrain.schema.json").read_text() == (present if is_ours else old)


class Dial(gymnasium.Env):
    """A goal task. With a `fee`, it pays less than its `compute_reward` says."""

    observation_space = Dict(achieved_goal=Box(-9, 9), desired_goal=Box(-9, 9))
    action_space = Discrete(3)

    def __init__(self, fee):
        self.fee = fee

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.angle, self.wanted = np.float32([[0], [self.np_random.integers(1, 4)]])
        return {"achieved_goal": self.angle, "desired_goal": self.wanted}, {}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1).astype(float)

    def step(self, action):
        self.angle = np.float32(self.angle + action - 1)
        reward = self.compute_reward(self.angle, self.wanted, {}) - self.fee
        return {"achieved_goal": self.angle, "desired_goal": self.wanted}, reward, False, False, {}


@pytest.mark.parametrize(
    ("fee", "words", "hindsight"),
    [(0, (), True), (0.5, (), False), (0, ("--memory",), False), (0, ("--prefer", "time"), False)],
)
def test_a_goal_task_gets_hindsight_where_that_can_work(init, monkeypatch, fee, words, hindsight):
    entry = EnvSpec("Dial-v0", Dial, max_episode_steps=8, kwargs={"fee": fee})
    monkeypatch.setitem(gymnasium.registry, entry.id, entry)
    [behavior] = init("--env", "gym:Dial-v0", *words).behaviors.values()
    assert bool(getattr(behavior.hyperparameters, "hindsight", None)) == hindsight
