"""Where the trainers' experience comes from: the interface, and an environment in this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from rltrain.config.parameters import Sampler
from rltrain.environments.episode_starts import EpisodeStarts
from rltrain.environments.interface import Environment
from rltrain.specs import BehaviorSpec, Statistic, Steps
from rltrain.training.self_play.matchmaker import Matchmaker
from rltrain.training.self_play.seating import Seating
from rltrain.training.timer import RunTimer
from rltrain.training.trainers.base import Trainer


class ExperienceSource(ABC):
    """Has agents play, and gives their experience to the trainers. `reset` is called first."""

    local_workers = 0  # processes on this machine that hold their own copy of the policies

    def __init__(self) -> None:
        self.trainers: dict[str, Trainer] = {}  # by the environment's name for each behaviour
        self._matchmaker = Matchmaker()

    @property
    @abstractmethod
    def specs(self) -> Mapping[str, BehaviorSpec]:
        """The behaviours that have appeared so far."""

    def known_agents(self, behavior: str) -> int:
        """The number of a new behaviour's agents that this process is known to serve."""
        return 0

    def add_trainer(self, behavior: str, trainer: Trainer) -> None:
        self.trainers[behavior] = trainer
        if trainer.simultaneous_play:
            self._matchmaker.add(behavior, trainer, trainer.simultaneous_play)

    @abstractmethod
    def collect(self, add_trainers: Callable[[], None]) -> None:
        """Give the trainers the experience that is ready, waiting a fraction of a second at most.

        When a new behaviour appears, this calls `add_trainers` before any of its agents acts.
        """

    @abstractmethod
    def reset(self) -> None:
        """Start every episode afresh."""

    @abstractmethod
    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        """Change these environment parameters, and leave the others."""

    def _add_statistics(self, statistic: Statistic) -> None:
        """A statistic that names no behaviour goes to each."""
        for behavior, trainer in self.trainers.items():
            if statistic.behavior in (None, behavior):
                trainer.score.add_statistic(statistic)


class EnvironmentSource(ExperienceSource):
    """Steps an environment, in which the trainers themselves choose the actions."""

    def __init__(
        self, environment: Environment, copies: int, timer: RunTimer, has_lessons: bool
    ) -> None:
        super().__init__()
        self._environment, self._timer, self._has_lessons = environment, timer, has_lessons
        self._copies, self._starts = copies, EpisodeStarts()
        self._first_steps: Sequence[Steps] = ()  # of the behaviours that are being added
        self._seating = Seating()

    @property
    def specs(self) -> Mapping[str, BehaviorSpec]:
        return self._environment.specs

    def known_agents(self, behavior: str) -> int:
        deciding = (len(x.decisions.agent) for x in self._first_steps if x.behavior == behavior)
        return sum(deciding) or self._copies

    def add_trainer(self, behavior: str, trainer: Trainer) -> None:
        super().add_trainer(behavior, trainer)
        if trainer.simultaneous_play:
            self._seating.add(behavior, trainer, trainer.simultaneous_play.fixed)

    def collect(self, add_trainers: Callable[[], None]) -> None:
        environment, trainers = self._environment, self.trainers
        news = environment.poll()
        self._timer.lap("environment")
        if len(environment.specs) > len(trainers):
            self._first_steps = news.steps
            add_trainers()
            self._first_steps = ()
        if news.abandoned:
            for trainer in trainers.values():
                trainer.abandon(news.abandoned)
        for statistic in news.statistics:
            self._add_statistics(statistic)
        outdated = self._starts.outdated(news, environment.specs)
        seating = self._seating
        if seating.is_in_use:
            self._matchmaker.add_report(seating.take_report())
            seating.follow(self._matchmaker.round)
            seating.watch(news)
        actions = [seating.act(trainers[steps.behavior], steps, outdated) for steps in news.steps]
        self._timer.lap("acting")
        environment.send(actions)

    def reset(self) -> None:
        self._environment.reset()
        self._starts.note_reset()

    def set_parameters(self, parameters: Mapping[str, Sampler]) -> None:
        self._environment.set_parameters(parameters)
        if self._has_lessons:  # otherwise the parameters never change again
            self._starts.note_change()
