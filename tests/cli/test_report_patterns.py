"""Patterns that reach `rltrain report` unexpanded, as they do from Windows' shells."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from rltrain.cli.main import main


@pytest.fixture
def reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("results/ppo-1", "results/ppo-2", "results/ppo-[12]", "results/sac", "old [1]/a"):
        Path(name).mkdir(parents=True)
    paths = []
    monkeypatch.setattr(
        "rltrain.workflows.report.page.write_report", lambda runs, _: paths.extend(runs)
    )
    return paths


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("results/*", ["ppo-1", "ppo-2", "ppo-[12]", "sac"]),
        ("*/ppo-?", ["ppo-1", "ppo-2"]),
        ("results/ppo-[12]", ["ppo-[12]"]),
        ("old [1]/*", ["a"]),
    ],
)
@pytest.mark.parametrize("absolute", [False, True])
def test_a_pattern_is_expanded_unless_it_is_a_path(reported, pattern, names, absolute):
    argument = str(Path(pattern).absolute()) if absolute else pattern
    assert CliRunner().invoke(main, ["report", argument, "-o", "a.html"]).exit_code == 0
    assert [path.name for path in reported] == names
    assert all(path.is_dir() for path in reported)


def test_a_pattern_without_a_match_is_named(reported):
    result = CliRunner().invoke(main, ["report", "dqn*", "-o", "a.html"])
    assert result.exit_code == 2
    assert "Nothing matches dqn*" in result.stderr
