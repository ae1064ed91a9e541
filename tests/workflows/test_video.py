import sys

import imageio_ffmpeg
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from rltrain.cli.main import main
from rltrain.errors import UsageError
from rltrain.outputs import video
from rltrain.workflows.evaluate import evaluate
from tests.workflows.runs import Run

LAMP = "gym:tests.workflows.grey_frames:GreyFrames-v0"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("results"), env=LAMP)
    run.train(max_steps=1)
    return run.path


@pytest.mark.parametrize("name", ["a.gif", "50%d of it.MP4"])
def test_each_state_of_the_first_copy_is_a_frame_and_scores_stay(model, tmp_path, name):
    asked = {"episodes": 6, "overrides": {"env_settings.num_envs": 3}}
    assert evaluate(model, video=tmp_path / name, **asked) == evaluate(model, **asked)
    about, *frames = imageio_ffmpeg.read_frames(str(tmp_path / name))
    steps = [np.frombuffer(frame, np.uint8)[0] / 60 for frame in frames]
    assert steps == pytest.approx([0, 1, 2, 3, 0, 1, 2, 3, 0], abs=0.1)
    assert about["fps"] == 10
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_fast_gif_drops_frames_and_keeps_its_pace(model, tmp_path):
    fast = {"env_settings.env_kwargs": {"rate": 100}}
    evaluate(model, episodes=5, overrides=fast, video=tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.info["duration"] == 20
        assert gif.n_frames in (10, 11)  # of 21


def test_a_game_of_turns_is_filmed(tmp_path):
    run = Run(tmp_path, env="pettingzoo:pettingzoo.classic.tictactoe_v3", screen_height=100)
    run.train(max_steps=1)
    assert evaluate(run.path, episodes=2, video=tmp_path / "a.gif") == evaluate(
        run.path, episodes=2
    )
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.size == (100, 100)
        assert 9 <= gif.n_frames <= 13  # 5 to 9 moves, 2 last turns and 2 empty boards


@pytest.fixture
def refusal(model, tmp_path, monkeypatch, caplog):
    """The status and the message of a command, which must leave an earlier video alone."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.gif").write_text("earlier")

    def run(line):
        result = CliRunner().invoke(main, ["eval", str(model), "--force", "--video", *line.split()])
        assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
        return result.exit_code, caplog.text

    return run


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("a.avi", 2, "must end in .gif or .mp4"),
        ("nowhere/a.gif", 2, "there is no folder nowhere"),
        ("a.gif --env builtin:simple", 2, "builtin:simple gives no pictures"),
        ("a.gif --env builds/Game", 2, "builds/Game gives no pictures"),
        ("a.gif --env gym:tests.workflows.grey_frames:Dark-v0", 2, "takes no render_mode"),
        (
            "a.gif --set env_settings.env_kwargs.fault=mode",
            2,
            "render_mode (KeyError: 'rgb_array')",
        ),
        ("a.gif --set env_settings.env_kwargs.colour=red", 2, "env_kwargs"),
        ("a.gif --set env_settings.env_kwargs.fault=unlisted", 2, "does not list 'rgb_array'"),
        ("a.gif --set env_settings.env_kwargs.fault=blank", 2, "gives no uint8 array"),
        ("a.gif --set env_settings.env_kwargs.fault=import", 2, "cannot render: install pygame"),
        ("a.gif --set env_settings.env_kwargs.fault=late", 1, "failed in `render`"),
        ("a.gif --base-port 70000", 2, "--base-port"),
    ],
)
def test_what_cannot_be_filmed_is_named(refusal, line, status, message):
    code, log = refusal(line)
    assert code == status
    assert message in log


def test_a_failure_of_ffmpeg_is_not_taken_for_a_video(refusal, monkeypatch):
    monkeypatch.setitem(video.ENCODINGS, ".gif", "-f gif -vf nonsense")
    code, log = refusal("a.gif")
    assert code == 1
    assert "could not write" in log and "a.gif" in log
    assert "nonsense" in log  # ffmpeg's own words


def test_a_missing_extra_is_named(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    assert 'pip install "rltrain[video]"' in refusal("a.gif")[1]


def test_a_missing_ffmpeg_program_is_named_before_playing(tmp_path, monkeypatch):
    def absent():
        raise RuntimeError("No ffmpeg exe could be found.")

    monkeypatch.setattr("imageio_ffmpeg.get_ffmpeg_exe", absent)
    with pytest.raises(UsageError, match="--video: No ffmpeg"):
        evaluate(tmp_path, video=tmp_path / "a.gif")
