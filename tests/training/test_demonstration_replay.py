import numpy as np
import pytest

from rltrain.config.loading import load_settings
from rltrain.errors import UsageError
from rltrain.training.build import trainer_class
from rltrain.training.trainers.base import RunContext
from tests.rewards.experts import walk_expert
from tests.support import Crowd, algorithm_for, spec_of
from tests.training.test_demo_loading import SENSOR, SPEC, demo_bytes, pair
from tests.workflows.runs import Run

FORBIDS_0 = [True] + [False] * 8
# Two episodes: one that is won after two steps, and one that is cut off after one.
PAIRS = [
    pair(10, 0, action_mask=FORBIDS_0),
    pair(20, 1, reward=2),
    pair(30, 2, reward=3, group_reward=4, done=True),
    pair(40, 0),
    pair(50, 4, reward=-1, done=True, max_step_reached=True),
]


def trainer_with(path, kind="sac", spec=SPEC, network=(), share=0.5, **hyper):
    """A trainer whose own agents have played a little."""
    hyper |= {"batch_size": 64, "demonstrations": {"demo_path": str(path), "share": share}}
    algorithm = algorithm_for(
        spec,
        trainer_type=kind,
        hyperparameters=hyper,
        network_settings=dict(network),
        reward_signals={"extrinsic": {"gamma": 0.5}},
    )
    run = RunContext(load_settings(None), {}, {})
    trainer = trainer_class(algorithm).for_run("A", "A", algorithm, run)
    crowd = Crowd(trainer.policy, 1)
    crowd.actor = trainer.actor
    for _ in range(5):
        crowd.step([1, 2])
    return trainer


@pytest.fixture
def demo(tmp_path):
    (tmp_path / "a.demo").write_bytes(demo_bytes(PAIRS))
    return tmp_path / "a.demo"


def recorded_steps(trainer):
    """Of one batch: how many steps were recorded, and the distinct ones."""
    _, batch = next(trainer._batches)
    seen, later = (each.observations[0][0, :, 0] for each in (batch.rows, batch.following))
    columns = seen, batch.rows.discrete[0, :, 0], batch.reward[0, :, 0], batch.discount[0, :, 0]
    steps = np.column_stack([*columns, later])[seen >= 10]
    return len(steps), np.unique(steps, axis=0).tolist()


def test_a_share_of_each_batch_is_recorded_steps_with_their_rewards(demo):
    # Observation, action, reward, discount and next observation.
    expected = [[10, 1, 2, 0.5, 20], [20, 2, 7, 0, 30], [40, 4, -1, 0.5, 50]]
    assert recorded_steps(trainer_with(demo, share=0.25)) == (16, expected)


def test_further_steps_stop_at_the_end_of_their_episode(demo):
    expected = [[10, 1, 2 + 0.5 * 7, 0, 30], [20, 2, 7, 0, 30], [40, 4, -1, 0.5, 50]]
    assert recorded_steps(trainer_with(demo, n_step=3)) == (32, expected)


def test_masks_and_previous_actions_are_as_the_expert_had_them(demo):
    memory = {"sequence_length": 2, "memory_size": 4, "previous_action": True}
    rows = trainer_with(demo, network={"memory": memory}).demonstrations.gather(np.arange(5))
    assert rows.mask[:, 0].tolist() == [False, True, True, True, True]
    assert rows.observations[1][:, 0].tolist() == [0, 1 / 8, 2 / 8, 0, 4 / 8]
    assert rows.age.tolist() == [0, 1, 2, 0, 1]


def test_ddpgs_critics_get_the_recorded_action(demo):
    sample = trainer_with(demo, "td3").demonstrations.gather(np.array([1])).sample
    assert sample.tolist() == [[2 / 8, 0, 0, 1, 0, 0, 0, 0, 0, 0]]


def test_recorded_returns_count_in_flash_sacs_scale(demo):
    trainer = trainer_with(demo, "flash_sac")
    assert trainer.returns_from(0, trainer.demonstrations)[:, 0].tolist() == [5.5, 7, 0, -1, 0]


def test_arrays_serve_if_they_hold_rewards(tmp_path):
    spec, path = spec_of(SENSOR, continuous=0, branches=(3,)), tmp_path / "a.npz"
    arrays = {"observations": [[10], [20], [30]], "actions": [1, 2], "terminations": [0, 0]}
    np.savez(path, **arrays, rewards=[5, 6])
    _, steps = recorded_steps(trainer_with(path, "dqn", spec, n_step=1))
    assert steps == [[10, 1, 5, 0.5, 20], [20, 2, 6, 0.5, 30]]
    np.savez(path, **arrays)
    with pytest.raises(UsageError, match="has no array named rewards"):
        trainer_with(path, "dqn", spec)


@pytest.mark.parametrize("trainer", ["flash_sac", "rainbow"])
def test_a_run_learns_from_them_beside_other_features(tmp_path, trainer):
    run = Run(tmp_path, branches=1)
    demo = walk_expert(tmp_path / "expert.demo", episodes=2, branches=1)
    hyper = {"batch_size": 8, "buffer_init_steps": 8, "steps_per_update": 10}
    hyper |= {"prioritized_replay": True, "demonstrations": {"demo_path": demo}}
    signals = {"extrinsic": {}, "novelty": {}}
    summary = run.train(
        trainer_type=trainer, hyperparameters=hyper, reward_signals=signals, max_steps=40
    )
    assert summary["behaviors"]["A"]["gradient_steps"] == 4
