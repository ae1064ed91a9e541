"""A run with uncompressed images, whose game moves to another ML-Agents package."""

import pytest

import rltrain
from rltrain.errors import UsageError
from rltrain.outputs.checkpoint import read_checkpoint
from tests.environments.unity.loop import free_port
from tests.environments.unity.player import play_in_thread

NETWORK = {"hidden_units": 4, "num_layers": 1, "vis_encode_type": "fully_connected"}


def train(folder, package, steps, **env):
    """Train in the Editor, and give what the checkpoint says of the order."""
    player = play_in_thread(port := free_port(), package=package, board=True, agents=1)
    checkpoint = folder / "ppo" / "Sign" / "checkpoint.pt"
    try:
        rltrain.train(
            {
                "behaviors": {"Sign": {"max_steps": steps, "network_settings": NETWORK}},
                "env_settings": {"editor_port": port, **env},
                "checkpoint_settings": {"results_dir": str(folder), "resume": checkpoint.exists()},
            }
        )
    finally:
        player.thread.join(30)
    saved = read_checkpoint(checkpoint)
    return saved.steps, saved.spec.metadata["float_image_order"]


def test_a_run_follows_its_game_to_a_package_with_another_order(tmp_path):
    assert train(tmp_path, "4.0.0", 4) == (4, "hwc")
    with pytest.raises(UsageError, match=r"Remove env_settings\.float_image_order"):
        train(tmp_path, "4.2.0", 8, float_image_order="hwc")
    assert train(tmp_path, "4.2.0", 8) == (8, "chw")
