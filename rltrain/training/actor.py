"""Running a policy for the agents of one behaviour, which may join and leave at any step."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rltrain.experience.agent_index import AgentIndex, Index, extended
from rltrain.experience.episodes import Episodes
from rltrain.experience.ring import Ring
from rltrain.networks.export.exported_policy import sampling_noise
from rltrain.networks.images import shrunk
from rltrain.networks.policy import ActingPolicy
from rltrain.networks.previous_action import split_state
from rltrain.pytree import map_leaves
from rltrain.specs import Actions, Array, BehaviorSpec, Decisions, Endings, Steps, copy_of


class Actor:
    """Keeps each agent's memory and score, and writes its experience to a ring if given one.

    Without a random generator it takes the best actions. With one it explores as training does or,
    if `explores` is false, samples as the exported model does.
    """

    def __init__(
        self,
        policy: ActingPolicy,
        random: np.random.Generator | None,
        report: Callable[[Episodes], None],
        ring: Ring | None = None,
        max_episode_steps: int | None = None,  # steps, after which an episode counts as cut off
        *,
        explores: bool = True,
    ) -> None:
        self.policy, self.random, self.report, self.ring = policy, random, report, ring
        self.max_episode_steps, self._explores = max_episode_steps, explores
        self.steps = 0  # decisions whose outcome is known
        self.earlier_steps = 0  # of a run that it was carried over from; they count for exploration
        self.begun = 0  # episodes
        self.has_group_rewards = False
        self.has_masks = False  # whether a mask has forbidden any choice
        self._decide = policy.decider()
        self._shrinks = any(factor > 1 for factor in policy.shrink_factors)
        self._clips_rewards = policy.spec.clips_rewards
        self._agent_index = AgentIndex()
        self._agents = np.zeros(  # by agent index; zero as an episode begins
            0,
            [
                ("reward", np.float64),
                ("group_reward", np.float64),
                ("length", np.int64),
                ("serial", np.int64),
                ("outdated", bool),
                ("memory", np.float32, (policy.state_size,)),
                ("noise", np.float32, (policy.noise_size,)),
            ],
        )

    def step(
        self, steps: Steps, outdated: Sequence[int] = (), excess: Mapping[int, float] | None = None
    ) -> Actions:
        """Take in the rewards and endings, and answer the decisions.

        If an `outdated` agent begins an episode here, that episode is of an earlier lesson.
        `excess`, by copy, is taken from the stored last reward of an episode that truly ends.
        """
        if self.ring:
            self.ring.tick()
        if len(steps.endings.agent):
            self._end(steps.endings, excess)
        if len(steps.decisions.agent):
            if self.max_episode_steps:
                self._cut_off_long_episodes(steps.decisions, self.max_episode_steps)
            return self._act(steps.decisions, outdated)
        return Actions.zeros(self.policy.spec.actions, 0)

    def add_steps(
        self, steps: int, *, has_group_rewards: bool = False, has_masks: bool = False
    ) -> None:
        """Count steps that were played elsewhere: by a worker, or before the run was resumed."""
        self.steps += steps
        self.has_group_rewards |= has_group_rewards
        self.has_masks |= has_masks

    def inherit_masks(self, saved: BehaviorSpec) -> None:
        """Note that the policy needs masks, if its saved weights were trained with them."""
        self.has_masks |= saved.has_masks

    def stop_storing(self) -> None:
        """Write no more experience to the ring."""
        self.ring = None

    def stop_exploring(self) -> None:
        self.random, self._agents["noise"] = None, 0

    def outdate_open_episodes(self) -> None:
        self._agents["outdated"] = self._agent_index.playing

    def abandon(self, copies: Sequence[int] | None = None) -> Array:
        """Cut off the open episodes of these copies, or all, unscored. Return their serials."""
        indices = self._agent_index.playing_in(copies)
        serials = self._agents["serial"][indices]
        if self.ring:
            self.ring.cut_off(indices)
        self._release(indices)
        return serials

    def _act(self, decisions: Decisions, outdated: Sequence[int]) -> Actions:
        indices, count = self._agent_index.index(decisions.agent), len(decisions.agent)
        self._make_room()
        agents, playing = self._agents, self._agent_index.playing[indices]
        if np.count_nonzero(playing) == count:
            self._add_rewards(indices, decisions.reward, decisions.group_reward)
        else:  # a reward before an agent's first decision is for none of its actions
            numbers = self._agent_index.indices(decisions.agent)
            self._add_rewards(
                numbers[playing], decisions.reward[playing], decisions.group_reward[playing]
            )
            self._begin(numbers[~playing])
            if outdated:
                agents["outdated"][numbers] |= np.isin(decisions.agent, outdated)

        if not self.has_masks and np.count_nonzero(decisions.mask) < decisions.mask.size:
            self.has_masks = True
        memory, noise = agents["memory"][indices], agents["noise"][indices]
        if self.random and self._explores:
            noise = agents["noise"][indices] = self.policy.draw_noise(
                self.random, noise, self.earlier_steps + self.steps
            )
        elif self.random:
            noise = sampling_noise(self.policy, self.random, count)
        if self._shrinks:
            small = shrunk(decisions.observations, self.policy.shrink_factors)
            decisions = decisions._replace(observations=small)
        next_memory, *choice = self._decide(
            count, decisions.observations, decisions.mask, memory, noise
        )
        if self.ring:
            if self.policy.has_previous_action:
                size = self.policy.memory_size
                observations, memory = split_state(decisions.observations, memory, size)
                decisions = decisions._replace(observations=observations)
            self.ring.add_pending(indices, decisions, memory, agents["length"][indices], choice)
        agents["memory"][indices] = next_memory
        return Actions(*choice[:2])

    def _end(self, endings: Endings, excess: Mapping[int, float] | None = None) -> None:
        indices = self._indices(endings.agent)
        playing = self._agent_index.playing[indices]
        if not playing.all():
            indices, endings = indices[playing], map_leaves(lambda column: column[playing], endings)
        deduction = None
        if excess:
            by_agent = [excess.get(copy, 0) for copy in copy_of(endings.agent).tolist()]
            deduction = np.where(endings.interrupted, 0, by_agent)
        self._add_rewards(indices, endings.reward, endings.group_reward, deduction)
        ended = self._agents[indices]
        if self.ring:
            small = shrunk(endings.observations, self.policy.shrink_factors)
            observations, memory = split_state(small, ended["memory"], self.policy.memory_size)
            self.ring.finish(indices, observations, memory, ~endings.interrupted)
        self._release(indices)
        if len(indices):
            names = "reward", "group_reward", "length", "serial", "outdated"
            left = self.ring.pending.group if self.ring else indices[:0]
            self.report(Episodes._make([*(ended[name] for name in names), endings, left]))

    def _cut_off_long_episodes(self, decisions: Decisions, max_episode_steps: int) -> None:
        """For environments that cannot restart one agent: what follows counts as a new episode."""
        indices = self._indices(decisions.agent)
        over = self._agents["length"][indices] + 1 >= max_episode_steps
        if np.count_nonzero(over):
            endings = Endings(*decisions[:-1], interrupted=over)
            self._end(map_leaves(lambda column: column[over], endings))

    def _add_rewards(
        self, indices: Index, reward: Array, group_reward: Array, deduction: Array | None = None
    ) -> None:
        self.steps += len(reward)
        # On a few numbers, numpy is slow to add in place or across types.
        total, length = self._agents["reward"], self._agents["length"]
        total[indices], length[indices] = total[indices] + reward.astype(float), length[indices] + 1
        if np.count_nonzero(group_reward):
            self._agents["group_reward"][indices] += group_reward
            self.has_group_rewards = True
        if self.ring:
            stored = reward.clip(-1, 1) if self._clips_rewards else reward
            shared = group_reward if deduction is None else group_reward - deduction
            self.ring.complete(indices, stored, shared)

    def _indices(self, agents: Array) -> Array:
        indices = self._agent_index.indices(agents)
        self._make_room()
        return indices

    def _make_room(self) -> None:
        if (size := len(self._agent_index.playing)) > len(self._agents):
            self._agents = extended(self._agents, size)
            if self.ring:
                self.ring.reserve(size)

    def _begin(self, indices: Array) -> None:
        self._agent_index.set_playing(indices, True)
        self._agents["serial"][indices] = self.begun + np.arange(len(indices))
        self.begun += len(indices)

    def _release(self, indices: Array) -> None:
        self._agent_index.set_playing(indices, False)
        self._agents[indices] = 0
