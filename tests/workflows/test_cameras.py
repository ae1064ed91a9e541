"""Small images and a shared encoder, through whole runs."""

import logging

import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation
from numpy.testing import assert_allclose

import rltrain
from rltrain.errors import UsageError
from rltrain.workflows.evaluate import evaluate
from rltrain.workflows.init import first_config
from tests.outputs.mlagents_files import Learner
from tests.workflows.camera_task import SPOT, Spot
from tests.workflows.runs import Run

SMALL = {"hidden_units": 8, "vis_encode_type": "compact", "image_size": 22, "shared_encoder": True}
REPLAY = {"batch_size": 8, "buffer_init_steps": 20, "steps_per_update": 10, "random_shift": 1}
MEMORY = {"memory": {"memory_size": 4, "sequence_length": 2, "previous_action": True}}
LEARNERS = {
    "ppo": {"network_settings": SMALL | MEMORY, "reward_signals": {"extrinsic": {}, "rnd": {}}},
    "poca": {"trainer_type": "poca", "network_settings": SMALL},
    "a2c": {"trainer_type": "a2c", "hyperparameters": {}, "network_settings": SMALL},
    "flash_sac": {
        "trainer_type": "flash_sac",
        "hyperparameters": REPLAY,
        "network_settings": SMALL | MEMORY,
    },
    "dqn": {
        "trainer_type": "dqn",
        "hyperparameters": REPLAY,
        "network_settings": SMALL | {"shared_encoder": False},
    },
}


def run_of(results, learner, name="run", **env_kwargs):
    run = Run(results, name, SPOT, **env_kwargs)
    run.config["behaviors"]["A"] |= LEARNERS[learner] | {"max_steps": 60}
    return run


def actions_of(path):
    agent, game = rltrain.load(path), Spot()
    return [agent.predict(game.reset(seed=seed)[0], deterministic=True)[0] for seed in range(9)]


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_resumed_run_goes_on_training_its_encoder(learner, tmp_path):
    run = run_of(tmp_path, learner)
    run.train()
    prefix = "policy.body.encoder" if learner == "dqn" else "policy.preprocess.encoders"
    before = run.weights(prefix=prefix)
    run.train(resume=True, max_steps=120)
    assert run.weights(prefix=prefix) != before


def test_replay_holds_small_images_and_the_model_takes_whole_ones(tmp_path):
    run = run_of(tmp_path, "flash_sac", is_continuous=True)
    run.train()
    with np.load(next(run.path.glob("A/*.replay.npz"))) as replay:
        assert 3 * 21 * 22 < replay["rows"].dtype.itemsize < 3 * 21 * 22 + 200
    from_model, from_checkpoint = (actions_of(run.path / x) for x in ("A.onnx", "A/checkpoint.pt"))
    assert np.std(from_model) > 0.01
    assert_allclose(from_model, from_checkpoint, atol=0.01)  # only storing rounds to bytes


@pytest.mark.parametrize("samples", [False, True])
def test_a_model_that_averages_its_images_scores_as_its_checkpoint(samples, tmp_path):
    run = run_of(tmp_path, "poca")
    run.train()
    from_model, from_checkpoint = (
        evaluate(run.path / file, episodes=40, samples=samples)
        for file in ("A.onnx", "A/checkpoint.pt")
    )
    assert from_model == from_checkpoint


def test_the_encoder_carries_into_a_game_with_another_choice(tmp_path):
    old, new = run_of(tmp_path, "flash_sac"), run_of(tmp_path, "flash_sac", "new", choices=3)
    old.train()
    new.train(initialize_from="run", max_steps=1)
    prefix = "policy.preprocess.encoders"
    assert new.weights(prefix=prefix) == old.weights(prefix=prefix)


@pytest.mark.parametrize("change", [{"image_size": 11}, {"shared_encoder": False}])
def test_another_reading_is_no_resume_but_can_be_taught(change, tmp_path, caplog):
    caplog.set_level(logging.INFO, "rltrain")
    old, new = run_of(tmp_path, "flash_sac"), run_of(tmp_path, "flash_sac", "new")
    old.train()
    network = SMALL | MEMORY | change
    with pytest.raises(UsageError, match=next(iter(change))):
        old.train(resume=True, max_steps=120, network_settings=network)
    new.train(initialize_from="run", network_settings=network)
    assert "teaches" in caplog.text


def test_a_trainer_that_cannot_share_says_so(tmp_path):
    with pytest.raises(UsageError, match="dqn cannot share an encoder"):
        run_of(tmp_path, "dqn").train(network_settings=SMALL)


def test_a_resume_from_mlagents_names_the_setting_that_it_lacked(tmp_path):
    run = run_of(tmp_path, "poca", side=20)
    Learner([(3, 20, 22)], 0, (2,)).save(run.path)
    with pytest.raises(UsageError, match="shared_encoder was"):
        run.train(resume=True, network_settings=SMALL | {"vis_encode_type": "simple"})


def dim_spot():
    return TransformObservation(Spot(), lambda picture: picture // 16, None)


def test_init_keeps_dim_pixels_if_it_is_told_to():
    overrides = {"env_settings.env": f"python:{__name__}:dim_spot"}
    assert "codes" in first_config(overrides, "time")
    overrides["env_settings.uint8_observations"] = "pixels"
    assert "codes" not in first_config(overrides, "time")


def test_stacked_frames_and_demonstrations_are_averaged_down_too(tmp_path):
    run, path = run_of(tmp_path, "flash_sac"), str(tmp_path / "expert.npz")
    stack = {"gymnasium.wrappers.FrameStackObservation": {"stack_size": 2}}
    run.config["env_settings"]["wrappers"] = [stack]
    seen = np.random.default_rng(0).integers(256, size=(8, 2, 42, 44, 3), dtype=np.uint8)
    np.savez(path, observations=seen, actions=np.ones(8, int), terminations=np.arange(8) % 4 == 3)
    signals = {"extrinsic": {}, "gail": {"demo_path": path}}
    run.train(reward_signals=signals, behavioral_cloning={"demo_path": path})
    assert run.curve("Losses/Pretraining Loss") and run.curve("Losses/GAIL Loss")
