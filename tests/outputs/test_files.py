import errno

import pytest
import torch

from rltrain.errors import RunError, UsageError
from rltrain.outputs.checkpoint import read_checkpoint
from rltrain.outputs.files import replacing


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "kept"
    path.write_bytes(b"old")
    with pytest.raises(RunError, match="kept: No space"), replacing(path) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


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
