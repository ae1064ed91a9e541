"""A fixed set of named agents that step together, on top of agents that come and go."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from rltrain.environments.interface import Environment, News
from rltrain.environments.spaces.from_spec import PlainSpaces, playable_actions
from rltrain.environments.spaces.masks import MASK_KEY, MaskForm
from rltrain.errors import UsageError
from rltrain.seeds import global_generators_restored
from rltrain.specs import Actions, Array, Decisions, Endings, copy_of

COUNTING_STEPS = 20  # of the environment, in which every agent is expected to ask for a decision

Side = tuple[str, int]  # a behaviour, and a team of it


class AgentStep(NamedTuple):
    """The five values that `step` gives for one agent."""

    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class Roster:
    """Gives each agent a name as it first decides, under which it plays one episode.

    An agent without a name, such as one that has begun its next episode early, takes zeros.
    `reopen(seed)` gives the environment anew. It is None if there can be no second launch.
    """

    def __init__(
        self,
        environment: Environment,
        reopen: Callable[[int], Environment] | None,
        max_episode_steps: int | None = None,
    ) -> None:
        self._environment, self._reopen = environment, reopen
        self._max_episode_steps = max_episode_steps
        self._lengths = Counter[str]()  # the steps of each name's episode
        self.masks: dict[str, Array] = {}  # of each name's latest decision, branches end to end
        self._ids: dict[str, int] = {}  # of the agents whose episode is under way, by name
        self._latest: dict[str, AgentStep] = {}
        self._lost: list[int] = []  # the copies that the latest news tells were restarted
        self._acted: set[int] = set()  # the agents that are past the start of their episode
        try:
            self._start()
            counts = self._count_agents()
        except BaseException:
            self.close()
            raise
        self.sides = {
            f"{behavior}?team={team}&agent={number}": (behavior, team)
            for (behavior, team), count in sorted(counts.items())
            for number in range(count)
        }
        plain = {name: PlainSpaces(spec, name) for name, spec in environment.specs.items()}
        self.spaces = {name: plain[behavior] for name, (behavior, _) in self.sides.items()}
        self._mask_forms = {name: MaskForm(x.action_space, name) for name, x in self.spaces.items()}

    @property
    def playing(self) -> list[str]:
        return list(self._ids)

    def reset(self, seed: int | None) -> dict[str, AgentStep]:
        if seed is not None and self._reopen:
            self._environment.close()
            with global_generators_restored():  # which belong to the caller's program
                self._environment = self._reopen(seed)
                self._start()
        elif self._acted:
            self._send({})
            self._start()
        self._ids, self._latest, self._lost = {}, {}, []
        self._lengths.clear()
        while not (firsts := self._name_new_agents()):
            self._send({})
            self._poll()
        return firsts

    def step(self, actions: Mapping[str, Any]) -> dict[str, AgentStep]:
        """Play until a named agent wants a decision, or has ended its episode.

        An agent that wants none keeps its last observation, and its action is ignored.
        """
        if not self._ids:
            raise UsageError("No episode is under way. Call `reset` before `step`.")
        if unknown := actions.keys() - self.sides.keys():
            raise UsageError(f"No agent is named {unknown.pop()!r}. They are {list(self.sides)}.")
        self._send(actions)
        while True:
            self._poll()
            results = self._read()
            results |= self._name_new_agents() if self._ids else {}
            if results:
                waiting = [name for name in self._ids if name not in results]
                unasked: dict[str, Any] = {"reward": 0.0, "info": {"wants_action": False}}
                return results | {name: self._latest[name]._replace(**unasked) for name in waiting}
            self._send({})

    def close(self) -> None:
        self._environment.close()

    def _start(self) -> None:
        self._environment.reset()
        self._acted.clear()
        self._poll()

    def _count_agents(self) -> Counter[Side]:
        """The most agents of each side that play at once."""
        most, playing = Counter[Side](), dict[int, Side]()
        for _ in range(COUNTING_STEPS):
            for behavior, team, endings, decisions in self._news.steps:
                for agent in endings.agent.tolist():
                    playing.pop(agent, None)
                playing |= dict.fromkeys(decisions.agent.tolist(), (behavior, team))
            most |= Counter(playing.values())
            self._send({})
            self._poll()
        return most

    def _poll(self) -> None:
        self._lost = []
        while True:
            self._news: News = self._environment.poll()
            self._lost += self._news.abandoned
            if self._news.steps:
                break
            self._environment.send([])
        if self._lost:
            self._acted = {x for x in self._acted if copy_of(x) not in self._lost}
        for steps in self._news.steps:
            self._acted.difference_update(steps.endings.agent.tolist())

    def _send(self, actions: Mapping[str, Any]) -> None:
        """Answer the agents that want a decision. `actions` are by name."""
        names, answers = {self._ids[name]: name for name in actions if name in self._ids}, []
        for steps in self._news.steps:
            spec, agents = self._environment.specs[steps.behavior], steps.decisions.agent.tolist()
            answers.append(answer := Actions.first_allowed(spec.actions, steps.decisions.mask))
            if rows := [row for row, agent in enumerate(agents) if agent in names]:
                given = {name: actions[name] for name in (names[agents[row]] for row in rows)}
                answer.continuous[rows], answer.discrete[rows] = self._encoded(given)
        for steps in self._news.steps:
            self._acted.update(steps.decisions.agent.tolist())
        self._environment.send(answers)

    def _encoded(self, actions: Mapping[str, Any]) -> Actions:
        """The actions of some agents of one behaviour, as a batch."""
        first, batch = next(iter(actions)), list(actions.values())
        spaces = self.spaces[first]
        is_hybrid = spaces.spec.actions.continuous_size and spaces.spec.actions.branches
        with suppress(LookupError, TypeError, ValueError):
            return playable_actions(spaces, list(zip(*batch, strict=True)) if is_hybrid else batch)
        if len(batch) == 1:
            raise UsageError(f"The action {batch[0]!r} of {first} is not in {spaces.action_space}.")
        # One of them is wrong, or they only differ in form, as a number and an array of one do.
        singles = (self._encoded({name: action}) for name, action in actions.items())
        return Actions(*map(np.concatenate, zip(*singles, strict=True)))

    def _name_new_agents(self) -> dict[str, AgentStep]:
        """Give the agents that begin an episode the names that this game has not used yet."""
        firsts, unused = {}, [name for name in self.sides if name not in self._latest]
        for steps in self._news.steps:
            free = [name for name in unused if self.sides[name] == steps[:2]]
            agents, taken = steps.decisions.agent.tolist(), self._acted.union(self._ids.values())
            new = sorted((agent, row) for row, agent in enumerate(agents) if agent not in taken)
            for name, (agent, row) in zip(free, new, strict=False):
                self._ids[name], firsts[name] = agent, self._agent_step(name, steps.decisions, row)
        self._latest |= firsts
        return firsts

    def _read(self) -> dict[str, AgentStep]:
        """What the latest news holds for the named agents. An ending frees the name."""
        names, results = {agent: name for name, agent in self._ids.items()}, {}
        for agent in [agent for agent in names if copy_of(agent) in self._lost]:
            name = names.pop(agent)
            results[name] = self._latest[name]._replace(reward=0.0, truncated=True)
        for steps in self._news.steps:
            for batch in (steps.endings, steps.decisions):
                for row, agent in enumerate(batch.agent.tolist()):
                    if agent in names:
                        name = names.pop(agent)
                        self._lengths[name] += 1
                        results[name] = self._agent_step(name, batch, row)
        self._latest |= results
        for name in [name for name, x in results.items() if x.terminated or x.truncated]:
            del self._ids[name]
        return results

    def _agent_step(self, name: str, batch: Decisions | Endings, row: int) -> AgentStep:
        observation = self.spaces[name].observation([each[row] for each in batch.observations])
        shared = float(batch.group_reward[row])
        reward = float(batch.reward[row]) + shared
        info: dict[str, Any] = {"group_reward": shared}
        if isinstance(batch, Endings):
            cut_off = bool(batch.interrupted[row])
            return AgentStep(observation, reward, not cut_off, cut_off, info)
        if self._lengths[name] == self._max_episode_steps:
            return AgentStep(observation, reward, False, True, info)
        self.masks[name] = batch.mask[row].copy()
        if batch.mask.size:
            info[MASK_KEY] = self._mask_forms[name].for_sampling(batch.mask[row])
        return AgentStep(observation, reward, False, False, info | {"wants_action": True})
