"""The built-in tasks with groups and teams."""

from collections import defaultdict

import numpy as np
import pytest
from pytest import approx

from rltrain.specs import Actions, copy_of
from tests.environments.helpers import choosing, episodes, opened, play, statistics
from tests.environments.test_builtin import cues, follower, returns


@pytest.mark.parametrize(
    ("behaviors", "members"),
    [(["A"], {("A", 0), ("A", 1)}), (["A", "B"], {("A", 0), ("B", 1)})],
)
def test_simple_shares_its_behaviors_among_teams(behaviors, members):
    environment = opened("builtin:simple", behaviors=behaviors, teams=2)
    batches = list(play(environment, follower(environment), 11))
    assert {steps[:2] for steps in batches} == members
    for member in members:
        own = [steps for steps in batches if steps[:2] == member]
        assert episodes(own) == [(approx(1.02), 5, False)] * 2


@pytest.mark.parametrize("keywords", [{}, {"branches": 1, "images": 1, "goal": True}])
def test_the_best_return_of_group(keywords):
    environment = opened("builtin:group", num_envs=2, **keywords)
    assert returns(environment, follower(environment), 30) == approx(1.02)
    assert returns(environment, follower(environment, -1), 30) == approx(-1.10)


@pytest.mark.parametrize(("sign", "first"), [(1, (-0.01, 1.07)), (-1, (-1.06, 0))])
def test_the_first_of_a_group_to_finish_waits_for_the_other(sign, first):
    def player(decisions):  # agent 1 is twice as quick
        pace = np.where(decisions.agent == 1, sign * 0.5, 0.25)[:, None]
        return Actions(pace * cues(decisions), np.zeros((len(pace), 0)))

    batches = list(play(opened("builtin:group", step_size=0.5), player, 5))
    assert [steps.decisions.agent.tolist() for steps in batches] == [
        [0, 1],
        [0, 1],
        [0],
        [0],
        [0, 1],
    ]
    for poll, agent, rewards in [(2, 1, first), (4, 0, (0, 1.06))]:
        ended = batches[poll].endings
        assert (ended.agent, ended.group) == (agent, 1)
        assert (ended.reward.item(), ended.group_reward.item()) == approx(rewards)


def test_a_group_shares_its_goal_and_may_have_to_remember_it():
    environment = opened("builtin:group", memory=True, max_episode_steps=4)
    seen = np.array([cues(steps.decisions) for steps in play(environment, choosing_nothing, 40)])
    assert (seen[:, 0] == seen[:, 1]).all() and set(seen.flat) == {-1, 0, 1}
    assert abs(seen[:, 0, 0]).tolist() == [1, 1, 1, 0] * 10


def choosing_nothing(decisions):
    return Actions(np.zeros((len(decisions.agent), 1)), np.zeros((len(decisions.agent), 0)))


def at_the_lever(decisions):
    return decisions.observations[0][:, 0]


@pytest.mark.parametrize("continuous", [False, True])
def test_the_best_play_of_sacrifice(continuous):
    environment = opened("builtin:sacrifice", num_envs=2, continuous=continuous)
    player = choosing(at_the_lever, 2, continuous)
    assert returns(environment, player, 31).mean() == approx(1.9 / 3)
    assert statistics(environment, player, 31) == {"Sacrifice/Won": 1}


def test_sacrifice_is_lost_by_the_selfish_and_mostly_by_chance():
    environment, random = opened("builtin:sacrifice", num_envs=50), np.random.default_rng(0)
    selfish = choosing(lambda decisions: 0 * decisions.agent, 2)
    chance = choosing(lambda decisions: random.integers(2, size=len(decisions.agent)), 2)
    assert returns(environment, selfish, 20) == approx(0)
    won = statistics(environment, chance, 200)["Sacrifice/Won"]
    assert won == approx(7 / 8 * (1 - (7 / 8) ** 2), abs=0.025)


