import pytest

from rltrain.config.environment_kinds import kind_of
from rltrain.environments.manager import refuse_likely_typo
from rltrain.errors import UsageError
from tests.environments.helpers import opened


@pytest.mark.parametrize(
    ("env", "keywords", "fix"),
    [
        ("CartPole-v1", {}, "Did you mean 'gym:CartPole-v1'"),
        ("my_module:Task-v0", {}, "Did you mean 'gym:my_module:Task-v0'"),
        ("gymnasium:CartPole-v1", {}, "Did you mean 'gym:CartPole-v1'"),
        ("built-in:simple", {}, "Did you mean 'builtin:simple'"),
        ("simple", {}, "Did you mean 'builtin:simple'"),
        ("builtin:simpel", {}, "did you mean simple"),
        ("builtin:", {}, "choose from simple, memory"),
        ("gym:cartpole-v1", {}, "did you mean CartPole-v1"),
        ("gym:LunarLander-v2", {}, "did you mean LunarLander-v3"),
        ("gym:", {}, "gym:my_module:MyTask-v0"),
        ("gym:absent.module:Task-v0", {}, "no module 'absent.module'"),
        ("gym:./tasks.py:Task-v0", {}, "as in `import`"),
        ("gym:Pendulum-v1", {"render_mod": None}, "takes no 'render_mod'.*render_mode"),
        ("gym:Pendulum-v1", {"wind": 1}, "choose from render_mode, g"),
        (
            "gym:FrozenLake-v1",
            {"map_name": "9x9"},
            "(?s)env_kwargs, which give map_name.*KeyError: '9x9'",
        ),
        ("builtin:simple", {"brances": 1}, "env_kwargs.brances.*did you mean branches"),
        ("builtin:simple", {"branches": "two", "goal": 1}, "whole number.*\n.*true or false"),
        ("builtin:simple", {"image_shape": [20, 20]}, "a list of 3 items"),
        ("builtin:simple", {"vectors": 0}, "vectors, images or entity_lists"),
        ("builtin:simple", {"continuous": 0}, "continuous or branches"),
        ("builtin:crowd", {"agents": 10**9}, "from 1 to 10000"),
    ],
)
def test_a_mistake_gets_its_likely_fix(env, keywords, fix):
    with pytest.raises(UsageError, match=fix):
        opened(env, **keywords)


@pytest.mark.parametrize("env", ["Game-v2", "Game-v2.x86_64", r"C:\Builds\Game", "builds/Game", ""])
def test_a_path_is_left_to_unity(env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Game-v2.x86_64").touch()
    assert kind_of(env).is_program
    refuse_likely_typo(env)


def test_only_the_editor_and_paths_are_unity():
    assert kind_of(None).is_program
    assert not any(
        kind_of(each).is_program
        for each in ["gym:CartPole-v1", "builtin:simple", "pettingzoo:game"]
    )
