import numpy as np
import pytest
import torch

from rltrain.config.reward_signals import NoveltySettings
from rltrain.experience.ring import Ring
from rltrain.experience.segments import SegmentWriter, cut_segment
from rltrain.rewards.novelty import Novelty
from rltrain.specs import Decisions, Endings, ObservationSpec, Steps
from rltrain.training.actor import Actor
from tests.support import IMAGE, VECTOR, Crowd, algorithm_for, spec_of
from tests.workflows.runs import Run

LINE = spec_of(ObservationSpec("place", (1,)), continuous=1, branches=())
WIDTHS = "memory", "critic_memory", "sample", "policy_info"


def ring_for(policy, capacity=1000):
    widths = 0, 0, policy.sample_size, policy.info_size
    return Ring(policy.spec, capacity, **dict(zip(WIDTHS, widths, strict=True)), bonus=1)


def calibrated(spec, monkeypatch, usual_step, **settings):
    """A signal that takes observations as they are, and whose usual step is given."""
    monkeypatch.setattr(Novelty, "_calibrate", lambda *_: None)
    signal = Novelty(NoveltySettings(**settings), spec, None, None)
    signal.usual_step.fill_(usual_step)
    return signal


def walked(*episodes):
    """The ring of an agent that has been at these places on a line."""
    policy = algorithm_for(LINE).policy
    actor = Actor(policy, None, lambda _: None, ring_for(policy))
    for places in episodes:
        for age, place in enumerate(places, 1):
            zero = np.zeros(1, np.float32)
            columns = np.array([7]), (np.float32([[place]]),), zero, np.array([0]), zero
            endings, decisions = Endings.empty(LINE), Decisions(*columns, np.ones((1, 0), bool))
            if age == len(places):
                endings, decisions = Endings(*columns, np.array([False])), Decisions.empty(LINE)
            actor.step(Steps("A", 0, endings, decisions))
    return actor.ring


def on_the_line(monkeypatch, **settings):
    signal = calibrated(LINE, monkeypatch, usual_step=2, **settings)
    signal.projection.copy_(torch.eye(*signal.projection.shape))
    return signal


def bonuses(ring):
    return ring.columns.bonus[: ring.count, 0].tolist()


def test_a_step_earns_its_distance_from_the_episode_so_far(monkeypatch):
    ring, signal = walked([0, 1, 4, 1, 3.5, 0], [0, 1, 0]), on_the_line(monkeypatch, strength=10)
    signal.score_new_rows(ring)
    # The distances are 1, 3, 0, 0.5 and 0. The second episode knows nothing of the first.
    assert bonuses(ring) == [0.5, 1, 0, 0.25, 0, 0, 0.5, 0, 0]
    rows = ring.gather(np.array([[0, 3]]))
    assert signal.reward(rows, ring.gather(rows.next)).tolist() == [[5, 2.5]]


def test_a_place_is_new_again_once_it_is_forgotten(monkeypatch):
    ring = walked([0, 1, 2, 1, 0])
    on_the_line(monkeypatch, memory_steps=2).score_new_rows(ring)
    assert bonuses(ring) == [0.5, 0.5, 0, 0.5, 0]


def test_the_agents_of_two_workers_have_separate_episodes(monkeypatch):
    ring, signal = ring_for(algorithm_for(LINE).policy), on_the_line(monkeypatch)
    for worker in (0, 1):
        theirs = walked([0, 1, 2])
        theirs.columns.final[2] = False  # so that the episode is still open
        SegmentWriter(ring, worker).append(cut_segment(theirs, 0))
    signal.score_new_rows(ring)
    assert bonuses(ring)[3:5] == bonuses(ring)[:2] == [0.5, 0.5]


@pytest.mark.parametrize("interval", [1, 9])
def test_agents_that_come_and_go_match_a_plain_loop(monkeypatch, interval):
    spec = spec_of(VECTOR, IMAGE)
    policy, signal = algorithm_for(spec).policy, calibrated(spec, monkeypatch, usual_step=1000)
    crowd = Crowd(policy, 1)
    ring = crowd.ring = crowd.actor.ring = ring_for(policy)
    for step in range(1, 46):
        crowd.wander(6)
        if step % interval == 0:
            signal.score_new_rows(ring)

    found = zip(ring.columns.observations[0], bonuses(ring), strict=False)
    by_key, checked = {seen.tobytes(): bonus for seen, bonus in found}, 0
    for episode in crowd.episodes:
        columns = zip(*(moment.observations for moment in episode.moments), strict=True)
        codes = signal.encode([torch.tensor(np.array(each)) for each in columns])
        for age, moment in enumerate(episode.moments[:-1], 1):
            nearest = (codes[:age] - codes[age]).norm(dim=1).min().item()
            assert by_key[moment.key] == pytest.approx(nearest / 1000, rel=1e-3)
            checked += 1
    assert checked > 30


def test_the_units_of_a_sensor_do_not_matter():
    places = np.random.default_rng(0).normal(size=40).cumsum()
    small, large = walked(places / 1000), walked(50 * places + 300)
    for ring in (small, large):
        Novelty(NoveltySettings(), LINE, None, None).score_new_rows(ring)
    assert bonuses(small) == pytest.approx(bonuses(large), abs=1e-3) and max(bonuses(small)) == 1


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_it_trains_is_plotted_and_resumes(tmp_path, trainer):
    run, signals = Run(tmp_path, env="builtin:sparse", length=5), {"extrinsic": {}, "novelty": {}}
    hyper = {"batch_size": 20, "buffer_size": 40}
    if trainer == "sac":
        hyper["steps_per_update"] = 30
    run.train(trainer_type=trainer, hyperparameters=hyper, reward_signals=signals, max_steps=60)
    projection = run.checkpoint().state["rewards.novelty.projection"]
    run.train(resume=True, max_steps=100)
    assert run.checkpoint().state["rewards.novelty.projection"].equal(projection)
    assert all(value > 0 for _, value in run.curve("Policy/Novelty Reward"))
