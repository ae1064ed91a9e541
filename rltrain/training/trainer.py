"""One behaviour's training: its actor, experience, algorithm and counters."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from rltrain.algorithms.base import Algorithm
from rltrain.experience.episodes import Episodes
from rltrain.experience.ring import Ring
from rltrain.outputs.statistics import Statistics
from rltrain.specs import Actions, Array, Decisions, Steps
from rltrain.training.actor import Actor
from rltrain.training.finite import Diverged, check_statistics, check_steps, is_finite
from rltrain.training.score import Score
from rltrain.training.self_play import SelfPlay
from rltrain.training.teachers import Teachers

NORMALIZER_INTERVAL = 512  # rows; shorter at the start, when the statistics move most


class Trainer(ABC):
    """Its kinds differ in when they learn, and from which rows."""

    def __init__(self, name: str, algorithm: Algorithm, max_episode_steps: int | None) -> None:
        self.name, self.algorithm, self.policy = name, algorithm, algorithm.policy
        self.spec, self.settings, self.random = algorithm.spec, algorithm.settings, algorithm.random
        memory = self.settings.network_settings.memory
        self.sequence_length = memory.sequence_length if memory else 1
        self.ring = Ring(
            self.spec,
            self.settings.hyperparameters.buffer_size,
            memory=self.policy.memory_size,
            critic_memory=algorithm.critic_memory_size,
            sample=self.policy.sample_size,
            log_prob=self.policy.log_prob_size,
            team=algorithm.team_size,
        )
        self.teachers = Teachers(algorithm, self.ring)
        random = None if self.settings.network_settings.deterministic else self.random
        self.actor = Actor(self.policy, random, self._report, self.ring, max_episode_steps)
        self.statistics = Statistics()
        self.score = Score(algorithm, self.statistics)
        self.self_play: SelfPlay | None = None  # the league's to set
        self.latest = Decisions.empty(self.spec)  # real inputs, on which exports are checked
        self.normalized = 0  # the rows that the normaliser has seen
        self.learns_elsewhere = False  # in asynchronous workers

    @property
    def steps(self) -> int:
        return self.actor.steps

    @property
    def learning(self) -> bool:
        return self.actor.ring is not None

    @property
    def elo(self) -> float | None:
        return self.self_play.latest.rating if self.self_play else None

    def stop_learning(self) -> None:
        """From now on, only act."""
        self.actor.ring = None
        if not self.policy.stochastic:
            self.actor.stop_exploring()

    def act(self, steps: Steps) -> Actions:
        check_steps(steps, self.spec, self.name, self.steps)
        if len(steps.decisions.agent):
            self.latest = steps.decisions
        opponent = self.self_play and self.self_play.opponent(steps.team)
        actions = (opponent or self.actor).step(steps)
        if not is_finite(actions.continuous):
            raise Diverged("An action", self.name, self.steps)
        return actions

    def abandon(self, copies: Sequence[int] | None) -> None:
        for actor in (self.actor, *(self.self_play.actors if self.self_play else ())):
            actor.abandon(copies)

    def learn(self) -> None:
        """Do whatever learning is due."""
        if self.learns_elsewhere:
            return
        if self.settings.network_settings.normalize:
            self._update_normalizer()
        self.teachers.measure_rewards(self.statistics)
        self._update()

    @abstractmethod
    def _update(self) -> None: ...

    def _update_teachers(self, batches: Iterable[Array]) -> None:
        """Step the reward models on each batch of row numbers, and clone once."""
        self._record(self.teachers.update_models(batches, self.steps))
        self._record(self.teachers.clone(self.steps))

    def _update_normalizer(self) -> None:
        ring, seen = self.ring, self.normalized
        if ring.count - seen > min(self.steps // 2, ring.capacity // 2, NORMALIZER_INTERVAL):
            for numbers in ring.spans(max(seen, ring.oldest), ring.count):
                self.policy.preprocess.update(ring.gather(numbers).observations)
            self.normalized = ring.count

    def _record(self, statistics: Mapping[str, float]) -> None:
        check_statistics(statistics, self.name, self.steps)
        self.statistics.add_means(statistics)

    def _report(self, episodes: Episodes) -> None:
        self.score.add(episodes)
        if self.self_play and self.learning:
            self.self_play.rate(episodes)

    def start_at(self, steps: int) -> None:
        self.actor.steps = steps
