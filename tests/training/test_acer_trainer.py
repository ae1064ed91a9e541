"""Which windows ACER is given, and when; and its whole runs."""

import numpy as np
import pytest

from rltrain.errors import UsageError
from rltrain.training.trainers.acer import ACERTrainer
from rltrain.workflows.evaluate import evaluate
from tests.algorithms.replay_batches import LSTM, learner
from tests.support import Crowd, spec_of
from tests.workflows.runs import Run

LENGTH, WIDTH = 3, 2


def watched(settings=None, **hyperparameters):
    """Wander, and note each update's windows: the keys of their decisions, and of one row more."""
    settings = settings or {"time_horizon": LENGTH}
    algorithm = learner("acer", spec_of(), settings, batch_size=7, **hyperparameters)
    crowd, trainer = Crowd(algorithm.policy, 1), ACERTrainer("Test", algorithm, None)
    crowd.actor, batches = trainer.actor, []

    def update(batch, step):
        assert batch.valid.shape == (LENGTH + 1, WIDTH)
        seen, sizes = batch.rows.observations[0], batch.valid.sum(0).astype(int)
        batches.append([tuple(map(np.ndarray.tobytes, seen[: sizes[n] + 1, n])) for n in (0, 1)])
        return {}

    algorithm.update = update
    for _ in range(60):
        crowd.wander(6)
        trainer.learn()
    return crowd, batches


def closed_windows(crowd):
    return {
        tuple(moment.key for moment in episode.moments[steps.start : steps.stop + 1])
        for episode, steps in crowd.trajectories(LENGTH)
    }


@pytest.mark.parametrize("settings", [None, LSTM], ids=["time_horizon", "sequence_length"])
def test_each_closed_window_is_learned_from_once_while_it_is_fresh(settings):
    crowd, batches = watched(settings, replay_ratio=0)
    given, closed = [window for batch in batches for window in batch], closed_windows(crowd)
    assert len(given) == len(set(given)) > 30
    assert set(given) <= closed
    assert len(closed) - len(given) < 2 * WIDTH


def test_replayed_windows_stay_within_an_episode_as_the_buffer_is_overwritten():
    crowd, batches = watched(on_policy=False, buffer_size=60, buffer_init_steps=0)
    assert crowd.actor.ring.oldest > 60
    segments = {
        tuple(moment.key for moment in episode.moments[start : start + size + 1])
        for episode in crowd.episodes
        for start in range(0, len(episode.moments) - 1, LENGTH)
        for size in range(1, LENGTH + 1)
    }
    assert len(batches) > 60
    assert {window for batch in batches for window in batch} <= segments


def acer_run(tmp_path, **hyperparameters):
    """Its episodes never end, so a batch of two windows closes at every tenth step."""
    run = Run(tmp_path, env="builtin:abc", episodic=False)
    hyperparameters = {"batch_size": 10, "buffer_size": 70, "replay_ratio": 2} | hyperparameters
    run.config["behaviors"]["A"] |= {
        "trainer_type": "acer",
        "hyperparameters": {"buffer_init_steps": 45} | hyperparameters,
        "time_horizon": 5,
    }
    return run


def updates(summary):
    return summary["behaviors"]["A"]["gradient_steps"]


@pytest.mark.parametrize(("on_policy", "expected"), [(True, 10 + 6 * 2), (False, 6 * 2)])
def test_replays_follow_each_fresh_batch_after_the_warm_up(tmp_path, on_policy, expected):
    assert updates(acer_run(tmp_path, on_policy=on_policy).train()) == expected


def test_neither_kind_of_update_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"on_policy.*nothing would be learned"):
        acer_run(tmp_path, on_policy=False, replay_ratio=0).train()


@pytest.mark.parametrize(("saved", "more"), [(True, 3 * 3), (False, 3)])
def test_a_resumed_run_has_all_its_state_and_replays_if_it_has_its_buffer(tmp_path, saved, more):
    run = acer_run(tmp_path)
    before, state = updates(run.train()), run.weights(prefix="")
    run.train(resume=True)  # which has nothing to do but load and save
    assert run.weights(prefix="") == state
    if not saved:
        (run.path / "A" / "A-100.replay.npz").unlink()
    assert updates(run.train(resume=True, max_steps=130)) == before + more


def test_it_trains_with_curiosity_and_its_model_scores_as_its_checkpoint_does(tmp_path):
    run = acer_run(tmp_path)
    run.config["env_settings"] |= {"env": "builtin:masks", "env_kwargs": {}}
    run.train(reward_signals={"extrinsic": {}, "curiosity": {}})
    assert run.curve("Losses/Curiosity Forward Loss")
    assert evaluate(run.path / "A.onnx") == evaluate(run.path / "A" / "checkpoint.pt")
