"""Each agent's episodes, against PettingZoo's own loop over one environment."""

from collections import Counter, defaultdict
from importlib import import_module

import numpy as np
import pytest
from gymnasium.spaces import Box

import rltrain
from rltrain.config.parameters import ConstantSampler
from rltrain.seeds import derive_seed
from rltrain.specs import Actions
from tests.environments.helpers import opened, play
from tests.environments.pettingzoo.worlds import Parallel, TurnBased

pytestmark = pytest.mark.filterwarnings("ignore:The old environment creation API")


def choose(numbers, mask):
    """An allowed choice that depends on the observation, and not on the order of its numbers."""
    allowed = np.flatnonzero(mask)
    return int(allowed[int(np.abs(numbers).max() * 10 + np.count_nonzero(numbers)) % len(allowed)])


class Diary:
    """Each agent's finished episodes: what it saw and was allowed, its rewards, and its end."""

    def __init__(self):
        self.episodes, self.open = defaultdict(list), {}

    def write(self, agent, numbers, reward, mask=None, end=None):
        if end and agent not in self.open:
            return
        seen, rewards = self.open.setdefault(agent, ([], []))
        seen.append((sorted(numbers.ravel().tolist()), None if end else list(map(bool, mask))))
        rewards.append(reward)
        if end:
            del self.open[agent]
            rewards = np.float32([rewards[0] + rewards[1], *rewards[2:]]).tolist()
            self.episodes[agent].append((seen, rewards, end))


class PlainLoop:
    def __init__(self, env, limit):
        self.env, self.limit, self.diary = env, limit, Diary()

    def note(self, agent, observation, reward, terminated, truncated, info):
        """Write a turn down, and return the action that answers it."""
        space = self.env.action_space(agent)
        mask = info.get("action_mask", [] if isinstance(space, Box) else [1] * space.n)
        if isinstance(observation, dict):
            observation, mask = observation["observation"], observation["action_mask"]
        end = "ended" if terminated else "cut off" if truncated else None
        self.diary.write(self.env.possible_agents.index(agent), observation, reward, mask, end)
        if end:
            return None
        if isinstance(space, Box):
            return np.eye(space.shape[0], dtype=np.float32)[choose(observation, [1] * 5)]
        return choose(observation, mask)

    def parallel(self, seed):
        env, decisions = self.env, Counter()
        observations, infos = env.reset(seed=seed)
        rewards, terminations, truncations = defaultdict(int), Counter(), Counter()
        while True:
            over = any(decisions[agent] == self.limit for agent in env.agents)
            actions = {
                a: self.note(a, seen, rewards[a], terminations[a], truncations[a] or over, infos[a])
                for a, seen in observations.items()
            }
            if over or not env.agents:
                return
            decisions.update(env.agents)
            step = env.step({agent: actions[agent] for agent in env.agents})
            observations, rewards, terminations, truncations, infos = step

    def turn_based(self, seed):
        env, decisions, earned = self.env, Counter(), Counter()
        env.reset(seed=seed)
        for agent in env.agent_iter():
            observation, _, terminated, truncated, info = env.last()
            if not (terminated or truncated) and decisions[agent] == self.limit:
                for each in env.agents:
                    self.note(each, env.observe(each), earned[each], env.terminations[each], 1, {})
                return
            action = self.note(
                agent, observation, earned.pop(agent, 0), terminated, truncated, info
            )
            decisions[agent] += action is not None
            env.step(action)
            earned.update(env.rewards)


def check_against_the_plain_loop(name, make, polls, limit=None, **keywords):
    environment = opened(name, seed=5, num_envs=3, max_episode_steps=limit, **keywords)
    continuous = "continuous_actions" in keywords

    def player(decisions):
        masks = np.ones((len(decisions.agent), 5)) if continuous else decisions.mask
        choices = np.array(list(map(choose, decisions.observations[0], masks)), int)
        return Actions(2.0 * (choices[:, None] == np.arange(5)) - 1, choices[:, None])

    diary = Diary()
    for behavior, _, endings, decisions in play(environment, player, polls):
        ids = environment.specs[behavior].metadata["agents"].values()
        for batch in endings, decisions:
            assert len(set(batch.agent)) == len(batch.agent) and not batch.group_reward.any()
            assert set(batch.agent % 2**32) <= set(ids)
        for agent, (numbers,), reward, *_, cut in rows(endings):
            diary.write(agent, numbers, reward, end="cut off" if cut else "ended")
        for agent, (numbers,), reward, *_, mask in rows(decisions):
            assert agent in diary.open or reward == 0
            diary.write(agent, numbers, reward, mask)

    for copy in range(3):
        loop = PlainLoop(make(**keywords), limit)
        game = loop.turn_based if hasattr(loop.env, "agent_iter") else loop.parallel
        game(derive_seed(5, copy))
        for index in range(len(loop.env.possible_agents)):
            found = diary.episodes[(copy << 32) + index]
            while len(loop.diary.episodes[index]) < len(found):
                game(None)
            assert found and found == loop.diary.episodes[index][: len(found)]
    return Counter(end for episodes in diary.episodes.values() for *_, end in episodes)


