"""What passes between rltrain and a user's environment, in Gymnasium and PettingZoo alike."""

import logging
import os
import random
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import attrs
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from rltrain.config import named_code
from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.environments.manager import named_module, open_environment
from rltrain.errors import RunError, UsageError
from rltrain.logs import warn_once
from tests.environments.helpers import choosing, play

PIXELS = Box(0, 255, (5, 5), np.uint8)


class Plain(gymnasium.Env):
    observation_space, action_space = Box(0, 9, (1,)), Discrete(3)
    observation, info = np.zeros(1, np.float32), None
    outcome = 0.0, False, False

    def reset(self, *, seed=None, options=None):
        return self.observation, self.info

    def step(self, action):
        return self.observation, *self.outcome, self.info


def as_parallel(task):
    """A PettingZoo game of one agent, with the methods of a Gymnasium task."""

    class Game(task):
        possible_agents = agents = ("a",)

        def observation_space(self, agent):
            return task.observation_space

        def action_space(self, agent):
            return task.action_space

        def reset(self, **keywords):
            return [{"a": each} for each in super().reset(**keywords)]

        def step(self, actions):
            return [{"a": each} for each in super().step(actions.pop("a"))]

    return Game


@pytest.fixture(params=["gym", "pettingzoo"])
def played(request, monkeypatch):
    """The first batches of two copies of `Plain` with other attributes."""
    warn_once.cache_clear()

    def played(env_kwargs=None, settings=(), **attributes):
        task, module = type("Task", (Plain,), attributes), ModuleType("my_game")
        module.parallel_env = as_parallel(task)
        monkeypatch.setitem(sys.modules, "my_game", module)
        entry = EnvSpec("Task-v0", task, max_episode_steps=99)
        monkeypatch.setitem(gymnasium.registry, "Task-v0", entry)
        env = {"gym": "gym:Task-v0", "pettingzoo": "pettingzoo:my_game"}[request.param]
        chosen = EnvSettings(env=env, env_kwargs=env_kwargs or {}, num_envs=2, seed=1)
        chosen = attrs.evolve(chosen, **dict(settings))
        environment = open_environment(RunSettings(env_settings=chosen))
        return list(play(environment, choosing(lambda asking: 0 * asking.agent, 3), 3))

    return played


def test_each_copy_gets_the_arguments_as_written(played):
    seen, written = [], {"maps": [{"walls": [1, 2]}]}
    played(written, __init__=lambda self, maps: seen.append(maps[0]["walls"].pop()))
    assert (seen, written) == ([2, 2], {"maps": [{"walls": [1, 2]}]})


def test_copies_may_write_into_one_observation_and_one_mask(played):
    observation, info = np.zeros(1, np.float32), {"action_mask": np.ones(3)}

    def step(self, action):
        observation[0] += 1
        info["action_mask"][2] = observation[0] % 2
        return observation, 0.0, False, False, info

    decisions = played(step=step)[1].decisions
    assert decisions.observations[0].tolist() == [[1], [2]]
    assert decisions.mask[:, 2].tolist() == [True, False]


@pytest.mark.parametrize(
    "wrap", [lambda x: np.array([x]), lambda x: torch.tensor([[x]]), torch.tensor, lambda x: [x]]
)
def test_rewards_and_flags_may_be_wrapped(played, wrap):
    going_on = played(outcome=(wrap(0.5), wrap(False), wrap(False)))[1]
    assert (len(going_on.endings.agent), going_on.decisions.reward.tolist()) == (0, [0.5, 0.5])
    endings = played(outcome=(wrap(2), wrap(False), wrap(True)))[1].endings
    assert (endings.reward.tolist(), endings.interrupted.tolist()) == ([2, 2], [True, True])


@pytest.mark.parametrize(
    ("outcome", "named"),
    [
        ((None, False, False), "The reward is None"),
        ((np.zeros(2), False, False), r"The reward is an array of shape \(2,\)"),
        ((0, np.zeros(3, bool), False), r"`terminated` is an array of shape \(3,\)"),
        ((0, False, [False, False]), r"`truncated` is \[False, False\]"),
        ((0, False), "must return five values"),
    ],
)
def test_a_result_without_meaning_is_named(played, outcome, named):
    with pytest.raises(RunError, match=named):
        played(outcome=outcome)


def test_the_environments_own_unpacking_is_not_blamed_on_the_old_interface(played):
    def step(self, action):
        _, _ = [action]

    with pytest.raises(RunError, match=r"got 1\)$"):
        played(step=step)


def observing(space, observation):
    return {"observation_space": space, "observation": observation}


def observing_dict(**arrays):
    return observing(Dict({key: Box(0, 1, np.shape(x)) for key, x in arrays.items()}), arrays)


def test_none_as_a_flag_is_false_and_draws_one_warning(played, caplog):
    for _ in ("training", "evaluation"):
        assert not len(played(outcome=(0, False, None))[1].endings.agent)
    assert ["None as `truncated`" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("space", "observation", "named"),
    [
        (PIXELS, np.full((5, 5), 0.25), "float64 values from 0.25"),
        (PIXELS, np.full((5, 5), 300, np.int32), "int32 values from 300"),
        (PIXELS, np.full((5, 5), -40.0), "from -40"),
        (PIXELS, np.full((5, 5), np.nan), "from nan"),
        (Discrete(3), 1.5, "not whole"),
        (MultiDiscrete([3, 3]), [1, 0.5], "not whole"),
    ],
)
def test_an_observation_that_its_cast_would_destroy_is_refused(played, space, observation, named):
    with pytest.raises(RunError, match=named):
        played(**observing(space, observation))


