import pytest

from tests.learning.harness import Task, assert_learns, assert_stays_below
from tests.learning.test_flash_sac import flash
from tests.learning.test_ppo import ppo
from tests.learning.test_sac import one_thread  # noqa: F401 (a fixture)
from tests.workflows.camera_task import SPOT

pytestmark = pytest.mark.learn

SMALL = {"vis_encode_type": "compact", "image_size": 22, "shared_encoder": True}
SOON = {"reward_signals": {"extrinsic": {"gamma": 0.5}}}
TASKS = {
    "flash_sac": Task(SPOT, {}, flash(SMALL) | SOON, 1000),
    "continuous": Task(SPOT, {"is_continuous": True}, flash(SMALL) | SOON, 3000),
    "ppo": Task(SPOT, {}, ppo(1e-3, 64, 256, **SMALL) | SOON, 3000),
}


@pytest.mark.parametrize("name", TASKS)
def test_it_learns_from_pixels(name, tmp_path):
    assert_learns(TASKS[name], tmp_path)


def test_pixels_without_the_spot_teach_nothing(tmp_path):
    assert_stays_below(TASKS["flash_sac"]._replace(env_kwargs={"is_hidden": True}), 0.3, tmp_path)
