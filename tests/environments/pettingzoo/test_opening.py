"""Which environment a module gives, who plays which role, and what is refused."""

import numpy as np
import pytest
from pettingzoo.utils.conversions import parallel_wrapper_fn, turn_based_aec_to_parallel

from rltrain.config.loading import dump_yaml, load_settings
from rltrain.environments.manager import open_environment
from rltrain.errors import RunError, UsageError
from rltrain.specs import Actions
from tests.environments.helpers import opened, play
from tests.environments.pettingzoo.worlds import Parallel, TurnBased

pytestmark = pytest.mark.filterwarnings("ignore:The old environment creation API")


def first_allowed(decisions):
    return Actions(np.zeros((len(decisions.agent), 0)), decisions.mask.argmax(1)[:, None])


def roles(env, agents=None, **keywords):
    """(behaviour, team, group) of each agent in turn, as its decisions tell."""
    chosen = {"env": env, "env_kwargs": keywords, "agents": agents, "seed": 1}
    environment = open_environment(load_settings({"default_settings": {}, "env_settings": chosen}))
    found = {
        (agent, behavior, team, group)
        for behavior, team, _, decisions in play(environment, first_allowed, 40)
        for agent, group in zip(decisions.agent, decisions.group, strict=True)
    }
    return [role[1:] for role in sorted(found)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pettingzoo.classic.tictactoe_v3", [("player", 0, 0), ("player", 1, 0)]),
        ("pettingzoo.classic.rps_v2", [("player", 0, 0), ("player", 1, 0)]),
        ("mpe2.simple_spread_v3", [("agent", 0, 1)] * 3),
        ("mpe2.simple_adversary_v3", [("adversary", 0, 0), ("agent", 1, 2), ("agent", 1, 2)]),
        ("mpe2.simple_speaker_listener_v4", [("speaker", 0, 0), ("listener", 1, 0)]),
    ],
)
def test_the_default_roles_in_real_games(name, expected):
    assert roles(f"pettingzoo:{name}") == expected


def test_names_make_sides_and_rivals_of_one_name_take_turns(module):
    name = module(env=TurnBased)
    assert roles(name) == [("red", 0, 1), ("blue", 1, 2)] * 2
    assert roles(name, names=["p/1", "p/2"]) == [("p", 0, 0), ("p", 1, 0)]
    assert roles(name, names=[0, 1]) == [("agent", 0, 0), ("agent", 1, 0)]


def test_ids_are_places_in_possible_agents_and_unequal_spaces_split_a_behavior(module):
    names = ["a_2", "../b", "a_1", "a_0"]
    specs = opened(module(env=Parallel), names=names, wide=["a_1"]).specs
    agents = {behavior: spec.metadata["agents"] for behavior, spec in specs.items()}
    assert agents == {"a_2": {"a_2": 0, "a_0": 3}, "___b": {"../b": 1}, "a_1": {"a_1": 2}}
    assert specs["a_1"].actions.branches == (4,) and "gymnasium" in specs["a_1"].metadata


def test_the_config_says_otherwise_and_later_entries_win(module):
    agents = {"*": {"behavior": "All", "team": 0}, "*_1": {"team": 4}, "blue_1": {"group": 0}}
    expected = [("All", 0, 1), ("All", 0, 1), ("All", 4, 5), ("All", 4, 0)]
    assert roles(module(env=Parallel), agents) == expected


def test_the_block_survives_being_written_out(tmp_path):
    agents = {"*": {"team": 0}, "a": {"behavior": "B", "group": 2}}
    settings = load_settings({"default_settings": {}, "env_settings": {"agents": agents}})
    (tmp_path / "a.yaml").write_text(dump_yaml(settings))
    again = load_settings(tmp_path / "a.yaml").env_settings.agents
    assert list(again.items()) == list(settings.env_settings.agents.items())


