"""ALE's and EnvPool's vectors report the game's score, and replay the stacks that were seen."""

import attrs
import numpy as np
import pytest

from rltrain.experience.frames import FrameRing
from tests.environments.test_wrappers import history_of, opened
from tests.experience.test_frames import assert_same_stacks, trainer_for

pytestmark = pytest.mark.integration


def ale_from_a_factory():
    import ale_py

    return ale_py.AtariVectorEnv("asterix", 1)


@pytest.mark.parametrize(
    ("name", "keywords", "clips"),
    [
        (f"{__name__}:ale_from_a_factory", {}, True),
        (
            "ale_py:AtariVectorEnv",
            {"game": "asterix", "num_envs": 1, "reward_clipping": False},
            False,
        ),
        ("envpool:make_gymnasium", {"task_id": "Asterix-v5", "reward_clip": True}, True),
    ],
)
def test_rewards_are_the_games_and_the_trainer_clips_them(name, keywords, clips):
    pytest.importorskip("envpool" if "envpool" in name else "ale_py")
    environment = opened(f"python:{name}", env_kwargs=keywords)
    rewards = [news.steps[0].decisions.reward for news in history_of(environment, 200)]
    [spec] = environment.specs.values()
    assert set(np.concatenate(rewards).tolist()) == {0, 50}
    assert (spec.clips_rewards, spec.stacked_frames) == (clips, 4)
    assert spec.time_limit in (27_000, 108_000)


@pytest.mark.parametrize("by_life", [False, True])
@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("ale_py:AtariVectorEnv", {"game": "breakout", "grayscale": False}),
        ("envpool:make_gymnasium", {"task_id": "Breakout-v5", "gray_scale": False}),
    ],
)
def test_replayed_stacks_are_those_that_were_seen(name, keywords, by_life):
    pytest.importorskip(name.partition(":")[0])
    keywords |= {"num_envs": 1, "stack_num": 3, "img_height": 20, "img_width": 20}
    environment = opened(f"python:{name}", env_kwargs=keywords | {"episodic_life": by_life})
    [spec] = environment.specs.values()
    acting, whole = trainer_for(spec, 999), trainer_for(attrs.evolve(spec, metadata={}), 999)
    environment.reset()
    for _ in range(150):
        [steps] = environment.poll().steps
        whole.act(steps)
        environment.send([acting.act(steps)])
    assert isinstance(acting.ring, FrameRing) == (not by_life or "ale_py" in name)
    assert_same_stacks(acting.ring, whole.ring)
