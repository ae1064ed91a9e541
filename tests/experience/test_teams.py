import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rltrain.experience.rollouts import Rollouts
from rltrain.experience.teams import Teams
from rltrain.specs import Decisions, Endings, Steps
from rltrain.training.actor import Actor
from tests.experience.groups import Account, GroupedCrowd, ring_for
from tests.support import algorithm_for, keys_of, spec_of

POLICY = algorithm_for(spec_of()).policy


@settings(max_examples=30)
@given(
    seed=st.integers(0, 2**16),
    agents=st.integers(1, 9),
    groups=st.integers(0, 2),
    drifting=st.sampled_from([0, 0.1]),
    buffer=st.integers(6, 20),
    horizon=st.integers(1, 6),
)
def test_teams_match_a_plain_loop_in_every_rollout(seed, agents, groups, drifting, buffer, horizon):
    crowd = GroupedCrowd(POLICY, buffer, seed, groups, drifting)
    ring, rollouts = crowd.ring, Rollouts(crowd.ring, buffer, horizon, 1)
    for _ in range(25):
        crowd.wander(agents, longest_silence=3)
        if not (rollout := rollouts.take_if_full()):
            continue
        teams, account = Teams(rollout), Account(crowd)
        teams.keep_rows()

        def spans(observations, account=account):
            return [account.spans[key] for key in keys_of(observations)]

        rewards, following = teams.outcomes()
        decided, reached = (
            spans(ring.gather(x).observations) for x in (rollout.numbers, following)
        )
        for span, reward, after in zip(decided, rewards, reached, strict=True):
            assert (pytest.approx(reward, abs=1e-4), after) in account.outcomes(span)

        rows, present = teams.gather(np.concatenate([rollout.numbers, following]), teams.size + 1)
        for span, team, real in zip(decided + reached, rows.observations[0], present, strict=True):
            own, *mates = spans([team[real]])
            assert own is span
            assert sorted(mates, key=id) == sorted(account.mates(span), key=id)


def test_a_silent_teammate_does_not_make_the_ring_grow_for_ever():
    crowd = GroupedCrowd(POLICY, 10)
    rollouts = Rollouts(crowd.ring, 10, 5, 1)
    crowd.step([1, 2])
    for _ in range(300):
        crowd.step([1])
        if rollout := rollouts.take_if_full():
            Teams(rollout).keep_rows()
    assert crowd.ring.capacity < 150


def outcomes_of(*messages):
    """Each decision's team reward and following row, by the names of their reports.

    A message maps names such as "a1" (an agent and its report's number) to what is reported:
    nothing or own and group rewards for a decision, and then "end" or "cut" for an ending.
    """
    names, ring = [name for message in messages for name in message], ring_for(POLICY, 50)
    actor, rollouts = Actor(POLICY, None, lambda _: None, ring), Rollouts(ring, 1, 1, 1)

    def columns(reports):
        rewards = np.float32([(*paid, 0, 0)[:2] for paid in reports.values()]).reshape(-1, 2)
        shown = np.float32([[names.index(name)] * 3 for name in reports]).reshape(-1, 3)
        agents = np.int64([ord(name[0]) for name in reports])
        return agents, (shown,), rewards[:, 0], np.ones_like(agents), rewards[:, 1]

    for message in messages:
        ending = {name: report for name, report in message.items() if len(report) == 3}
        asking = {name: report for name, report in message.items() if name not in ending}
        endings = Endings(
            *columns(ending), np.array([x[2] == "cut" for x in ending.values()], bool)
        )
        actor.step(
            Steps("A", 0, endings, Decisions(*columns(asking), np.ones((len(asking), 5), bool)))
        )
    rollout = rollouts.take_if_full()
    rewards, following = Teams(rollout).outcomes()
    decided, reached = (
        [names[int(x)] for x in ring.gather(numbers).observations[0][:, 0]]
        for numbers in (rollout.numbers, following)
    )
    return dict(zip(decided, zip(rewards.tolist(), reached, strict=True), strict=True))


def test_a_slow_teammates_reward_is_counted_once():
    outcomes = outcomes_of(
        {"a0": (), "b0": ()},
        {"a1": (1, 0), "b1": (10, 0)},
        {"a2": (2, 100)},
        {"a3": (4, 0)},
        {"a4": (8, 0), "b2": (20, 100)},
    )
    assert [outcomes[name][0] for name in ("a0", "a1", "a2", "a3")] == [11, 102, 4, 28]
    assert [outcomes[name][0] for name in ("b0", "b1")] == [11, 134]


def test_a_leaver_goes_on_through_a_survivor_who_may_leave_in_turn():
    outcomes = outcomes_of(
        {"a0": (), "b0": (), "c0": ()},
        {"a1": (-1, 10, "end"), "b1": (0, 10), "c1": (0, 10)},
        {"b2": (0, 0)},
        {"b3": (-2, 0, "end")},
        {"c2": (0, 100, "end")},
    )
    assert outcomes["a0"] in [(9, "b1"), (9, "c1")]
    assert [outcomes[name] for name in ("b1", "b2", "c1")] == [(0, "b2"), (98, "c2"), (98, "c2")]


def test_an_agent_that_leaves_in_the_step_that_wins_shares_the_prize():
    # Unity pays it no group reward, and no teammate plays on.
    outcomes = outcomes_of({"a0": (), "b0": ()}, {"a1": (-1, 0, "end"), "b1": (0, 10, "end")})
    assert outcomes == {"a0": (9, "b1"), "b0": (9, "b1")}


def test_the_end_of_a_whole_group_passes_nothing_into_its_next_game():
    outcomes = outcomes_of(
        {"a0": (), "b0": ()},
        {"a1": (1, 10, "end"), "b1": (2, 10, "end"), "a2": (), "b2": ()},
        {"a3": (100, 0), "b3": (0, 0)},
    )
    assert outcomes == {"a0": (13, "a1"), "b0": (13, "b1"), "a2": (100, "a3"), "b2": (100, "b3")}


def test_a_leaver_is_bootstrapped_from_a_survivor_who_has_yet_to_report():
    outcomes = outcomes_of({"a0": (), "b0": ()}, {"a1": (), "b1": ()}, {"a2": (-1, 10, "end")})
    assert outcomes["a1"] == (9, "b1")
