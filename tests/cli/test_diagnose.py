import json
import tempfile

import pytest
from click.testing import CliRunner

from rltrain.cli.main import main
from rltrain.environments import survey
from rltrain.workflows import diagnose
from tests.diagnosis.orchard import Orchard
from tests.diagnosis.test_game_errors import MONO


@pytest.fixture
def rltrain(monkeypatch, tmp_path):
    monkeypatch.setattr(survey, "STEPS", 300)
    monkeypatch.setattr(diagnose, "_has_seen_enough", lambda found: True)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return lambda *words: CliRunner().invoke(main, ["diagnose", *words], catch_exceptions=False)


def test_it_says_how_the_episodes_of_a_configs_task_end(rltrain, tmp_path):
    config = tmp_path / "game.yaml"
    config.write_text(
        "{env_settings: {env: 'builtin:simple', env_kwargs: {branches: 1}},"
        " environment_parameters: {step_size: 1}, default_settings: {}}"
    )
    done = rltrain(str(config))
    assert done.exit_code == 0
    assert "They lasted from 1 to 1 steps" in done.stdout
    assert "ended with a penalty, after 1 steps, and earned -1.06" in done.stdout
    assert done.stdout.endswith("No problem found.\n")


@pytest.mark.parametrize(
    ("env", "fix"), [("Orchard.exe", "transform.localPosition"), ("builtin:simple", "origin")]
)
def test_json_lists_the_problems_in_the_games_terms(rltrain, monkeypatch, tmp_path, env, fix):
    def open_orchard(settings, log_folder):
        (log_folder / "Player-0.log").write_text(MONO)
        return Orchard("far apart")

    monkeypatch.setattr(diagnose, "open_environment", open_orchard)
    errors, position = json.loads(rltrain("--env", env, "--json").stdout)["Cart"]
    assert errors["kind"] == "game_errors" and "Archer.OnActionReceived" in errors["message"]
    assert position["kind"] == "world_position" and fix in position["message"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("steps", [300, 1100])
def test_it_says_when_play_was_too_short_to_tell(rltrain, monkeypatch, steps):
    monkeypatch.setattr(survey, "STEPS", steps)
    said = rltrain("--env", "gym:CartPole-v1").stdout
    assert "Observation sizes: 4. Discrete branch sizes: 2.\n" in said
    assert ("Raise --seconds" in said) == (steps == 300)


def test_seconds_must_be_a_number(rltrain):
    assert rltrain("--env", "builtin:simple", "--seconds", "nan").exit_code == 2


def test_a_missing_build_is_a_usage_error_that_leaves_nothing_behind(rltrain, tmp_path):
    assert rltrain("--env", "Nowhere.exe").exit_code == 2
    assert list(tmp_path.iterdir()) == []
