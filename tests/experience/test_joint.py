"""The joint gather, against a plain account of who stood where."""

import numpy as np
import pytest

from tests.training.maddpg_games import PLACES, Play, Seen


def compare(play, teams):
    """Hold every row that is said to be whole to the account. Count the whole and the others."""
    counts = [0, 0]
    for trainer in play.trainers.values():
        ring = trainer.ring
        pending = ~np.flatnonzero(ring.pending.time)
        rows = ring.gather(np.concatenate([np.arange(ring.oldest, ring.count), pending]))
        for place in PLACES.values():
            whole = play.joint.is_whole(rows.team, rows.time, [place])
            theirs, present, deciding = play.joint.peer_rows(rows, place)
            for n in np.flatnonzero(whole):
                found = Seen(theirs.observations[0][n].tobytes(), deciding[n])
                expected = teams[rows.observations[0][n].tobytes()].get(place)
                assert (found if present[n] else None) == expected
            counts = np.add(counts, [whole.sum(), (~whole).sum()])
    return counts


@pytest.mark.parametrize("seed", range(4))
def test_each_row_links_to_the_current_rows_of_its_peers_in_its_own_copy(seed):
    play = Play(seed=seed)
    for _ in range(6):
        whole, broken = compare(play.wander(25), play.teams)
    assert whole > 1500
    assert broken < 0.02 * whole  # a first decision that a reset dropped


@pytest.mark.parametrize("sizes", [(200, 16), (16, 200), (40, 40)])
def test_an_overwritten_row_is_never_taken_for_a_teammate(sizes):
    play = Play(*({"buffer_size": size} for size in sizes))
    for _ in range(8):
        whole, broken = compare(play.wander(25), play.teams)
    assert min(whole, broken) > 0


@pytest.mark.parametrize("saved", [("red", "blue"), ("red",), ("blue",)])
def test_teams_outlast_a_resume_or_are_known_to_be_broken(saved):
    before = Play(save_replay_buffer=True).wander(60)
    after = Play(seed=1)
    for name in saved:
        after.trainers[name].load_replay(before.trainers[name].replay())
    whole, broken = compare(after.wander(90), before.teams | after.teams)
    assert (broken < 0.02 * whole) == (len(saved) == 2)


def test_a_draw_holds_whole_decisions_of_one_agent_however_short_the_other_ring():
    play = Play(blue={"buffer_size": 40}).wander(300)
    for _ in range(5):
        numbers = play.joint.draw(1, [0, 2], 64, play.random)
        rows = play.red.ring.gather(numbers)
        assert (rows.agent % 2**32 == 2).all()
        assert not rows.final.any()
        assert play.joint.is_whole(rows.team, rows.time, [0, 2]).all()
    assert len(numbers) == 64
    assert len(set(numbers)) > 20
    assert set(rows.agent >> 32) == {0, 1}


def test_a_finished_behavior_is_still_seen_until_all_have_finished():
    play = Play().wander(10)
    play.blue.stop_learning()
    whole, broken = compare(play.wander(40), play.teams)
    assert not play.blue.learning
    assert broken < 0.02 * whole
    play.red.stop_learning()
    counts = [each.ring.count for each in play.trainers.values()]
    assert [each.ring.count for each in play.wander(5).trainers.values()] == counts