def test_whoever_leaves_has_gone_before_the_group_is_paid():
    random, sizes, paid = np.random.default_rng(0), set(), 0
    player = choosing(lambda decisions: random.random(len(decisions.agent)) < 0.3, 2)
    for _, _, endings, decisions in play(opened("builtin:sacrifice"), player, 500):
        assert not (endings.reward.any() and endings.group_reward.any())
        assert not decisions.group_reward.any() and decisions.group.all()
        sizes.add(len(decisions.agent))
        paid += endings.group_reward.sum()
    assert sizes == {0, 1, 3} and paid > 20


def duellists(skills, continuous=False):
    """Each team plays perfectly with its chance in `skills`, and otherwise at random."""
    random = np.random.default_rng(0)

    def choose(decisions):
        pile = max(decisions.observations, key=lambda sensor: sensor.shape[1]).argmax(1) + 1
        knows = random.random(len(pile)) < np.take(skills, decisions.agent & 1)
        return np.where(knows & (pile % 4 > 0), pile % 4 - 1, random.integers(3, size=len(pile)))

    return choosing(choose, 3, continuous)


@pytest.mark.parametrize("keywords", [{}, {"asymmetric": True}, {"continuous": True}])
def test_perfect_duellists_always_draw(keywords):
    environment = opened("builtin:duel", num_envs=8, **keywords)
    player = duellists([1, 1], "continuous" in keywords)
    assert returns(environment, player, 50) == approx(0)
    assert statistics(environment, player, 50) == {"Duel/Skill/Team 0": 1, "Duel/Skill/Team 1": 1}


def test_the_duel_is_zero_sum_and_goes_to_the_more_skilful():
    environment, means, skills = opened("builtin:duel", num_envs=40), [], []
    for knowledge in 0, 0.5, 1:
        player, results = duellists([knowledge, 0]), defaultdict(list)
        for _, team, endings, decisions in play(environment, player, 150):
            assert not decisions.reward.any() and ((decisions.agent & 1) == team).all()
            results[team] += zip(copy_of(endings.agent), endings.reward, strict=True)
        assert results[0] == [(copy, -reward) for copy, reward in results[1]]
        rewards = [reward for _, reward in results[0]]
        assert set(rewards) == ({0, 1} if knowledge == 1 else {-1, 0, 1})
        means.append(np.mean(rewards))
        skills.append(statistics(environment, player, 100)["Duel/Skill/Team 0"])
    assert means == approx([0, 0.45, 0.85], abs=0.1)
    assert skills == approx([0.5, 0.75, 1], abs=0.05)


@pytest.mark.parametrize(
    ("task", "keywords", "agents_by_behavior"),
    [
        ("group", {}, {"Group": {"walker_0": 0, "walker_1": 1}}),
        ("sacrifice", {}, {"Sacrifice": {"member_0": 0, "member_1": 1, "member_2": 2}}),
        ("duel", {}, {"Duel": {"left": 0, "right": 1}}),
        ("duel", {"asymmetric": True}, {"Left": {"left": 0}, "Right": {"right": 1}}),
    ],
)
@pytest.mark.parametrize("limit", [1, 2])
def test_fixed_agents_are_named_and_obey_the_time_limit(task, keywords, agents_by_behavior, limit):
    environment = opened(f"builtin:{task}", max_episode_steps=limit, **keywords)
    assert {
        name: spec.metadata["agents"] for name, spec in environment.specs.items()
    } == agents_by_behavior
    actions = next(iter(environment.specs.values())).actions
    batches = list(play(environment, lambda asked: Actions.zeros(actions, len(asked.agent)), 40))
    for name, members in agents_by_behavior.items():
        own = [steps for steps in batches if steps.behavior == name]
        assert {agent for steps in own for agent in steps.decisions.agent} == set(members.values())
    found = episodes(batches)
    assert len(found) > 10 and {episode[1:] for episode in found} == {(limit, True)}
