"""Scoring policies on whole episodes, without learning."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from statistics import fmean, pstdev

import numpy as np

from rltrain.config.parameters import Sampler
from rltrain.environments.interface import Environment, News
from rltrain.errors import RunError, UsageError
from rltrain.experience.episodes import Episodes
from rltrain.maths.estimates import Subtotal, estimate
from rltrain.maths.significance import Score
from rltrain.networks.policy import ActingPolicy
from rltrain.specs import Actions, Statistic, Steps, copy_of
from rltrain.training.actor import Actor
from rltrain.training.evaluation.statistics import (
    REWARD,
    EpisodeStatistics,
    find_measure,
    unknown_measure,
)
from rltrain.training.nan_checks import check_steps

logger = logging.getLogger(__name__)

MEAN, DEVIATION, SUCCESS_RATE, RATING = "Mean Reward", "Std of Reward", "Success Rate", "ELO"
# Steps, unless max_episode_steps or the task declares a limit. Many tasks have one without
# declaring it, so this lies beyond those that are known: Atari's is 108,000.
LONGEST_EPISODE = 120_000
STEPS_PER_DECISION = 50  # the most steps of the environment that an awaited agent may need for one
MOST_IDLE_STEPS = 500_000  # of the environment, where no limit says how long an episode may take

Watcher = Callable[[News, Sequence[Actions]], None]  # is shown each poll, and the answers to it


class EpisodeReturns:
    """The results of the first episodes to begin. The first to end would favour short ones."""

    def __init__(self, first_serial: int, count: int) -> None:
        self.awaited = set(range(first_serial, first_serial + count))
        self.returns: list[float] = []
        # Of each return, the poll and the copy. Episodes that end together may be of one game.
        self._clusters: list[tuple[int, int]] = []
        self._statistics = EpisodeStatistics()
        self._polls, self._begun = 0, first_serial
        self._playing = self._playing_counted = 0  # episodes, as a poll begins
        self._ended: dict[int, int | None] = {}  # by agent in this poll: its place in `returns`

    def scores(self) -> dict[str, float]:
        """The mean and deviation of the returns, and the success rate if there is one."""
        scores = {MEAN: fmean(self.returns), DEVIATION: pstdev(self.returns)}
        statistics = self.statistics()
        if tag := find_measure("success", statistics):
            scores[SUCCESS_RATE] = statistics[tag].mean
        return scores

    def reward(self) -> Score:
        pairs = zip(self.returns, self._clusters, strict=True)
        return estimate([Subtotal(value, 1, cluster) for value, cluster in pairs])

    def statistics(self) -> dict[str, Score]:
        return self._statistics.scores(self._clusters)

    def add(self, episodes: Episodes) -> None:
        agents = episodes.endings.agent
        columns = episodes.serial, episodes.reward + episodes.group_reward, agents, copy_of(agents)
        for serial, reward, agent, copy in zip(*(x.tolist() for x in columns), strict=True):
            self._ended[agent] = len(self.returns) if serial in self.awaited else None
            if serial in self.awaited:
                self.awaited.remove(serial)
                self.returns.append(reward)
                self._clusters.append((self._polls, copy))

    def end_poll(self, statistics: Iterable[Statistic], begun: int) -> None:
        """Take in a poll's statistics, after its endings. `begun` is the actor's count."""
        self._statistics.add(statistics, self._ended, self._playing, self._playing_counted)
        new = range(self._begun, begun)
        counted_endings = sum(place is not None for place in self._ended.values())
        self._playing += len(new) - len(self._ended)
        self._playing_counted += len(self.awaited.intersection(new)) - counted_endings
        self._polls, self._begun, self._ended = self._polls + 1, begun, {}

    def replace(self, lost: Collection[int], next_serial: int) -> None:
        """Await episodes that have yet to begin, in place of some that will never end."""
        missing, first = len(self.awaited.intersection(lost)), max(self.awaited, default=-1) + 1
        self._playing -= len(lost)
        self._playing_counted -= missing
        self.awaited.difference_update(lost)
        self.awaited.update(range(max(first, next_serial), max(first, next_serial) + missing))


class EpisodeRunner:
    """Plays whole episodes in an environment, without exploring or learning.

    A behaviour that has no policy takes zeros, and the first allowed choice of each branch.

    Without `max_episode_steps`, episodes last until the task ends them. One that reaches
    `LONGEST_EPISODE` has no true score, and is refused. If `cuts_off` is set, it counts as it
    stands and ends the evaluation, since the scores of one run need only compare with each other.
    """

    def __init__(
        self,
        environment: Environment,
        policy_for: Callable[[str], ActingPolicy | None],
        max_episode_steps: int | None,
        sampling_seed: int | None = None,  # to sample actions with; None takes the best ones
        *,
        unscored: Collection[str] = (),  # behaviours that only play along
        cuts_off: bool = True,
    ) -> None:
        self.environment, self.policy_for = environment, policy_for
        self._max_episode_steps, self._cuts_off = max_episode_steps, cuts_off
        self._sampling_seed, self._unscored = sampling_seed, unscored
        self._warned = False  # of an episode that was cut off
        self._parameters: Mapping[str, Sampler] = {}
        self._actors: dict[str, Actor] = {}
        self._returns: dict[str, EpisodeReturns] = {}
        self._admit_behaviors()

    def longest_episode(self, behavior: str) -> int:
        """The steps after which an episode of this behaviour is cut off."""
        own_limit = self.environment.specs[behavior].time_limit or 0
        return self._max_episode_steps or max(LONGEST_EPISODE, own_limit + 1)

    def scores(self, behavior: str) -> dict[str, float]:
        """A behaviour's scores in the last `play`, by their names in TensorBoard."""
        return self._returns[behavior].scores()

    def statistics(self, behavior: str) -> dict[str, Score]:
        """The game's own statistics over a behaviour's episodes in the last `play`, by tag."""
        return self._returns[behavior].statistics()

    def measured(self, behavior: str, measure: str) -> Score:
        """The reward or a statistic in the last `play`. Refuses a name that the game never sent."""
        if measure == REWARD:
            return self._returns[behavior].reward()
        statistics = self.statistics(behavior)
        if not (tag := find_measure(measure, statistics)):
            raise unknown_measure(measure, behavior, statistics)
        return statistics[tag]

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """Send the parameters that have changed. A sampler that is sent again repeats its draws."""
        changed = dict(parameters.items() - self._parameters.items())
        self.environment.set_parameters(changed)
        self._parameters = parameters

    def play(
        self,
        episodes: int,
        scored: ActingPolicy | None,
        stopped: Callable[[], bool],
        watch: Watcher = lambda news, answers: None,
    ) -> dict[str, list[float]] | None:
        """Play `episodes` episodes, and return their returns by behaviour, group rewards included.

        Only the `scored` policy is counted, or every policy if it is None. The result is None if
        `stopped` became true.
        """
        counted = self._returns
        counted.clear()
        self._restart()
        most_idle = self._most_idle_steps()
        idle, awaited = 0, None  # steps of the environment since an awaited episode ended
        while not counted or any(each.awaited for each in counted.values()):
            if stopped():
                return None
            news = self.environment.poll()
            self._admit_behaviors()
            for name, actor in self._actors.items():
                is_scored = scored in (None, actor.policy) and name not in self._unscored
                if is_scored and name not in counted:
                    counted[name] = EpisodeReturns(actor.begun, episodes)
            self._reply(news, watch)

            before, awaited = awaited, {name: len(each.awaited) for name, each in counted.items()}
            idle = idle + bool(news.steps) if awaited == before else 0
            if idle == 2 * most_idle:
                silent = ", ".join(name for name, count in awaited.items() if count)
                raise RunError(
                    f"Evaluation saw no episode of {silent or 'its behavior'} end in {idle} steps "
                    "of the environment. Check that its agents ask for decisions."
                )
            if idle == most_idle and news.steps:  # the awaited agents have stopped deciding
                self._restart()
        return {name: each.returns for name, each in counted.items()}

    def play_on(
        self, is_done: Callable[[], bool], stopped: Callable[[], bool], watch: Watcher
    ) -> bool:
        """Go on from `play`, without counting more episodes. False if `stopped` came first."""
        while not (is_done() or stopped()):
            news = self.environment.poll()
            self._admit_behaviors()
            self._reply(news, watch)
        return is_done()

    def _reply(self, news: News, watch: Watcher) -> None:
        if news.abandoned:
            self._abandon(news.abandoned)
        answers = [self._answer(steps) for steps in news.steps]
        for name, returns in self._returns.items():
            own = (each for each in news.statistics if each.behavior in (None, name))
            returns.end_poll(own, self._actors[name].begun)
        watch(news, answers)
        self.environment.send(answers)

    def _most_idle_steps(self) -> int:
        """The steps of the environment in which an awaited episode must end."""
        limits = (spec.time_limit or 0 for spec in self.environment.specs.values())
        if self._max_episode_steps:
            return STEPS_PER_DECISION * self._max_episode_steps
        return max(MOST_IDLE_STEPS, STEPS_PER_DECISION * max(limits, default=0))

    def _restart(self) -> None:
        self._abandon(None)
        self.environment.reset()

    def _admit_behaviors(self) -> None:
        for name, spec in self.environment.specs.items():
            if name not in self._actors and (policy := self.policy_for(name)):
                if policy.spec != spec:
                    raise UsageError(
                        f"The policy for {name!r} has {policy.spec}, but the environment that is "
                        f"to evaluate it has {spec}. Check env, env_kwargs and wrappers. If the "
                        "game has changed, carry the agent over with `run --initialize-from`."
                    )
                seed, score = self._sampling_seed, partial(self._score, name)
                random = None if seed is None else np.random.default_rng([seed, *name.encode()])
                self._actors[name] = Actor(
                    policy, random, score, None, self.longest_episode(name), explores=False
                )

    def _answer(self, steps: Steps) -> Actions:
        name, spec = steps.behavior, self.environment.specs[steps.behavior]
        if name not in self._actors:
            return Actions.first_allowed(spec.actions, steps.decisions.mask)
        check_steps(steps, spec, name, self._actors[name].steps)
        return self._actors[name].step(steps)

    def _abandon(self, copies: Sequence[int] | None) -> None:
        for name, actor in self._actors.items():
            lost = actor.abandon(copies).tolist()
            if name in self._returns:
                self._returns[name].replace(lost, actor.begun)

    def _score(self, name: str, episodes: Episodes) -> None:
        if not (returns := self._returns.get(name)):
            return
        longest = self.longest_episode(name)
        cut_off = returns.awaited.intersection(episodes.serial[episodes.length >= longest].tolist())
        returns.add(episodes)
        if self._max_episode_steps or not cut_off:
            return
        cause = f"An episode of {name} has not ended in {longest:,} steps"
        if not self._cuts_off:
            raise UsageError(
                f"{cause}. Say how long an episode may last, as in "
                "--set env_settings.max_episode_steps=10000"
            )
        returns.awaited.clear()
        if not self._warned:
            self._warned = True
            logger.warning(
                "%s, so the evaluation ends with it. Set env_settings.max_episode_steps to "
                "evaluate on shorter episodes.",
                cause,
            )
