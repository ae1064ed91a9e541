import errno
import json
from functools import reduce
from operator import getitem
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from rltrain.errors import RunError, UsageError
from rltrain.logs import readable
from rltrain.models.saved_model import open_model
from rltrain.outputs.checkpoint import read_checkpoint
from rltrain.outputs.files import (
    discard,
    long_path,
    replacing,
    with_long_path_prefix,
    write_json,
    write_watched_json,
)
from tests.workflows.runs import Run


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "kept"
    path.write_bytes(b"old")
    with pytest.raises(RunError, match="kept: No space"), replacing(path) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_a_watched_file_is_kept_up_to_date_while_a_reader_has_it_open(tmp_path):
    path = tmp_path / "summary.json"
    write_json(path, {"a long first content": 1})
    held = PermissionError(errno.EACCES, "In use")  # what Windows says
    with path.open(), patch.object(Path, "replace", side_effect=held), patch("time.sleep"):
        with pytest.raises(RunError, match="holds the file open"):
            write_json(path, {"steps": 1})
        write_watched_json(path, {"steps": 2})
    assert [json.loads(each.read_bytes()) for each in tmp_path.iterdir()] == [{"steps": 2}]


def test_a_watched_file_is_not_overwritten_on_a_full_disk(tmp_path):
    write_json(path := tmp_path / "summary.json", 1)
    full = OSError(errno.ENOSPC, "No space left on device")
    with patch("os.fsync", side_effect=full), pytest.raises(RunError, match="No space"):
        write_watched_json(path, 2)
    assert json.loads(path.read_bytes()) == 1


@pytest.mark.parametrize(
    ("plain", "prefixed"),
    [(r"C:\runs\a", r"\\?\C:\runs\a"), (r"\\server\share\a", r"\\?\UNC\server\share\a")],
)
def test_a_long_windows_path_gets_a_prefix_that_messages_leave_out(plain, prefixed):
    assert with_long_path_prefix(plain) == with_long_path_prefix(prefixed) == prefixed
    assert readable(f"in {prefixed}.") == f"in {plain}."
    assert readable(str(OSError(2, "No", prefixed))) == str(OSError(2, "No", plain))


def test_a_file_beyond_260_characters_is_written_and_removed(tmp_path):
    path = tmp_path.joinpath(*["a" * 100] * 3, "summary.json")
    write_json(path, 1)
    assert json.loads(long_path(path).read_bytes()) == 1
    assert readable(str(long_path(path))) == str(path)
    discard(path)
    assert not long_path(path).exists()
    assert long_path(Path("short"), room=0) == Path("short")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "Cannot read"),
        (b"", "damaged"),
        (b"behaviors: {}", "damaged"),
        ([1, 2], "not a checkpoint"),
        ({"weights": torch.ones(1)}, "not a checkpoint"),
        ({"format_version": 1}, "damaged"),
        ({"format_version": 99}, "newer rltrain"),
    ],
)
def test_what_is_not_a_checkpoint_is_refused_by_name(tmp_path, content, cause):
    path = tmp_path / "odd.pt"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        torch.save(content, path)
    with pytest.raises(UsageError, match=cause) as caught:
        read_checkpoint(path)
    assert str(path) in str(caught.value)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("results"), teams=2)
    run.train(self_play={}, max_steps=10)
    return run


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        ("behavior", 7, "damaged.*behavior"),
        ("progress steps", -1, "damaged.*progress.steps"),
        ("progress returns", [float("nan")], "damaged.*progress.returns"),
        ("progress random", {}, "damaged.*progress.random"),
        ("state policy.log_std", torch.tensor([float("inf")]), "damaged.*log_std"),
        ("settings network_settings num_layers", 2**31, "damaged.*at most 100"),
        ("settings network_settings hidden_units", 10**7, "and this machine has"),
        ("spec actions continuous_size", 2**31, "No network fits"),
        ("spec observations", [{"name": "x", "shape": []}], "No network fits"),
    ],
)
def test_an_impossible_value_in_a_checkpoint_is_refused(trained, tmp_path, place, value, cause):
    content = torch.load(trained.path / "A" / "checkpoint.pt", weights_only=True)
    *parents, key = place.split()
    reduce(getitem, parents, content)[key] = value
    torch.save(content, tmp_path / "odd.pt")
    with pytest.raises(UsageError, match=cause):
        open_model(tmp_path / "odd.pt").policy()


def test_a_changed_weight_is_noticed(trained, tmp_path):
    weight = trained.checkpoint().state["policy.body.layers.0.weight"].numpy().tobytes()
    data = trained.files()["A/checkpoint.pt"]
    (tmp_path / "odd.pt").write_bytes(data.replace(weight, weight[4:] + weight[:4]))
    with pytest.raises(UsageError, match="damaged"):
        read_checkpoint(tmp_path / "odd.pt")


def test_a_held_manifest_is_not_called_damaged(trained):
    held = PermissionError(errno.EACCES, "In use")
    with (
        patch.object(Path, "read_bytes", side_effect=held),
        patch("time.sleep"),
        pytest.raises(UsageError, match=r"Cannot read .*\.json: In use"),
    ):
        trained.train(resume=True)


def test_a_save_removes_what_a_kill_left_behind_and_nothing_else(trained):
    left = ["A-7.pt.partial", "A-7.replay.npz.partial", "best.pt.partial"]
    others = ["A-7.pt", "mine.demo.partial", "mine.replay.npz"]
    for name in left + others:
        (trained.path / "A" / name).touch()
    trained.train(resume=True, self_play={}, max_steps=10)
    assert [name for name in left + others if (trained.path / "A" / name).exists()] == others
