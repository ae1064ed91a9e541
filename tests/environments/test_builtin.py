from collections import Counter

import numpy as np
import pytest
from pytest import approx

from rltrain.config.parameters import ConstantSampler
from rltrain.errors import RunError
from rltrain.specs import Actions, ActionSpec
from tests.environments.helpers import choosing, episodes, opened, play, statistics


def cues(decisions):
    first = decisions.observations[0]
    return first[(slice(None), *[0] * (first.ndim - 1))][:, None]  # [B, 1]


def follower(environment, sign=1):
    """Pushes every action the way that the observation points."""
    actions = next(iter(environment.specs.values())).actions

    def player(decisions):
        push = sign * cues(decisions)
        choices = (push > 0).astype(np.int64)
        return Actions(
            push.repeat(actions.continuous_size, 1), choices.repeat(len(actions.branches), 1)
        )

    return player


def returns(environment, player, polls):
    found = np.array([total for total, *_ in episodes(play(environment, player, polls))])
    assert len(found) >= 5
    return found


@pytest.mark.parametrize(
    ("keywords", "best"),
    [
        ({}, 1.02),
        ({"branches": 1, "step_size": 0.3}, 1.03),
        ({"continuous": 2, "branches": 2, "step_size": 0.8}, 1.05),
        ({"branches": 1, "step_size": 0.1}, 0.97),
        ({"vectors": 0, "images": 1, "behaviors": ["Left", "Right"]}, 1.02),
    ],
)
def test_the_best_return_of_simple(keywords, best):
    environment = opened("builtin:simple", num_envs=3, **keywords)
    assert returns(environment, follower(environment), 30) == approx(best)


def test_the_wrong_wall_costs_the_prize():
    environment = opened("builtin:simple")
    assert returns(environment, follower(environment, -1), 30) == approx(-1.10)


def test_a_position_can_leave_a_wall_and_all_must_touch_one_together():
    script = iter([(1, 0), (1, 0), (-0.25, -1), (0, -1), (1, 0), (0, 0)])
    environment = opened("builtin:simple", continuous=2, step_size=0.5)
    batches = play(environment, lambda _: Actions(np.array([next(script)]), np.zeros((1, 0))), 6)
    assert episodes(batches) == [(approx(-0.04), 5, False)]  # opposite walls pay nothing


def test_keywords_shape_simple():
    keywords = {"images": 1, "image_shape": [5, 6, 7], "entity_lists": 2, "goal": True}
    spec = opened("builtin:simple", branches=2, **keywords).specs["Simple"]
    assert [each.shape for each in spec.observations] == [(1,), (5, 6, 7), (10, 5), (10, 5)]
    assert [each.is_goal for each in spec.observations] == [True, False, False, False]
    assert spec.actions == ActionSpec(0, (2, 2))


def test_an_ending_comes_with_the_first_decision_of_a_new_agent():
    environment = opened("builtin:simple", step_size=1)
    first, second = play(environment, follower(environment), 2)
    assert second.endings.agent == first.decisions.agent != second.decisions.agent
    assert second.decisions.reward == second.decisions.group == 0


def test_step_size_is_a_parameter_and_other_names_draw_one_warning(caplog):
    environment = opened("builtin:simple")
    for _ in range(2):
        sampler = ConstantSampler(value=0.5)
        environment.set_parameters({"step_size": sampler, "stepsize": sampler})
    assert returns(environment, follower(environment), 20) == approx(1.05)
    assert caplog.text.count("did you mean step_size") == 1


def test_max_episode_steps_cuts_off_only_unfinished_episodes():
    for limit, episode in [(4, (approx(-0.04), 4, True)), (5, (approx(1.02), 5, False))]:
        environment = opened("builtin:simple", max_episode_steps=limit)
        assert episodes(play(environment, follower(environment), 11)) == [episode] * 2


@pytest.mark.parametrize(("keywords", "shown"), [({}, 3), ({"continuous": 1, "branches": 1}, 2)])
def test_memory_hides_the_goal_and_rewards_remembering_it(keywords, shown):
    environment = opened("builtin:memory", **keywords)
    follow, answers, seen = follower(environment), {}, []

    def remember(decisions):
        seen.append(abs(cues(decisions).item()))
        return answers.setdefault(decisions.agent.item(), follow(decisions))

    assert returns(environment, remember, 30) == approx(1.02)
    assert seen == ([1] * shown + [0] * (5 - shown)) * 6


def masked_player(score):
    def player(decisions):
        scores = np.where(decisions.mask, score(decisions), -np.inf)
        choices = [branch.argmax(1) for branch in np.split(scores, [3, 7], axis=1)]
        return Actions(np.zeros((len(scores), 0)), np.stack(choices, 1))

    return player


def test_the_best_and_chance_returns_of_masks():
    environment, random = opened("builtin:masks", num_envs=8), np.random.default_rng(0)
    best = masked_player(lambda decisions: cues(decisions) * np.arange(12))
    chance = masked_player(lambda decisions: random.random(decisions.mask.shape))
    assert returns(environment, best, 30) == approx(1)
    assert returns(environment, chance, 101).mean() == approx(0.5, abs=0.04)


