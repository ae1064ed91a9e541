"""Runs every example in the docs, and every config in configs/.

The examples that cannot be run are listed in tests/manual/unrun.py.
"""

import re
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from rltrain.config.loading import load_settings
from tests.environments.pettingzoo.worlds import Parallel
from tests.manual.pages import examples_in
from tests.manual.reader import Reader
from tests.manual.unrun import PROJECT, ROOT, UNRUN, listed
from tests.outputs.mlagents_files import Learner

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
CONFIGS = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("configs/**/*.yaml"))

WALKER = """
behaviors:
  Walker: {network_settings: {hidden_units: 8}}
  Walker.v2: {}
environment_parameters:
  wall: {curriculum: [{name: low, value: 1}]}
"""


def prepare(page, reader, monkeypatch):
    """Make the files and runs that the page assumes its reader has."""
    Path("walker.yaml").write_text(WALKER)
    shutil.copy("configs/unity.yaml", "game.yaml")
    match page:
        case "changing-a-game.md":
            reader.type("rltrain run game.yaml --run-id monday")
        case "environments.md":
            players = [f"player_{number}" for number in range(4)]
            game = SimpleNamespace(parallel_env=lambda: Parallel(players))
            monkeypatch.setitem(sys.modules, "my_game", game)
        case "evaluating.md":
            reader.type("rltrain run configs/lunar_lander.yaml --run-id lander")
            reader.type("rltrain run game.yaml --run-id walker")
            shutil.copy("results/walker/Walker.onnx", ".")
        case "files.md":
            reader.type("rltrain run --env gym:Pendulum-v1")
        case "from-mlagents.md":
            Learner([(2,)], branches=[3]).save(Path("results/old"), "Walker", steps=1)
        case "imitation.md":
            reader.type("rltrain run game.yaml --run-id walker")
            reader.type("rltrain record results/walker --env Game -o demos/walker/one.demo")
            reader.type("rltrain run configs/cartpole.yaml --run-id expert")
        case "README.md" | "tutorial-unity.md":
            Path("game.yaml").unlink()
        case "shipping.md":
            reader.type("rltrain run game.yaml --run-id walker")


@pytest.fixture
def reader(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    return Reader(monkeypatch)


def follow(name, text, reader):
    for example in examples_in(text):
        try:
            if unrun := listed(example):
                unrun.check(example.text)
            else:
                reader.follow(example)
        except BaseException as error:
            error.add_note(f"In the example at {name}:{example.line}\n{example.text}")
            raise


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_a_reader_can_follow_the_page(page, reader, monkeypatch):
    prepare(page.name, reader, monkeypatch)
    follow(page.name, page.read_text("utf-8"), reader)


@pytest.mark.parametrize("config", CONFIGS)
def test_the_config_trains_after_the_commands_in_its_comments(config, reader):
    text = Path(config).read_text("utf-8")
    commands = re.findall(r"^# +(rltrain .*)", text, re.MULTILINE)
    if config.startswith("configs/sweeps/"):
        commands.append(f"rltrain sweep {config}")
    elif not any(each.startswith(f"rltrain run {config}") for each in commands):
        commands.append(f"rltrain run {config}")
        if re.match("gym:(HalfCheetah|Hopper)", load_settings(config).env_settings.env or ""):
            pytest.importorskip("mujoco")
    for command in commands:
        reader.type(command)
    assert reader.trainings


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("```sh\nls configs\n```", "neither run nor listed"),
        ("```ini\na = 1\n```", "neither run nor listed"),
        ("    rltrain run configs/simple.yaml", "neither run nor listed"),
        ("- In a list:\n  ```sh\n  rltrain run absent.yaml\n  ```", "cannot be read"),
        ("| A table |\n|---|\n| `rltrain check configs/simple.yaml --jsno` |", "No such option"),
        ("```yaml\nbehaviors: {A: {network_settings: {hiden_units: 8}}}\n```", "WARNING"),
        ("```python\nfrom rltrain import absent\n```", "cannot import"),
        ("```console\n$ rltrain schema -o a.json\n[INFO] Made a.json.\n```", "Wrote a.json"),
        ('`pip install "rltrain[absent]"`', "no such extra"),
        ("`make absent`", "no such target"),
        ("`pytest -m learn tests/absent.py`", "absent.py"),
        ("`python scripts/benchmark.py W1 --absent`", "unrecognized arguments"),
        ("`python -m scripts.drills absent`", "Invalid value"),
    ],
)
def test_a_wrong_or_unknown_example_fails(text, words, reader, capsys):
    with pytest.raises((Exception, SystemExit)) as failure:
        follow("page", text, reader)
    assert words in f"{failure.value} {capsys.readouterr().err}"


def test_every_listed_exception_matches_an_example():
    used = {listed(each) for page in PAGES for each in examples_in(page.read_text("utf-8"))}
    assert [each.pattern for each in UNRUN if each not in used] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_and_named_files_exist(page):
    text = page.read_text("utf-8")
    links = [page.parent / each for each in re.findall(r"\]\((?!http)([^)#]+)", text)]
    named = [ROOT / each for each in re.findall(r"\b(?:configs|scripts|tests)/[\w/]+\.\w+", text)]
    assert [path for path in links + named if not path.exists()] == []


def test_the_source_files_that_the_contributors_guide_names_exist():
    text = (ROOT / "docs" / "contributing.md").read_text("utf-8")
    named = re.findall(r"`(?!tests/|scripts/)([\w/]+\.py)`", text)
    assert "training/loop.py" in named
    assert [each for each in named if not (ROOT / "rltrain" / each).exists()] == []


def test_the_readme_leads_to_every_page():
    text = PAGES[0].read_text("utf-8")
    assert [
        page for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in text
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_to_headings_that_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text("utf-8")):
        text = (page.parent / (target or page.name)).read_text("utf-8")
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_command_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "commands_reference.py"))
    assert script["PAGE"].read_text("utf-8") == script["render"]()


def test_the_changelog_begins_with_this_version():
    heading = re.findall(r"^## (.*)", PAGES[1].read_text("utf-8"), re.MULTILINE)[0]
    assert heading == PROJECT["project"]["version"]
