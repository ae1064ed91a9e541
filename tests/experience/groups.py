"""A crowd whose agents belong to groups, and its teams worked out one agent at a time."""

from dataclasses import dataclass
from math import inf

from rltrain.experience.ring import Ring
from rltrain.specs import copy_of, identify
from tests.support import Crowd, Moment


@dataclass(eq=False)
class Span:
    """A moment, for as long as it was its agent's latest."""

    moment: Moment
    kind: str  # "decided", "pending", or how the episode closed there
    before: "Span | None"
    after: "Span | None" = None

    @property
    def start(self):
        return self.moment.time

    @property
    def end(self):
        return self.after.start if self.after else inf if self.kind == "pending" else self.start

    def covers(self, time):
        return self.start == time or self.start < time < self.end


def ring_for(policy, capacity):
    """With room for the two memories of a team's critic."""
    widths = {"sample": policy.sample_size, "policy_info": policy.info_size}
    memory = policy.memory_size
    return Ring(policy.spec, capacity, memory=memory, critic_memory=2 * memory, **widths)


class GroupedCrowd(Crowd):
    """Each copy has `groups` groups. With `drifting`, agents change group or go alone at times."""

    def __init__(self, policy, capacity, seed=0, groups=1, drifting=0.0):
        super().__init__(policy, capacity, seed)
        self.ring = self.actor.ring = ring_for(policy, capacity)
        self.groups, self.drifting, self._group_of, self._clock = groups, drifting, {}, 0

    def _report(self, agents):
        (ids, observations, reward, groups, group_reward), moments = super()._report(agents)
        self._clock += 1
        for n, (agent, moment) in enumerate(zip(agents, moments, strict=True)):
            if self.random.random() < self.drifting:
                self._group_of[agent] = self.random.integers(self.groups + 1)
            group = self._group_of.get(agent, 1 + agent % self.groups if self.groups else 0)
            groups[n] = moment.group = identify(copy_of(agent), group) if group else 0
            moment.time = self._clock
            group_reward[n] *= self.random.integers(2)
            if agent in self.playing:
                self.playing[agent].moments[-2].group_reward = group_reward[n]
        return (ids, observations, reward, groups, group_reward), moments


class Account:
    """What the crowd have done so far."""

    def __init__(self, crowd):
        self.spans = {}
        for episode in crowd.episodes:
            if episode.end == "abandoned" and len(episode.moments) == 1:
                continue  # it left no row
            before = None
            for moment in episode.moments:
                kind = (episode.end or "pending") if moment is episode.moments[-1] else "decided"
                self.spans[moment.key] = span = Span(moment, kind, before)
                if kind in ("ended", "interrupted"):
                    moment.group = before.moment.group
                if before:
                    before.after = span
                before = span

    def group(self, span):
        group = span.moment.group
        return [each for each in self.spans.values() if each.moment.group == group != 0] or [span]

    def mates(self, span):
        return [each for each in self.group(span) if each.covers(span.start) and each != span]

    def survivors(self, span):
        """The decisions that an end may pass its return through. Equally late ones are as good."""
        if span.kind != "ended":
            return []
        mates = self.mates(span)
        playing = [each for each in mates if each.kind in ("decided", "pending")]
        cut_off = [each.before for each in mates if each.kind == "interrupted"]
        ended = [each.before for each in mates if each.kind == "ended"]
        paid = [
            each
            for each in ended
            if each.moment.group_reward and not span.before.moment.group_reward
        ]
        best = playing or cut_off or paid
        return [each for each in best if each.start == max(other.start for other in best)]

    def outcomes(self, first, last=None, shared=None):
        """Every (reward, following span) that would be right for a decision."""
        if last is None:
            last, shared = first, first.moment.group_reward
        decided = [each for each in self.group(first) if each.after]
        own = sum(each.moment.reward for each in decided if first.start < each.end <= last.end)
        if not (survivors := self.survivors(last.after)):
            yield own + shared, last.after
        for survivor in survivors:
            if survivor.kind == "pending":
                yield own + shared, survivor
            else:
                told_twice = last.moment.group_reward if survivor.start <= last.start else 0
                yield from self.outcomes(
                    first, survivor, shared + survivor.moment.group_reward - told_twice
                )
