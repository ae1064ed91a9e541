"""rltrain with the real optional libraries. `make integrations` installs and runs them."""

import json
from contextlib import closing

import gymnasium
import numpy as np
import pytest

import rltrain
from rltrain.errors import UsageError
from rltrain.training.trainers.demonstrations import load_demonstrations
from rltrain.workflows.evaluate import evaluate
from tests.environments.test_wrappers import history_of, opened
from tests.environments.unity.loop import free_port
from tests.environments.unity.player import make_build
from tests.workflows.runs import Run

pytestmark = pytest.mark.integration

SMALL_DQN = {
    "trainer_type": "dqn",
    "hyperparameters": {
        "batch_size": 8,
        "buffer_init_steps": 50,
        "steps_per_update": 25,
        "save_replay_buffer": True,
    },
}


def test_pong_trains_resumes_and_is_evaluated_with_the_preset(tmp_path):
    run = Run(tmp_path, env="gym:ALE/Pong-v5")
    run.config["env_settings"]["wrappers"] = ["atari"]
    run.train(**SMALL_DQN)
    assert (
        run.train(resume=True, max_steps=200, **SMALL_DQN)["behaviors"]["A"]["gradient_steps"] == 7
    )
    assert run.checkpoint().spec.observations[0].shape == (4, 84, 84)
    assert evaluate(run.path, episodes=1)["A"]["mean_reward"] in (-21, -20)
    [replay] = run.path.glob("A/*.replay.npz")
    assert replay.stat().st_size < 220 * 7200


def test_the_preset_reports_the_games_own_score():
    history = history_of(opened("gym:ALE/Asterix-v5", wrappers=["atari"]), 200)
    assert {x.steps[0].decisions.reward[0] for x in history} == {0, 50}


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("ale_py:AtariVectorEnv", {"game": "pong", "max_num_frames_per_episode": 200}),
        (
            "ale_py:AtariVectorEnv",
            {"game": "pong", "max_num_frames_per_episode": 200, "autoreset_mode": "SameStep"},
        ),
        ("envpool:make_gymnasium", {"task_id": "CartPole-v1", "max_episode_steps": 40}),
        ("envpool:make_gymnasium", {"task_id": "Pong-v5", "max_episode_steps": 40}),
    ],
)
def test_a_native_vector_trains(name, keywords, tmp_path):
    pytest.importorskip(name.partition(":")[0])
    run = Run(tmp_path, env=f"python:{name}", num_envs=2, **keywords)
    found = run.train(max_steps=200, **SMALL_DQN)["behaviors"]["A"]
    assert found["gradient_steps"] and found["episodes"] >= 2
    [replay] = run.path.glob("A/*.replay.npz")
    assert replay.stat().st_size < 250 * 7200


def test_minigrid_opens_by_its_wrapper_with_a_grid_of_codes():
    keys = {"wrappers": ["minigrid.wrappers.ImgObsWrapper"], "uint8_observations": "codes"}
    [news] = history_of(opened("gym:MiniGrid-DoorKey-5x5-v0", **keys), 1)
    [grid] = news.steps[0].decisions.observations
    assert (grid.shape, grid.dtype, grid.max() <= 10) == ((1, 3, 7, 7), np.float32, True)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_is_a_demonstration_and_runs_no_code(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    steps = {"actions": np.float32([[2], [-1]]), "rewards": [0, 0], "truncations": [False] * 2}
    episode = EpisodeBuffer(observations=np.eye(3, dtype="f"), terminations=[False, True], **steps)
    minari.create_dataset_from_buffers(
        "swing/expert-v0", [episode] * 2, gymnasium.make("Pendulum-v1")
    )
    [spec], folder = opened("gym:Pendulum-v1").specs.values(), tmp_path / "swing" / "expert-v0"
    for path in (type(folder)("minari:swing/expert-v0"), folder):
        expert = load_demonstrations(path, "A", spec)
        assert expert.moves.continuous.ravel().tolist() == [1, -0.5] * 2
        assert expert.moves.observations[0].argmax(1).tolist() == [0, 1] * 2
        assert expert.firsts.tolist() == [0, 2]

    metadata = json.loads((file := folder / "data" / "metadata.json").read_text())
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    with pytest.raises(UsageError, match="lacks the spaces"):
        load_demonstrations(folder, "A", spec)


def test_stable_baselines3_trains_in_a_unity_build(tmp_path):
    from stable_baselines3 import PPO

    build = make_build(tmp_path, agents=1)
    with closing(rltrain.make_gymnasium(build, base_port=free_port())) as game:
        # Stable-Baselines3 takes no hybrid action, so the choice follows the number's sign.
        env = gymnasium.wrappers.TransformAction(
            game, lambda x: (x, int(x[0] > 0)), game.action_space[0]
        )
        model = PPO("MlpPolicy", env, n_steps=128, learning_rate=3e-3, seed=1).learn(1024)
    returns = [episode["r"] for episode in model.ep_info_buffer]
    assert np.mean(returns[-30:]) > 0.7  # chance earns 0