@pytest.mark.parametrize(
    ("agents", "fix"),
    [
        ({"rde_0": {"team": 1}}, "'rde_0' matches no agent; did you mean red_0"),
        ({"x*": {}}, "choose from red_0, blue_0"),
        ({"red_0": {"taem": 1}}, "did you mean team"),
        ({"red_0": {"behavior": "../up"}}, "names a folder"),
        ({"*": {"behavior": "All"}}, r"red_0 and blue_1 cannot share.*Discrete\(4\)"),
    ],
)
def test_a_wrong_block_gets_its_likely_fix(module, agents, fix):
    with pytest.raises(UsageError, match=fix):
        roles(module(env=Parallel), agents, wide=["blue_1"])


def test_the_block_is_refused_where_it_would_do_nothing():
    with pytest.raises(UsageError, match="only for PettingZoo"):
        roles("builtin:duel", {"left": {"team": 1}})


@pytest.mark.filterwarnings("ignore:The base environment")
@pytest.mark.parametrize(
    ("parallel_env", "together"),
    [
        (Parallel, True),
        (parallel_wrapper_fn(TurnBased), False),
        (lambda: turn_based_aec_to_parallel(TurnBased()), False),
    ],
)
def test_parallel_env_is_taken_unless_it_converts_a_game_of_turns(module, parallel_env, together):
    environment = opened(module(parallel_env=parallel_env, env=TurnBased))
    counts = []
    environment.reset()
    for _ in range(40):
        batches = environment.poll().steps
        counts.append(sum(len(steps.decisions.agent) for steps in batches))
        environment.send([first_allowed(steps.decisions) for steps in batches])
    assert (max(counts) > 1) == together


@pytest.mark.parametrize(
    ("env", "keywords", "fix"),
    [
        ("mpe2.simple_spread_v3", {}, "Did you mean 'pettingzoo:mpe2.simple_spread_v3'"),
        ("pettingzoo:mpe2.simple_spread_v1", {}, "did you mean simple_spread_v3"),
        ("pettingzoo:", {}, "as in `import`"),
        ("pettingzoo:mpe2", {}, "no function `parallel_env` or `env`"),
        ("pettingzoo:mpe2.simple_spread_v3", {"max_cycle": 1}, "did you mean max_cycles"),
        (
            "pettingzoo:mpe2.simple_spread_v3",
            {"local_ratio": 2},
            "env_kwargs, which give local_ratio",
        ),
    ],
)
def test_a_mistake_gets_its_likely_fix(env, keywords, fix):
    with pytest.raises(UsageError, match=fix):
        opened(env, **keywords)


def test_a_game_needs_possible_agents(module):
    with pytest.raises(UsageError, match="lists no `possible_agents`"):
        opened(module(env=Parallel), names=[])


class Crashes(Parallel):
    def step(self, actions):
        return 1 / 0


class Empty(Parallel):
    def begin(self, seed, options):
        super().begin(seed, options)
        self.agents = []


class Stranger(Parallel):
    def reset(self, seed=None, options=None):
        self.agents = ["green"]
        return {}, {}


class KeepsTheDead(TurnBased):
    def _was_dead_step(self, action):
        pass


class Vanishes(TurnBased):
    def step(self, action):
        self.agents = []


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Crashes, "(?s)failed in copy 0.*test_opening.py.*ZeroDivisionError"),
        (Empty, "No agent is left to act after `reset`"),
        (Stranger, "'green' is not in `possible_agents`"),
        (KeepsTheDead, "still in `agents` after its last turn"),
        (Vanishes, "its last reward is lost"),
    ],
)
def test_a_faulty_game_stops_the_run_with_its_cause(module, make, cause):
    with pytest.raises(RunError, match=cause):
        list(play(opened(module(env=make)), first_allowed, 50))


def test_an_agent_that_leaves_without_a_word_ends_where_it_was_last_seen(module):
    class Curt(Parallel):
        def step(self, actions):
            self.agents = []
            return {}, dict.fromkeys(actions, 2), {}, {}, {}

    first, second = play(opened(module(env=Curt), names=["solo"]), first_allowed, 2)
    assert (second.endings.observations[0] == first.decisions.observations[0]).all()
    assert (second.endings.reward, second.endings.interrupted) == (2, False)
