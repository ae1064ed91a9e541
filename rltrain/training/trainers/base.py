"""The trainer of one behaviour, which joins its actor, its experience and its algorithm."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from rltrain.algorithms.base import Algorithm
from rltrain.config.settings import RunSettings
from rltrain.errors import RunError, UsageError
from rltrain.experience.episodes import Episodes
from rltrain.experience.frames import FrameRing
from rltrain.experience.ring import Ring, SavedReplay
from rltrain.experience.segments import Segment, SegmentWriter
from rltrain.networks.images import stored_spec
from rltrain.networks.policy import ActingPolicy
from rltrain.networks.previous_action import with_previous_action
from rltrain.outputs.replay_file import open_replay
from rltrain.outputs.statistics import Statistics
from rltrain.processes.resources import in_words, memory_in_use, memory_limit
from rltrain.specs import Actions, Array, BehaviorSpec, Decisions, Steps
from rltrain.training.actor import Actor
from rltrain.training.nan_checks import Diverged, check_statistics, check_steps, is_finite
from rltrain.training.self_play.alternating import AlternatingPlay, LeagueRules
from rltrain.training.self_play.base import SelfPlay, Snapshot
from rltrain.training.self_play.simultaneous import SimultaneousPlay
from rltrain.training.trainers.auxiliary import AuxiliaryLearners
from rltrain.training.trainers.scores import ScoreTracker

MEAN_ROWS = 1024
NORMALIZER_INTERVAL = 512  # rows; shorter at the start, when the statistics move most


class RunContext(NamedTuple):
    """What a new trainer may need to know of the rest of its run."""

    settings: RunSettings
    specs: Mapping[str, BehaviorSpec]  # by the environment's name for each behaviour
    trainers: Mapping[str, "Trainer"]  # those that were built before it, by the same names


class RolloutResult(NamedTuple):
    """What a rollout worker has played of one behaviour since its last report."""

    steps: int
    opponent_steps: Mapping[int, int]  # by team
    episodes: Sequence[Episodes]
    opponent_episodes: Sequence[tuple[int, Episodes]]  # each with its team
    has_group_rewards: bool
    has_masks: bool
    latest: Decisions
    segment: Segment | None  # the experience itself, unless the worker has learned from it
    errors: Array | None  # of the segment's rows, as their first priorities
    gradient_steps: int  # that the worker took itself
    losses: Mapping[str, float]  # of those gradient steps


class Trainer(ABC):
    """Acts, stores experience and learns. Its subclasses say when to learn, and from which rows."""

    def __init__(self, name: str, algorithm: Algorithm, max_episode_steps: int | None) -> None:
        self.name, self.algorithm, self.policy = name, algorithm, algorithm.policy
        self.spec, self.settings, self.random = algorithm.spec, algorithm.settings, algorithm.random
        memory = self.settings.network_settings.memory
        self.sequence_length = memory.sequence_length if memory else 1
        # A rollout is small, and must hold exactly what its probabilities were computed from.
        by_frame = self.settings.hyperparameters.replays and self.spec.stacked_frames > 1
        network = self.settings.network_settings
        self.ring = (FrameRing if by_frame else Ring)(
            with_previous_action(stored_spec(self.spec, network), network),
            self.settings.hyperparameters.buffer_size,
            memory=self.policy.memory_size,
            critic_memory=algorithm.critic_memory_size,
            sample=self.policy.sample_size,
            policy_info=self.policy.info_size,
            team=algorithm.team_size,
            bonus=int("novelty" in self.settings.reward_signals),
        )
        self.auxiliary = AuxiliaryLearners(algorithm, self.ring)
        algorithm.enter_evaluation_mode()  # it has just been given the reward models
        random = None if self.settings.network_settings.deterministic else self.random
        self.actor = Actor(self.policy, random, self._add_episodes, self.ring, max_episode_steps)
        self.statistics = Statistics()
        self.score = ScoreTracker(algorithm, self.statistics)
        self.alternating_play: AlternatingPlay | None = None
        self.simultaneous_play: SimultaneousPlay | None = None
        self._saved_means: tuple[int, dict[int, list[float]]] = 0, {}  # and at which step
        self.latest = Decisions.empty(self.spec)  # real inputs, on which exports are checked
        self.rows_normalized = 0
        self.learning = True  # false once the behaviour is finished, and in inference
        self.learns_elsewhere = False  # in asynchronous workers
        self._writers: dict[int, SegmentWriter] = {}  # by rollout worker
        self._episode_listener: Callable[[Episodes], None] | None = None

    @classmethod
    def for_run(cls, name: str, behavior: str, algorithm: Algorithm, run: RunContext) -> Self:
        """`behavior` is the environment's name for the behaviour, and `name` the config's."""
        return cls(name, algorithm, run.settings.env_settings.max_episode_steps)

    @property
    def steps(self) -> int:
        return self.actor.steps

    @property
    def self_play(self) -> SelfPlay | None:
        return self.alternating_play or self.simultaneous_play

    @property
    def elo(self) -> float | None:
        """The self-play rating, unless the rewards do not tell who has won."""
        if not self.self_play or self.self_play.rating_is_void:
            return None
        return self.self_play.latest.rating

    # Acting and learning

    def act(
        self, steps: Steps, outdated: Sequence[int] = (), excess: Mapping[int, float] | None = None
    ) -> Actions:
        """Store what the agents have observed and earned, and choose their next actions."""
        check_steps(steps, self.spec, self.name, self.steps)
        if len(steps.decisions.agent):
            self.latest = steps.decisions
        opponent = self.alternating_play and self.alternating_play.opponent(steps.team)
        actions = (opponent or self.actor).step(steps, outdated, excess)
        if not is_finite(actions.continuous):
            raise Diverged("An action", self.name, self.steps)
        return actions

    def abandon(self, copies: Sequence[int] | None) -> None:
        """Cut off the open episodes in these copies of the environment, or in all, unscored."""
        opponents = self.alternating_play.actors if self.alternating_play else []
        for actor in (self.actor, *opponents):
            actor.abandon(copies)

    def learn(self) -> None:
        """Make whatever updates are due."""
        if self.learns_elsewhere:
            return
        if self.settings.network_settings.normalize:
            self._update_normalizer()
        self.auxiliary.score_novelty()
        self.auxiliary.measure_rewards(self.statistics)
        self._update()
        if self.auxiliary.distillation:
            self._record(self.auxiliary.distill(self.steps))

    def stop_learning(self) -> None:
        """From now on, only act."""
        self.learning = False
        self._stop_storing()
        if not self.policy.stochastic:
            self.actor.stop_exploring()

    def join_league(self, rules: LeagueRules) -> AlternatingPlay:
        settings = self.settings.self_play
        assert settings
        self.alternating_play = AlternatingPlay(settings, self.actor, self.random, rules)
        return self.alternating_play

    def play_simultaneously(self, fixed_opponents: Mapping[str, ActingPolicy]) -> None:
        settings = self.settings.self_play
        assert settings
        self.simultaneous_play = SimultaneousPlay(
            settings, self.actor, self.random, fixed_opponents
        )

    @abstractmethod
    def _update(self) -> None:
        """Update the algorithm, if enough new experience has come in."""

    def _update_auxiliary(self, batches: Iterable[Array]) -> None:
        """Update the reward models on each batch of row numbers, and clone demonstrations once."""
        with self.algorithm.training_mode():
            self._record(self.auxiliary.update_models(batches, self.steps))
            self._record(self.auxiliary.clone(self.steps))

    def _update_normalizer(self) -> None:
        ring, seen = self.ring, self.rows_normalized
        if ring.count - seen > min(self.steps // 2, ring.capacity // 2, NORMALIZER_INTERVAL):
            for numbers in ring.spans(max(seen, ring.oldest), ring.count):
                self.policy.preprocess.update(ring.gather(numbers).observations)
            self.rows_normalized = ring.count

    def _record(self, statistics: Mapping[str, float]) -> None:
        check_statistics(statistics, self.name, self.steps)
        self.statistics.add_means(statistics)

    def _add_episodes(self, episodes: Episodes, rivals: Sequence[Snapshot] = ()) -> None:
        if self._episode_listener:
            self._episode_listener(episodes)
            return
        self.score.add(episodes)
        if self.alternating_play and self.learning:
            self.alternating_play.rate(episodes, rivals)

    def _stop_storing(self) -> None:
        self.actor.stop_storing()

    # Experience that rollout workers play

    def divert_episodes(self, listener: Callable[[Episodes], None]) -> None:
        """In a worker: hand each ended episode to `listener`, in place of scoring it."""
        self._episode_listener = listener

    def leave_learning_to_workers(self) -> None:
        if self.auxiliary.distillation:
            raise UsageError(
                f"The earlier policy cannot teach {self.name} while its workers do the learning. "
                "Set env_settings.num_workers to 0 for the first carry_over.teaching_steps "
                f"({self.settings.carry_over.teaching_steps:,}), and then resume with workers."
            )
        self.learns_elsewhere = True

    def ingest(
        self, worker: int, result: RolloutResult, rivals: Sequence[Snapshot], *, outdated: bool
    ) -> None:
        """Take in what a worker has played, in self-play against `rivals`.

        An `outdated` result was requested before the lessons or the learning team changed, so its
        episodes are not scored.
        """
        self.actor.add_steps(
            result.steps, has_group_rewards=result.has_group_rewards, has_masks=result.has_masks
        )
        if len(result.latest.agent):
            self.latest = result.latest
        for episodes in result.episodes:
            if outdated:
                self.score.count(episodes)
            else:
                self._add_episodes(episodes, rivals)
        if play := self.alternating_play:
            for team, steps in result.opponent_steps.items():
                play.opponents[team].actor.add_steps(steps)
            if not outdated:
                for team, episodes in result.opponent_episodes:
                    play.opponents[team].actor.report(episodes)
        if not self.learning:
            return
        if result.segment:
            if worker not in self._writers:
                self._writers[worker] = SegmentWriter(self.ring, worker)
            self._prioritize(self._writers[worker].append(result.segment), result.errors)
        self.algorithm.add_gradient_steps(result.gradient_steps)
        self.statistics.add_means(result.losses)

    def abandon_worker(self, worker: int) -> None:
        """Cut off the open episodes of a worker that has failed."""
        if worker in self._writers:
            self._writers[worker].cut_off()

    def _prioritize(self, numbers: Array, errors: Array | None) -> None:  # noqa: B027
        """Give new rows their first priorities. Only a trainer with prioritised replay has any."""

    # Saving and resuming

    def state_dict(self) -> dict[str, Any]:
        """What a resumed run needs besides the algorithm's state dict, as plain data."""
        distillation = self.auxiliary.distillation
        return self.score.state_dict() | {
            "steps": self.steps,
            "gradient_steps": self.algorithm.gradient_steps,
            "self_play": self.self_play and self.self_play.state_dict(),
            "random": self.random.bit_generator.state,
            "statistics": self.statistics.state(),
            "earlier_steps": self.actor.earlier_steps,
            "has_group_rewards": self.actor.has_group_rewards,
            "observation_means": self._observation_means(),
            "highest_rate": self.algorithm.highest_rate,
            "protection": self.algorithm.protection(),
            "distillation": distillation and distillation.state_dict(),
        }

    def _observation_means(self) -> dict[int, list[float]]:
        """By vector sensor, for a later scene that lacks it. A normaliser has them already."""
        ring, count = self.ring, min(self.settings.hyperparameters.buffer_size, MEAN_ROWS)
        saved_at, saved = self._saved_means
        if self.settings.network_settings.normalize or not ring.count or self.steps == saved_at:
            return saved
        slots = ring.newest_slots(count)
        columns = enumerate(ring.columns.observations[: len(self.spec.observations)])
        return {n: x[slots].mean(0, dtype=float).tolist() for n, x in columns if x.ndim == 2}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Whatever was not saved, as in a checkpoint of ML-Agents, stays as it is.

        A teacher is left to `resume_teaching`, which can build networks.
        """
        state = self.state_dict() | dict(saved)
        steps, has_group_rewards = state["steps"] - self.steps, state["has_group_rewards"]
        self.actor.add_steps(steps, has_group_rewards=has_group_rewards)
        self.score.load_state_dict(state)
        self.algorithm.add_gradient_steps(state["gradient_steps"] - self.algorithm.gradient_steps)
        self.random.bit_generator.state = state["random"]
        self.statistics.load(state["statistics"])
        self.actor.earlier_steps = state["earlier_steps"]
        self._saved_means = self.steps, state["observation_means"]
        self.algorithm.highest_rate = state["highest_rate"]
        self.algorithm.load_protection(state["protection"])
        if self.self_play and state["self_play"]:
            self.self_play.load_state_dict(state["self_play"])

    def replay(self, *, is_stop: bool = False) -> dict[str, Array] | None:
        """The experience that is to be saved with a checkpoint, if any.

        A replay buffer always is. A rollout is at a stop, if training has yet to finish.
        """
        is_unfinished = is_stop and self.steps < self.algorithm.annealing.end
        is_wanted = self.settings.hyperparameters.replays or is_unfinished
        return self._replay_state() if is_wanted and self.ring.count else None

    def restore_replay(self, path: Path) -> None:
        """Fill the buffer from a saved replay, once the checkpoint is loaded and before any step.

        Raises UsageError if the file is missing, is damaged or does not fit, and RunError if memory
        runs short or the file cannot be read just now. Either leaves the buffer empty and usable.
        """
        try:
            with open_replay(path) as replay:
                if not self.ring.fits(replay):
                    raise UsageError(f"{path} does not fit {self.name}.")
                self._check_room_for(len(replay["rows"]), path)
                self.load_replay(replay)
        except BaseException:
            self._empty_buffer()
            raise

    def load_replay(self, replay: SavedReplay) -> None:
        self.ring.load_state_dict(replay)
        self.rows_normalized = int(replay.get("rows_normalized", self.ring.count))
        self.auxiliary.load_replay(replay)

    def _replay_state(self) -> dict[str, Array]:
        normalized = {"rows_normalized": np.array(self.rows_normalized)}
        return self.ring.state_dict() | self.auxiliary.replay_state() | normalized

    def _empty_buffer(self) -> None:
        """Undo as much of `load_replay` as was done."""
        self.ring.clear()
        self.rows_normalized = 0
        self.auxiliary.load_replay({})

    def _check_room_for(self, rows: int, path: Path) -> None:
        """A system that runs out of memory may kill the process, with no error to catch."""
        size = min(rows, self.ring.capacity) * self.ring.layout.itemsize
        in_use, limit = memory_in_use(), memory_limit()
        if in_use + size > limit.size:
            raise RunError(
                f"There is not enough memory to load {path}: it needs {in_words(size)} besides the "
                f"{in_words(in_use)} in use, and {limit}. Resume with more memory, or lower "
                "hyperparameters.buffer_size, which keeps the newest steps."
            )

    def start_trained(self, steps: int) -> None:
        """Explore as little as an agent does that has trained for so many steps before this run."""
        self.actor.earlier_steps = steps
