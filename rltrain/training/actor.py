"""Playing a policy for a changing crowd of agents."""

from collections.abc import Callable, Sequence

import numpy as np

from rltrain.capture.captured import map_leaves
from rltrain.experience.episodes import Episodes
from rltrain.experience.ring import Ring
from rltrain.experience.roster import Index, Roster, extended
from rltrain.networks.playable import Playable
from rltrain.specs import Actions, Array, Decisions, Endings, Steps


class Actor:
    """Keeps each agent's memory and score, and writes its experience to a ring if given one.

    Without a random generator it takes the best actions.
    """

    def __init__(
        self,
        policy: Playable,
        random: np.random.Generator | None,
        report: Callable[[Episodes], None],
        ring: Ring | None = None,
        longest: int | None = None,  # steps, after which an episode counts as cut off
    ) -> None:
        self.policy, self.random, self.report, self.ring = policy, random, report, ring
        self.longest = longest
        self.steps = 0  # decisions whose outcome is known
        self.begun = 0  # episodes
        self.has_group_rewards = False
        self.outdated_starts: Sequence[int] = ()  # agents whose new episode is of an old lesson
        self._decide = policy.decider()
        self._roster = Roster()
        self._agents = np.zeros(  # by seat; zero as an episode begins
            0,
            [
                ("reward", np.float64),
                ("group_reward", np.float64),
                ("length", np.int64),
                ("serial", np.int64),
                ("outdated", bool),
                ("memory", np.float32, (policy.memory_size,)),
                ("noise", np.float32, (policy.noise_size,)),
            ],
        )

    def step(self, steps: Steps) -> Actions:
        if self.ring:
            self.ring.time += 2
        if len(steps.endings.agent):
            self._end(steps.endings)
        if len(steps.decisions.agent):
            if self.longest:
                self._cut_off_long_episodes(steps.decisions, self.longest)
            return self._act(steps.decisions)
        return Actions.zeros(self.policy.spec.actions, 0)

    def stop_exploring(self) -> None:
        self.random, self._agents["noise"] = None, 0

    def outdate_open_episodes(self) -> None:
        self._agents["outdated"] = self._roster.playing

    def abandon(self, copies: Sequence[int] | None = None) -> Array:
        """Cut off the open episodes of these copies, or all, unscored. Return their serials."""
        seats = self._roster.playing_in(copies)
        serials = self._agents["serial"][seats]
        if self.ring:
            self.ring.cut_off(seats)
        self._release(seats)
        return serials

    def _act(self, decisions: Decisions) -> Actions:
        seats, count = self._roster.index(decisions.agent), len(decisions.agent)
        self._make_room()
        agents, playing = self._agents, self._roster.playing[seats]
        if np.count_nonzero(playing) == count:
            self._pay(seats, decisions.reward, decisions.group_reward)
        else:  # what an agent is paid before its first decision is not its doing
            numbers = self._roster.seats(decisions.agent)
            self._pay(numbers[playing], decisions.reward[playing], decisions.group_reward[playing])
            self._begin(numbers[~playing])
            if self.outdated_starts:
                agents["outdated"][numbers] |= np.isin(decisions.agent, self.outdated_starts)

        memory, noise = agents["memory"][seats], agents["noise"][seats]
        if self.random:
            noise = agents["noise"][seats] = self.policy.draw_noise(self.random, noise, self.steps)
        next_memory, *choice = self._decide(
            count, decisions.observations, decisions.mask, memory, noise
        )
        if self.ring:
            self.ring.wait(seats, decisions, memory, agents["length"][seats], choice)
        agents["memory"][seats] = next_memory
        return Actions(*choice[:2])

    def _end(self, endings: Endings) -> None:
        seats = self._seats(endings.agent)
        playing = self._roster.playing[seats]
        if not playing.all():
            seats, endings = seats[playing], map_leaves(lambda column: column[playing], endings)
        self._pay(seats, endings.reward, endings.group_reward)
        ended = self._agents[seats]
        if self.ring:
            self.ring.finish(seats, endings.observations, ended["memory"], ~endings.interrupted)
        self._release(seats)
        if len(seats):
            names = "reward", "group_reward", "length", "serial", "outdated"
            left = self.ring.waiting.group if self.ring else seats[:0]
            self.report(Episodes._make([*(ended[name] for name in names), endings, left]))

    def _cut_off_long_episodes(self, decisions: Decisions, longest: int) -> None:
        """For environments that cannot restart one agent: what follows counts as a new episode."""
        seats = self._seats(decisions.agent)
        over = self._agents["length"][seats] + 1 >= longest
        if np.count_nonzero(over):
            endings = Endings(*decisions[:-1], interrupted=over)
            self._end(map_leaves(lambda column: column[over], endings))

    def _pay(self, seats: Index, reward: Array, group_reward: Array) -> None:
        self.steps += len(reward)
        # On a few numbers, numpy is slow to add in place or across types.
        total, length = self._agents["reward"], self._agents["length"]
        total[seats], length[seats] = total[seats] + reward.astype(float), length[seats] + 1
        if np.count_nonzero(group_reward):
            self._agents["group_reward"][seats] += group_reward
            self.has_group_rewards = True
        if self.ring:
            self.ring.complete(seats, reward, group_reward)

    def _seats(self, agents: Array) -> Array:
        seats = self._roster.seats(agents)
        self._make_room()
        return seats

    def _make_room(self) -> None:
        if (size := len(self._roster.playing)) > len(self._agents):
            self._agents = extended(self._agents, size)
            if self.ring:
                self.ring.reserve(size)

    def _begin(self, seats: Array) -> None:
        self._roster.playing[seats] = True
        self._agents["serial"][seats] = self.begun + np.arange(len(seats))
        self.begun += len(seats)

    def _release(self, seats: Array) -> None:
        self._roster.playing[seats] = False
        self._agents[seats] = 0
