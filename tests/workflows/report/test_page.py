import html
import re
import shutil
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner
from PIL import Image, ImageColor

from rltrain.cli.main import main
from rltrain.workflows.report.charts import COLOURS
from rltrain.workflows.report.page import write_report
from rltrain.workflows.report.runs import LESSON, REWARD
from rltrain.workflows.report.tables import RATING
from tests.workflows.report.folders import launch, mlagents_run, our_run, rewards

NAME = "_課程 $x^$ &amp; {{7}}"  # as odd as a folder's name can be on Windows
MARKUP = "</style><img src=x>"
BROWSER = shutil.which("chromium") or shutil.which("google-chrome")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The page, and the modules that making it imported."""
    folder = tmp_path_factory.mktemp("report")
    first = {"name": MARKUP, "value": 1, "completion_criteria": {"behavior": "A"}}
    parameters = {MARKUP: {"curriculum": [first, {"name": "last", "value": 2}]}}
    for seed in (1, 2, 3):
        points = [
            (100 * n, n, {REWARD: [n * seed], RATING: 1200 + n, LESSON + MARKUP: n - 1})
            for n in (1, 2)
        ]
        our_run(folder / f"{NAME}-{seed}", points, seed, parameters=parameters)
    launch(mlagents_run(folder / "old", rewards(3, 5, 1)) / NAME, 1000, rewards(-1))
    our_run(folder / "young", [])
    (folder / "empty").mkdir()
    words = ["report", ".", "empty", "-o", "page.html"]
    command = [sys.executable, "-X", "importtime", "-m", "rltrain", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return folder / "page.html", set(done.stderr.decode(errors="replace").split())


def text_of(page):
    bare = re.sub(r"<style.*?</style>|<svg.*?</svg>|<[^>]*>", " ", page, flags=re.DOTALL)
    return " ".join(html.unescape(bare).split())


def test_the_page_tells_it_all_and_needs_nothing_else(made):
    page = made[0].read_text("utf-8")
    for expected in [
        "4 runs of 2 configs",
        f"{NAME} 4.000 \N{MINUS SIGN}0.968 to 8.968 3 seeds 1,202 200 2.0 s",
        "old 1.000 \N{EN DASH} too few episodes",
        f"Lessons of {MARKUP}",
        f"0 {MARKUP} 0 3 of 3 1 last 200 3 of 3",
        "trained with rltrain ML-Agents",
        f"{NAME} 25% 75% 4.0 s",
        "young has plotted nothing",
        "empty holds no run",
    ]:
        assert expected in text_of(page)
    assert page.count("<svg") == 7  # A's rewards, ratings and lessons, and the other's rewards
    assert not re.search(r'<script|<img|@import|(href="|src="|url\()[^#]', page)
    assert "matplotlib" in made[1]
    assert "torch" not in made[1]


@pytest.mark.skipif(not BROWSER, reason="needs Chromium or Chrome")
def test_a_browser_draws_the_curves_and_keeps_names_as_text(made, tmp_path):
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--window-size=1200,700", "--dump-dom"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
    flags += [f"--user-data-dir={tmp_path}", f"--screenshot={tmp_path / 'seen.png'}"]
    command = [BROWSER, *flags, "--enable-logging=stderr", made[0].as_uri()]
    done = subprocess.run(command, capture_output=True, check=True, timeout=120)
    assert b"CONSOLE" not in done.stderr  # where a refused request would be told
    assert f"Lessons of {MARKUP}" in text_of(done.stdout.decode())
    with Image.open(tmp_path / "seen.png") as seen:
        counts = {colour: count for count, colour in seen.convert("RGB").getcolors(10**6)}
    assert all(counts[ImageColor.getrgb(each)] > 300 for each in COLOURS[:2])  # a swatch has 48


@pytest.mark.parametrize(
    ("line", "absent", "message"),
    [
        ("nowhere -o a.html", "", "There is no nowhere"),
        ("run/A -o a.html", "", "There is no run in"),
        ("run -o run/configuration.yaml", "", "must end in .html"),
        ("run -o a.html", "matplotlib", 'pip install "rltrain[report]"'),
    ],
)
def test_a_mistake_is_named(line, absent, message, tmp_path, monkeypatch, caplog):
    our_run(tmp_path / "run", rewards(1))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, absent, None)
    assert CliRunner().invoke(main, ["report", *line.split()]).exit_code == 2
    assert message in caplog.text
    assert not (tmp_path / "a.html").exists()


def test_only_a_report_is_replaced_without_force(tmp_path, monkeypatch):
    monkeypatch.chdir(our_run(tmp_path, rewards(1)))
    (page := tmp_path / "notes.html").write_text("<p>Made by hand</p>")

    def status(*flags):
        return CliRunner().invoke(main, ["report", ".", "-o", page.name, *flags]).exit_code

    assert (status(), page.read_text()) == (2, "<p>Made by hand</p>")
    assert (status("--force"), status()) == (0, 0)


def test_a_password_that_an_earlier_release_stored_is_not_shown(tmp_path):
    for seed in (1, 2):
        path = our_run(tmp_path / f"run-{seed}", rewards(1), seed) / "configuration.yaml"
        config = yaml.safe_load(path.read_text())
        config["env_settings"]["env_args"] = ["--password", f"swordfish{seed}", f"--level={seed}"]
        config["callbacks"] = [{"mlflow": {"tracking_uri": f"https://me:swordfish{seed}@store"}}]
        path.write_text(yaml.safe_dump(config))
    write_report([tmp_path], tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "--level=2" in page and "swordfish" not in page


def test_the_curves_that_explain_a_run_are_folded_away_and_its_advice_is_shown(tmp_path):
    tags = {REWARD: 1, "Policy/Entropy": 1, "Losses/Value Loss": 2, "Policy/Beta": 3, MARKUP: 4}
    run = our_run(tmp_path / "run", [(100, 1, tags), (200, 2, tags)])
    (run / "run_logs" / "advice.txt").write_text(f"Advice for A: {MARKUP}.\n" * 2)
    write_report([run], tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    learning, game = map(text_of, re.findall("<details>(.*?)</details>", page, flags=re.DOTALL))
    assert re.fullmatch("How it learned: 2 curves Policy/Entropy .* Losses/Value Loss", learning)
    assert game == f"The game's own statistics: 1 curve {MARKUP}"
    assert text_of(page).count(f"run Advice for A: {MARKUP}.") == 1 and MARKUP not in page
