"""Finds the episodes that began before the environment parameters last changed."""

from collections import OrderedDict, defaultdict
from collections.abc import Mapping

from rltrain.environments.interface import News
from rltrain.specs import BehaviorSpec, copy_of

MOST_REMEMBERED = 100_000  # agents between two episodes, since many never come back


class EpisodeStarts:
    """Follows which version of the environment parameters each episode began with.

    An episode begins earlier than its first decision shows:

    - Each copy has already computed its next news when the parameters change.
    - A Unity agent begins an episode as the one before ends, and decides some steps later.
    - Gymnasium and PettingZoo get parameters only in `reset`, so an agent that first decides in
      the middle of a game plays with the parameters of that game.
    """

    def __init__(self) -> None:
        self._version = 0  # counts the changes of the parameters
        self.note_reset()

    def note_change(self) -> None:
        """Call this whenever the environment is given parameters."""
        self._version += 1

    def note_reset(self) -> None:
        """Call this whenever the environment is reset."""
        at_reset = self._version
        # By copy: the version with which its next news is computed, and that of its game.
        self._known: dict[int, int] = defaultdict(lambda: at_reset)
        self._of_game: dict[int, int] = {}
        self._playing: dict[int, set[int]] = defaultdict(set)  # agents, by copy
        self._of_next_episode = OrderedDict[int, int]()  # by agent

    def outdated(self, news: News, specs: Mapping[str, BehaviorSpec]) -> list[int]:
        """The deciding agents whose episode, if it is new, began with older parameters.

        Call this once with the result of every `poll`, before `send`.
        """
        if not self._version:
            return []
        for copy in news.abandoned:
            self._playing[copy].clear()
        copies, outdated = set(), []
        for steps in news.steps:
            agents = steps.endings.agent
            for agent, copy in zip(agents.tolist(), copy_of(agents).tolist(), strict=True):
                copies.add(copy)
                self._playing[copy].discard(agent)
                self._of_next_episode[agent] = self._known[copy]
        for steps in news.steps:
            agents = steps.decisions.agent
            resets_as_a_whole = specs[steps.behavior].has_spaces
            for agent, copy in zip(agents.tolist(), copy_of(agents).tolist(), strict=True):
                copies.add(copy)
                version = self._of_next_episode.pop(agent, self._known[copy])
                if resets_as_a_whole:
                    if not self._playing[copy]:
                        self._of_game[copy] = self._known[copy]
                    self._playing[copy].add(agent)
                    version = self._of_game[copy]
                if version < self._version:
                    outdated.append(agent)
        self._known.update(dict.fromkeys(copies, self._version))
        while len(self._of_next_episode) > MOST_REMEMBERED:
            self._of_next_episode.popitem(last=False)
        return outdated