@pytest.mark.parametrize(
    ("space", "observation", "read"),
    [(PIXELS, np.full((5, 5), 200.4), 200), (Discrete(2), np.float32(0), 1)],
)
def test_an_observation_of_another_type_is_cast_if_it_survives(played, space, observation, read):
    assert played(**observing(space, observation))[1].decisions.observations[0].flat[0] == read


def test_arguments_get_the_types_that_the_environment_declares(played):
    def construct(self, size: "tuple[tuple[int, int], ...]", rate: float, name: str, rows=(1,)):
        seen.append((size, rate, name, rows))

    seen = []
    played({"size": [[2, 3]], "rate": "2e-1", "name": "07", "rows": [4]}, __init__=construct)
    assert seen[0] == (((2, 3),), 0.2, "07", (4,))


def test_a_seed_fixes_the_global_generators_that_an_environment_draws_from(played):
    def draw(self, **keywords):
        drawn = random.random(), np.random.rand(), torch.rand(()).item()
        return np.float32(drawn), {}

    def observed(seed):
        steps = played(settings={"seed": seed}, reset=draw, **observing(Box(0, 1, (3,)), [0] * 3))
        return steps[0].decisions.observations[0]

    first = observed(3)
    assert (first == observed(3)).all() and (first != observed(4)).all()
    assert (first[0] != first[1]).all()


@pytest.mark.parametrize(
    ("attributes", "allowed"),
    [
        ({"action_masks": lambda self: [1, 1, 0]}, [1, 1, 0]),
        ({"action_masks": lambda self: 1 / 0, "info": {"action_mask": [1, 0, 1]}}, [1, 0, 1]),
        ({"legal_moves": lambda self: [0], "info": {"action_mask": [1, 0, 0]}}, [1, 0, 0]),
        (observing(Dict(x=Discrete(2)), {"x": 0, "action_mask": [1, 0, 1]}), [1, 0, 1]),
        (observing_dict(obs=[0], mask=np.zeros(8)), [1, 1, 1]),
        ({"info": {"invalid_actions": 3}}, [1, 1, 1]),
    ],
)
def test_a_mask_comes_from_the_observation_the_info_or_the_method(played, attributes, allowed):
    assert [steps.decisions.mask.tolist() for steps in played(**attributes)] == [[allowed] * 2] * 3


@pytest.mark.parametrize(
    ("attributes", "named"),
    [
        ({"get_avail_actions": lambda self: [1, 1, 0]}, "`get_avail_actions()`"),
        ({"info": {"action_masks": [1, 1, 0]}}, "info['action_masks']"),
        ({"info": {"legal_actions": [0]}}, "info['legal_actions']"),
        (observing_dict(obs=[0], mask=np.ones(3)), "observation['mask']"),
        (observing_dict(obs=[0], avail_actions=np.ones(3)), "observation['avail_actions']"),
    ],
)
def test_another_librarys_mask_is_refused_unless_masks_are_off(played, attributes, named):
    with pytest.raises(UsageError, match=f"{re.escape(named)}.*action_masks: false"):
        played(**attributes)
    assert played(settings={"action_masks": False}, **attributes)[2].decisions.mask.all()


@pytest.mark.parametrize(
    ("env", "module"),
    [
        ("gym:my.tasks:Lab/Task-v0", "my.tasks"),
        ("pettingzoo:mpe2.simple_v3", "mpe2.simple_v3"),
        ("pettingzoo:my.games:lab/tag-v1", "my.games"),
        ("pettingzoo:classic/tictactoe_v3", None),
        *((env, None) for env in ("gym:CartPole-v1", "builtin:simple", "python:Walker", None)),
        (r"C:\builds\gym:a:b", None),
    ],
)
def test_the_module_that_a_name_would_import(env, module):
    assert named_module(env) == module


def test_the_log_names_an_imported_module_once(caplog):
    caplog.set_level(logging.INFO, "rltrain")
    named_code.announce_import.cache_clear()
    for workers in (1, 0):
        env = "gym:tests.training.levels:Levels-v0"
        chosen = EnvSettings(env=env, num_workers=workers, seed=1)
        open_environment(RunSettings(env_settings=chosen)).close()
        assert caplog.text.count("'tests.training.levels'") == 1


def test_workers_find_a_local_module_after_it_has_changed_the_folder(tmp_path):
    (tmp_path / "assets").mkdir()
    (tmp_path / "wanderer.py").write_text(
        "import os\nos.chdir(os.path.join(os.path.dirname(__file__), 'assets'))\n"
    )
    script = (
        "from rltrain.config.settings import EnvSettings, RunSettings\n"
        "from rltrain.environments.manager import open_environment\n"
        "for workers in (0, 1):\n"
        "    chosen = EnvSettings(env='gym:wanderer:CartPole-v1', num_workers=workers, seed=1)\n"
        "    environment = open_environment(RunSettings(env_settings=chosen))\n"
        "    environment.close()\n"
        "print(type(environment).__name__)"
    )
    paths = {"PYTHONPATH": os.pathsep.join(str(Path(each).resolve()) for each in sys.path)}
    found = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | paths, text=True
    )
    assert found.strip() == "SubprocessEnvironment"