def test_a_forbidden_choice_is_loud():
    def ignore_the_mask(decisions):
        return Actions(np.zeros((1, 0)), (cues(decisions) > 0) * np.array([2, 3, 4]))

    with pytest.raises(RunError, match="ignores action masks"):
        list(play(opened("builtin:masks"), ignore_the_mask, 10))


@pytest.mark.parametrize("keywords", [{}, {"continuous": True}, {"agents": 1}])
def test_the_best_return_of_crowd(keywords):
    environment = opened("builtin:crowd", num_envs=2, **keywords)
    assert returns(environment, follower(environment), 200) == approx(1)


def test_crowd_pays_nothing_for_answers_that_reach_another_agent():
    environment = opened("builtin:crowd", agents=1000)
    follow = follower(environment)

    def shifted(decisions):
        return Actions(*(np.roll(part, 1, axis=0) for part in follow(decisions)))

    assert returns(environment, shifted, 20).mean() == approx(0, abs=0.05)


def test_crowd_shows_every_way_of_coming_and_going():
    environment = opened("builtin:crowd")
    seen, last_heard, gone = Counter(), {}, set()
    for poll, (_, _, endings, decisions) in enumerate(
        play(environment, follower(environment), 500)
    ):
        seen["only endings"] += len(decisions.agent) == 0
        for agent, cut in zip(endings.agent, endings.interrupted, strict=True):
            decided = last_heard.pop(agent, None) is not None
            seen[("cut off" if cut else "ended") if decided else "never decided"] += 1
            seen["id reused at once"] += agent in decisions.agent
            gone.add(agent)
        for agent in decisions.agent:
            if agent in last_heard:
                seen["silence"] += poll - last_heard[agent] > 15
            elif agent not in endings.agent:
                seen["id reused later" if agent in gone else "new id"] += 1
            last_heard[agent] = poll
    assert len(seen) == 8 and min(seen.values()) > 0, seen


def test_crowd_obeys_the_time_limit():
    environment = opened("builtin:crowd", max_episode_steps=3)
    found = episodes(play(environment, follower(environment), 200))
    assert {length for _, length, _ in found} == {2, 3}


SPIRAL = ["NESW".index(way) for way in "NESSWWNNNEEESSSSWWWWNNNNN"]


@pytest.mark.parametrize("continuous", [False, True])
def test_the_way_out_of_sparse(continuous):
    def player(decisions):
        way = SPIRAL[decisions.observations[0].argmax()]
        if continuous:
            push = [(0.1, 0.2), (0.2, -0.1), (0.1, -0.2), (-0.2, 0.1)][way]
            return Actions(np.array([push]), np.zeros((1, 0)))
        return Actions(np.zeros((1, 0)), np.array([[way]]))

    environment = opened("builtin:sparse", continuous=continuous)
    assert episodes(play(environment, player, 49)) == [(approx(1), 24, False)] * 2
    assert statistics(environment, player, 49) == {"Sparse/Farthest Cell": 24}


def chance_of_leaving(length):
    """Exactly, for a walker that steps on and back a quarter of the time each."""
    moves = np.eye(length + 1) / 2 + (np.eye(length + 1, k=1) + np.eye(length + 1, k=-1)) / 4
    moves[0, 0], moves[length, -2:] = 0.75, (0, 1)
    return np.linalg.matrix_power(moves, 2 * length)[0, length]


def test_chance_hardly_ever_leaves_sparse():
    environment, random = opened("builtin:sparse", num_envs=100, length=4), np.random.default_rng(0)
    player = choosing(lambda decisions: random.integers(4, size=len(decisions.agent)), 4)
    found = episodes(play(environment, player, 250))
    assert np.mean([not cut for *_, cut in found]) == approx(chance_of_leaving(4), abs=0.012)
    unfinished = {(round(total, 5), length) for total, length, cut in found if cut}
    assert unfinished == {(0, 8), (-0.002, 8), (-0.004, 8), (-0.006, 8)}
    assert 1 / chance_of_leaving(24) == approx(1.2e6, rel=0.02)


def test_an_expert_ends_simple_sooner_than_chance():
    environment, random = (
        opened("builtin:simple", num_envs=20, branches=1),
        np.random.default_rng(0),
    )
    player = choosing(lambda decisions: random.integers(2, size=len(decisions.agent)), 2)
    lengths = [length for _, length, _ in episodes(play(environment, player, 600))]
    assert min(lengths) == 5 and np.mean(lengths) == approx(5**2, rel=0.1)


@pytest.mark.parametrize("task", ["simple", "crowd", "group", "sacrifice"])
def test_a_seed_repeats_and_another_differs(task):
    def trace(seed):
        environment = opened(f"builtin:{task}", seed=seed, num_envs=2)
        batches = play(environment, follower(environment), 50)
        return [cues(steps.decisions).tolist() for steps in batches]

    assert trace(1) == trace(1) != trace(2)
