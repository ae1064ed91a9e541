"""Windows paths in double quotes, where YAML takes a backslash for the start of an escape."""

import pytest
import yaml

from rltrain.config.loading import load_settings
from rltrain.config.yaml_text import format_yaml
from rltrain.errors import UsageError

HINT = "write a path with forward slashes"


def loaded(tmp_path, text):
    path = tmp_path / "config.yaml"
    path.write_text(text, encoding="utf-8", newline="\r\n")
    return load_settings(path)


@pytest.mark.parametrize(
    "line",
    [
        r'env: "C:\Users\me\game"',
        r'env: "C:\games\a"',
        r'env: "C:\U12345678"',
        r'env: "C:\builds\"',
        r'env: "C:\\builds\"  # the game',
        r'env_args: [--level, "C:\temp\"]',
    ],
)
@pytest.mark.parametrize("later", ["", '  host: "localhost"\n'])
def test_a_path_that_is_no_valid_yaml_gets_a_hint(tmp_path, line, later):
    with pytest.raises(UsageError, match=HINT):
        loaded(tmp_path, f"env_settings:\n  {line}\n{later}")


@pytest.mark.parametrize(
    "line",
    [
        r'env: "C:\temp\new"',
        r'env: "builds\test"',
        r'env: "builds\x86_64"',
        r'env: &game "D:\x64"',
        r'env_args: ["--level=C:\temp"]',
        r'env_kwargs: {map: "\\server\new"}',
        r'env_kwargs: {map: "maps\new.xml"}',
        r'env_kwargs: {map: "maps\arena"}',
    ],
)
def test_a_path_that_yaml_changes_is_refused(tmp_path, line):
    with pytest.raises(UsageError, match=f"config.yaml:2: .*{HINT}"):
        loaded(tmp_path, f"env_settings:\n  {line}\n")


@pytest.mark.parametrize(
    "line",
    [
        r'env: "C:\\temp\\new"',
        r"env: 'C:\temp\new'",
        r"env: C:\temp\new",
        r'env_kwargs: {map: "SFF\nFHF", name: "a \"b\""}',
        r'env_kwargs: {end: "\r\n", plain: "\x1b[0m"}',
    ],
)
def test_a_backslash_that_is_meant_gets_no_warning(tmp_path, line, caplog):
    loaded(tmp_path, f"env_settings:\n  {line}\n")
    assert not caplog.text


@pytest.mark.parametrize("dump", [yaml.safe_dump, format_yaml])
def test_a_path_that_a_program_wrote_gets_no_warning(tmp_path, dump, caplog):
    env = "C:\\Users\\René 学\\" + "new  folder\\" * 20
    assert loaded(tmp_path, dump({"env_settings": {"env": env}})).env_settings.env == env
    assert not caplog.text


def test_another_mistake_gets_no_hint_on_paths(tmp_path):
    with pytest.raises(UsageError, match="check the indentation"):
        loaded(tmp_path, 'env_settings:\n  env: "C:\\\\builds\\\\"\n seed: 1\n')