def rows(batch):
    agents, observations, *others = batch
    return zip(agents.tolist(), zip(*observations, strict=True), *others, strict=True)


@pytest.mark.parametrize("limit", [None, 1, 3])
@pytest.mark.parametrize(
    ("make", "keywords"),
    [
        (Parallel, {}),
        (Parallel, {"mask_in": "observation"}),
        (TurnBased, {}),
        (TurnBased, {"mask_in": "observation", "keeps_the_dead": True}),
    ],
)
def test_random_games(module, make, keywords, limit):
    name = module(**{"parallel_env" if make is Parallel else "env": make})
    ends = check_against_the_plain_loop(name, make, 200, limit, **keywords)
    assert min(ends["ended"], ends["cut off"]) > 15


@pytest.mark.parametrize(
    ("name", "keywords", "limit", "end"),
    [
        ("pettingzoo.classic.tictactoe_v3", {}, None, "ended"),
        ("pettingzoo.classic.tictactoe_v3", {}, 2, "cut off"),
        ("pettingzoo.classic.connect_four_v3", {}, None, "ended"),
        ("mpe2.simple_spread_v3", {}, None, "cut off"),
        ("mpe2.simple_spread_v3", {"continuous_actions": True}, 10, "cut off"),
        ("mpe2.simple_adversary_v3", {}, None, "cut off"),
        ("mpe2.simple_speaker_listener_v4", {}, None, "cut off"),
    ],
)
def test_real_games(name, keywords, limit, end):
    real = import_module(name)
    make = getattr(real, "parallel_env", real.env)
    ends = check_against_the_plain_loop(f"pettingzoo:{name}", make, 55, limit, **keywords)
    assert list(ends) == [end]


def test_the_loser_of_tictactoe_hears_of_it_on_the_winners_turn():
    moves = iter([0, 3, 1, 4, 2, 0])
    environment = opened("pettingzoo:pettingzoo.classic.tictactoe_v3")

    def player(decisions):
        return Actions(np.zeros((1, 0)), np.array([[next(moves)] for _ in decisions.agent], int))

    *game, one, other = play(environment, player, 6)
    assert [(steps.team, steps.decisions.reward) for steps in game] == [(0, 0), (1, 0)] * 2 + [
        (0, 0)
    ]
    assert {steps.team: steps.endings.reward.item() for steps in (one, other)} == {0: 1, 1: -1}


@pytest.mark.parametrize("make", [Parallel, TurnBased])
def test_parameters_reach_reset_and_a_second_reset_abandons_every_copy(module, make):
    environment = opened(module(env=make), num_envs=2)
    environment.reset()
    assert not environment.poll().abandoned
    environment.set_parameters({"bonus": ConstantSampler(value=7)})
    environment.reset()
    steps, abandoned, _ = environment.poll()
    assert abandoned == [0, 1] and not any(len(each.endings.agent) for each in steps)
    assert {row[1] for each in steps for row in each.decisions.observations[0]} == {7}


@pytest.mark.parametrize(
    ("name", "keywords", "behaviors"),
    [
        ("pettingzoo.classic.tictactoe_v3", {}, {"player"}),
        ("pettingzoo.classic.connect_four_v3", {}, {"player"}),
        ("mpe2.simple_spread_v3", {"continuous_actions": True}, {"agent"}),
        ("mpe2.simple_adversary_v3", {}, {"adversary", "agent"}),
        ("mpe2.simple_speaker_listener_v4", {}, {"speaker", "listener"}),
    ],
)
def test_ppo_runs_on_real_games(name, keywords, behaviors, tmp_path):
    config = {
        "default_settings": {
            "hyperparameters": {"batch_size": 32, "buffer_size": 64, "num_epoch": 1},
            "network_settings": {"hidden_units": 8, "vis_encode_type": "match3"},
            "max_steps": 200,
        },
        "env_settings": {
            "env": f"pettingzoo:{name}",
            "env_kwargs": keywords,
            "num_envs": 2,
            "seed": 1,
        },
        "checkpoint_settings": {"results_dir": str(tmp_path)},
    }
    trained = rltrain.train(config)["behaviors"]
    assert trained.keys() == behaviors
    assert all(each["gradient_steps"] and each["episodes"] for each in trained.values())
