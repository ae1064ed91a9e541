import json
import pickle

import pytest

from rltrain.config.loading import (
    convert_config,
    dump_yaml,
    load_settings,
    settings_from_plain,
    to_plain,
    to_source,
)
from rltrain.config.variables import revealed, unfilled_variables, with_variables
from rltrain.errors import RunError, UsageError

SECRET = "w4lrus-Tusk-9051"


def config_with(**env_settings):
    return {"default_settings": {}, "env_settings": env_settings}


@pytest.mark.parametrize(
    "arguments",
    [
        {"password": SECRET},
        {"dbPassword": SECRET},
        {"token": SECRET},
        {"key": SECRET},
        {"game_key": f"live_{SECRET}"},
        {"OPENAI_API_KEY": SECRET},
        {"aws_secret_access_key": SECRET},
        {"server": {"login": {"client_secret": SECRET}}},
        {"headers": {"Authorization": f"Basic {SECRET}"}},
        {"headers": [f"X-Api-Key: {SECRET}"]},
        {"header": f"Bearer {SECRET}"},
        {"auth": ["ann", SECRET]},
        {"credentials": {"ann": SECRET}},
        {"url": f"wss://ann:{SECRET}@game.test:80/play"},
        {"url": f"redis://:{SECRET}@game.test"},
        {"url": f"ann:{SECRET}@game.test"},
        {"url": f"https://{SECRET}@game.test"},
        {"url": f"https://game.test/?level=2&access_token={SECRET}&x=1"},
        {"database": f"Server=here;Password={SECRET};"},
        {"command": f"game --level 2 --password {SECRET} --fast"},
        {"command": ["game", "-apiKey", SECRET]},
        {"login": json.dumps({"user": "ann", "token": SECRET})},
        {"model": f"sk-{SECRET}"},
    ],
)
def test_a_credential_is_passed_on_and_never_shown(arguments):
    settings = load_settings(config_with(env_kwargs=arguments))
    assert SECRET not in repr(settings) + dump_yaml(settings)
    assert SECRET.encode() not in pickle.dumps(to_plain(settings))
    in_a_worker = pickle.loads(pickle.dumps(settings))
    assert revealed(in_a_worker.env_settings.env_kwargs) == arguments
    assert revealed(load_settings(to_source(settings)).env_settings.env_kwargs) == arguments


def test_ordinary_values_stay_as_they_are():
    arguments = {
        "max_tokens": 5000,
        "num_keys": 3,
        "door_key": "red",
        "key": "achieved_goal",
        "filter_keys": ["agentview_image", "robot0_eef_pos", "camera_0_rgb", "frontCameraImage"],
        "sort_key": "episode_return_mean_100",
        "cache_key": "cartpole_v1_seed42",
        "jump_keys": ["KeyCode.Space", "KeyCode.LeftControl"],
        "render_pass": "depth_normals",
        "clip": r"D:\Art\hero@idle.fbx",
        "token": "X",
        "player_token": "circle",
        "eos_token": "end-of-turn",
        "secret": 42,
        "secret_word": "hippopotamus",
        "token_file": "tokens/first.txt",
        "needs_password": True,
        "password": "",
        "compass": "north-north-west",
        "monkey": "Capuchin#204871",
        "url": "ssh://git@game.test:22/a?level=3&key=red",
        "command": ["--no-auth", "--level", "a-long-level-name", "--tokens", "50"],
        "price": "$5 {each}",
    }
    plain = to_plain(load_settings(config_with(env_kwargs=arguments)))
    assert plain["env_settings"]["env_kwargs"] == arguments


def test_each_kind_of_argument_is_stored_as_a_placeholder_that_a_variable_fills(monkeypatch):
    config = {
        "default_settings": {"evaluation": {"env_kwargs": {"token": "for-scoring-1"}}},
        "env_settings": {
            "env_args": ["--password", 123456, "--api-key=abc"],
            "wrappers": [{"my.Wrapper": {"token": "for-wrapping-2"}}],
        },
        "callbacks": [{"mlflow": {"tracking_uri": "https://ann:p@ss@runs.test"}}],
    }
    plain = to_plain(load_settings(config))
    arguments = ["--password", "${RLTRAIN_PASSWORD}", "--api-key=${RLTRAIN_API_KEY}"]
    assert plain["env_settings"]["env_args"] == arguments
    assert plain["env_settings"]["wrappers"] == [{"my.Wrapper": {"token": "${RLTRAIN_TOKEN_2}"}}]
    assert plain["default_settings"]["evaluation"]["env_kwargs"] == {"token": "${RLTRAIN_TOKEN}"}
    uri = "https://ann:${RLTRAIN_PASSWORD_2}@runs.test"
    assert plain["callbacks"] == [{"mlflow": {"tracking_uri": uri}}]
    assert revealed(load_settings(config).env_settings.env_args)[1] == "123456"

    stored = settings_from_plain(plain)
    for name in unfilled_variables(stored):
        monkeypatch.setenv(name, name[-3:])
    filled = with_variables(stored).env_settings
    assert revealed(filled.env_args) == ("--password", "ORD", "--api-key=KEY")


def test_a_variable_is_read_once_and_stored_unexpanded(monkeypatch):
    monkeypatch.setenv("ARENA", "north")
    arguments = {"url": "tcp://${ARENA}:80", "pattern": "$${ARENA}"}
    settings = load_settings(config_with(env_kwargs=arguments))
    monkeypatch.delenv("ARENA")
    assert to_plain(settings)["env_settings"]["env_kwargs"] == arguments
    expected = {"url": "tcp://north:80", "pattern": "${ARENA}"}
    assert revealed(settings.env_settings.env_kwargs) == expected


def test_an_unset_variable_is_an_error_at_its_line(tmp_path):
    (path := tmp_path / "a.yaml").write_text("env_settings:\n  env_args:\n  - ${NO_SUCH_ARENA}\n")
    with pytest.raises(UsageError, match=r"a.yaml:3: env_settings.env_args.0: .*ARENA is not set"):
        load_settings(path)


def test_stored_settings_read_only_the_variables_that_are_allowed(monkeypatch):
    monkeypatch.setenv("WALLET", SECRET)
    config = config_with(env_kwargs={"url": "https://elsewhere.test/${WALLET}"})
    with pytest.raises(UsageError, match="--allow-variable WALLET"):
        revealed(settings_from_plain(config).env_settings.env_kwargs)
    with pytest.raises(UsageError, match="--allow-variable WALLET"):
        load_settings(config, allowed_variables=["OTHER"])
    allowed = load_settings(config, allowed_variables=["WALLET"])
    assert revealed(allowed.env_settings.env_kwargs)["url"].endswith(SECRET)


def test_an_error_that_repeats_a_credential_shows_its_placeholder():
    revealed(load_settings(config_with(env_kwargs={"password": SECRET})).env_settings.env_kwargs)
    error = RunError(f"The server refused {SECRET}.")
    assert str(error) == "The server refused ${RLTRAIN_PASSWORD}."
    assert SECRET.encode() not in pickle.dumps(error)


def test_converting_a_config_keeps_what_the_user_wrote():
    assert SECRET in convert_config(config_with(env_args=["--token", SECRET]))


def test_a_variable_within_braces_is_told_to_take_quotes(tmp_path):
    (path := tmp_path / "a.yaml").write_text("env_settings: {env_kwargs: {url: ${ARENA}}}\n")
    with pytest.raises(UsageError, match="put a variable in quotes"):
        load_settings(path)
