import sys
from types import ModuleType

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.environments.manager import open_environment
from rltrain.environments.spaces.from_spec import spaces_of
from rltrain.environments.spaces.masks import MaskForm
from rltrain.errors import RunError, UsageError
from rltrain.specs import Actions
from tests.environments.test_spaces import acting, nested_spaces

PUSH = Box(-1, 1, (2,))


@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (MultiDiscrete([2, 3]), None, [1, 1, 1, 1, 1]),
        (MultiDiscrete([2, 3]), [0, 1, 1, 0, 0], [0, 1, 1, 0, 0]),
        (MultiDiscrete([2, 3]), ([1, 0], np.int8([0, 1, 1])), [1, 0, 0, 1, 1]),
        (Discrete(4), [[0, 1], [1, 0]], [0, 1, 1, 0]),
        (Discrete(3), np.array([0.25, 0, 0.75]), [1, 0, 1]),
        (MultiBinary(3), np.int8([2, 0, 1]), [1, 1, 1, 0, 0, 1]),
        (MultiBinary(2), [1, 0, 1, 1], [1, 0, 1, 1]),
        (Tuple([PUSH, Discrete(2)]), (None, np.int8([0, 1])), [0, 1]),
        (Tuple([PUSH, MultiDiscrete([1, 2])]), ([1], [0, 1]), [1, 0, 1]),
        (Dict(a=Discrete(2), b=Discrete(2), c=PUSH), {"b": [0, 1], "a": [1, 0]}, [1, 0, 0, 1]),
    ],
)
def test_masks_are_read_in_each_form(space, mask, allowed):
    assert MaskForm(space, "Task").read([mask]).tolist() == [allowed]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(nested_spaces, st.integers(0, 99))
def test_gymnasium_samples_only_what_a_mask_allows_and_the_mask_reads_back(space, seed):
    space = Tuple([space, Discrete(2)], seed=seed)
    spec, random = acting(space).spec, np.random.default_rng(seed)
    branches = [random.permutation(n) <= random.integers(n) for n in spec.actions.branches]
    allowed = np.concatenate(branches)
    mask = MaskForm(space, "Task").for_sampling(allowed)
    saved = spaces_of(spec, "Task")
    assert MaskForm(saved.action_space, "Task").read([mask]).tolist() == [allowed.tolist()]
    batch = gymnasium.vector.utils.create_empty_array(space)
    drawn = gymnasium.vector.utils.concatenate(space, [space.sample(mask=mask)], batch)
    choices = saved.read_actions(drawn).discrete[0]
    assert all(branch[choice] for branch, choice in zip(branches, choices, strict=True))


def test_a_batch_has_its_rows_inside_the_dicts_and_tuples():
    form = MaskForm(Tuple([PUSH, Dict(gear=Discrete(2))]), "Task")
    batch = None, {"gear": np.array([[1, 0], [0, 1], [1, 1]])}
    assert form.read_batch(batch, 3).tolist() == [[1, 0], [0, 1], [1, 1]]
    with pytest.raises(RunError, match="a row for each of the 2"):
        form.read_batch(batch, 2)
    assert form.read_batch(None, 3).tolist() == form.read([None] * 3).tolist() == [[1, 1]] * 3


@pytest.mark.parametrize(
    ("space", "mask", "fault"),
    [
        (MultiDiscrete([2, 3]), [1, 1], "size 2.*5 choices"),
        (MultiDiscrete([2, 3]), [], "size 0"),
        (MultiDiscrete([2, 3]), ([1, 0, 1], [1, 1]), r"size 3 \+ 2"),
        (MultiDiscrete([2, 3]), [1, 1, 0, 0, 0], "forbids every choice"),
        (Discrete(3), np.array([-1e9, 0, 0]), "negative"),
        (Discrete(3), np.int8([1, -1, 1]), "negative"),
        (Discrete(2), [np.nan, 1], "NaN"),
        (Discrete(2), ["yes", "no"], "cannot be read"),
        (MultiBinary(2), np.array([True, False]), "2 allows both"),
        (Dict(gear=Discrete(2)), {"gears": [1, 0]}, "gears"),
    ],
)
def test_unusable_masks_are_refused(space, mask, fault):
    with pytest.raises(RunError, match=fault):
        MaskForm(space, "Task").read([mask])


class Carousel(gymnasium.Env):
    """It shows the one seat that is free, and an episode has as many steps as it is told."""

    observation_space, action_space = Box(0, 9, (1,)), Dict(seat=Discrete(3))

    def __init__(self, steps, in_info=False):
        self.steps, self.in_info = steps, in_info

    def action_masks(self):
        return {"seat": np.arange(3) == self.age % 3}

    def seen(self):
        info = {"action_mask": self.action_masks()} if self.in_info else {}
        return np.float32([self.age % 3]), info

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return self.seen()

    def step(self, action):
        self.age += 1
        observation, info = self.seen()
        return observation, 0.0, self.age == self.steps, False, info


def opened(monkeypatch, make):
    module = ModuleType("fair")
    module.make = make
    monkeypatch.setitem(sys.modules, "fair", module)
    return open_environment(RunSettings(env_settings=EnvSettings(env="python:fair:make", seed=1)))


def assert_masks_follow_the_observations(environment):
    environment.reset()
    for _ in range(7):
        [steps] = environment.poll().steps
        seats = steps.decisions.observations[0]
        assert steps.decisions.mask.tolist() == (seats == np.arange(3)).tolist()
        spec = environment.specs[steps.behavior].actions
        environment.send([Actions.first_allowed(spec, steps.decisions.mask)])
    environment.close()


@pytest.mark.parametrize("in_info", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_gives_each_row_the_mask_of_its_episode(monkeypatch, mode, in_info):
    copies = [lambda n=n: gymnasium.Wrapper(Carousel(n, in_info)) for n in (2, 4)]
    vector = gymnasium.vector.VectorWrapper(SyncVectorEnv(copies, autoreset_mode=mode))
    assert_masks_follow_the_observations(opened(monkeypatch, lambda: vector))


def test_the_method_is_called_through_wrappers_and_after_a_reset(monkeypatch):
    wrapped = gymnasium.wrappers.TimeLimit(Carousel(9), 2)
    assert_masks_follow_the_observations(opened(monkeypatch, lambda: wrapped))


def test_the_method_is_called_in_the_processes_of_a_vector(monkeypatch):
    vector = AsyncVectorEnv([lambda: gymnasium.Wrapper(Carousel(2))])
    assert_masks_follow_the_observations(opened(monkeypatch, lambda: vector))


def test_another_librarys_mask_is_found_inside_a_vector(monkeypatch):
    task = type("Task", (Carousel,), {"action_masks": None, "legal_moves": lambda self: [0]})
    with pytest.raises(UsageError, match="legal_moves"):
        environment = opened(monkeypatch, lambda: SyncVectorEnv([lambda: task(2)]))
        environment.reset()
        environment.send([Actions(np.zeros((1, 0)), np.zeros((1, 1), int))])


@pytest.mark.parametrize(
    "method", [lambda self, agent: self.masks[agent], lambda self: self.masks], ids=["one", "all"]
)
def test_a_games_method_takes_the_agent_or_answers_for_all(monkeypatch, method):
    class Game:
        possible_agents = agents = ("p_0", "p_1")
        action_masks = method

        def observation_space(self, agent):
            return Discrete(2)

        action_space = observation_space

        def reset(self, seed, options):
            self.masks = {"p_0": [0, 1], "p_1": [1, 0]}
            return dict.fromkeys(self.agents, 0), {}

    environment = opened(monkeypatch, Game)
    environment.reset()
    assert environment.poll().steps[0].decisions.mask.tolist() == [[0, 1], [1, 0]]
