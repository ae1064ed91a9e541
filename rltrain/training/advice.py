"""What an expert would notice about a run, told once, with the setting to change.

A behaviour is looked at whenever its steps have grown by a tenth, so about 150 times in ten
million steps. The rules read its counters and its ring, and so do not depend on `summary_freq`.
"""

import logging
from collections.abc import Callable, Iterable, Mapping
from statistics import fmean, pstdev

import numpy as np
import psutil

from rltrain.config.hyperparameters import (
    A2CSettings,
    ACERSettings,
    MADDPGSettings,
    ReplaySettings,
)
from rltrain.config.settings import EnvSettings, RunSettings
from rltrain.environments.manager import GIVEN_CLASS, is_unity
from rltrain.environments.survey import never_varies
from rltrain.networks.policy import GaussianPolicy
from rltrain.processes.cores import usable_cores
from rltrain.specs import Array
from rltrain.training.score import RECENT
from rltrain.training.trainer import Trainer

logger = logging.getLogger(__name__)

SAMPLE = 256  # the newest rows, on which a rule may judge
ENOUGH_EPISODES, ENOUGH_STEPS = 20, 2000  # to judge on
LONG_EPISODE = 5000  # steps
HUGE = 50.0  # root mean square of one feature
FEW_ROLLOUTS, FEW_BATCHES = 10, 100
EARLY, COLLAPSED = 0.25, 0.05  # shares of max_steps, and of the policy's first randomness
WATCHED_SECONDS, LONG_RUN_SECONDS = 60.0, 600.0


class Case:
    """One behaviour, and what earlier looks at it have shown."""

    def __init__(self, trainer: Trainer, run: RunSettings, seconds: Mapping[str, float]) -> None:
        self.trainer, self.settings, self.env = trainer, trainer.settings, run.env_settings
        self.first_step = self.next_look = trainer.steps
        self.first_seconds = dict(seconds)
        self.rules = list(RULES)  # those that have yet to speak
        # Of a policy that may be good already, or that learns from more than the task's reward,
        # level returns and certain actions say nothing.
        self.from_scratch = not (
            run.checkpoint_settings.resume
            or run.checkpoint_settings.initialize_from
            or self.settings.init_path
            or self.settings.behavioral_cloning
            or self.settings.reward_signals.keys() != {"extrinsic"}
        )
        self.first_returns: list[float] = []
        self.first_randomness: float | None = None
        self.lengths: set[int] = set()  # of episodes, until the returns have varied
        self.has_varied = self.has_improved = False

    @property
    def steps(self) -> int:
        """In this launch."""
        return self.trainer.steps - self.first_step

    @property
    def is_early(self) -> bool:
        return self.trainer.steps <= EARLY * self.settings.max_steps

    def look(self) -> None:
        self.next_look = self.trainer.steps + 1 + self.steps // 10
        self.first_randomness = self.first_randomness or self.randomness()
        returns, first = list(self.trainer.score.returns), self.first_returns
        if len(first) < ENOUGH_EPISODES:
            self.first_returns = returns[:ENOUGH_EPISODES]
        elif len(returns) >= ENOUGH_EPISODES:
            self.has_improved |= fmean(returns) > fmean(first) + pstdev(first) / 2
        if not self.has_varied:
            columns = self.trainer.ring.columns
            self.lengths.update(columns.age[columns.final].tolist())
            self.has_varied = not never_varies(returns, self.lengths)

    def newest(self, column: Array) -> Array:
        """Its values in the latest rows that hold a decision."""
        ring = self.trainer.ring
        slots = ring.slots(np.arange(max(ring.oldest, ring.count - SAMPLE), ring.count))
        return column[slots[~ring.columns.final[slots]]]

    def randomness(self) -> float | None:
        """Zero for a policy that always does the same. Entropy is the mean surprise of actions."""
        log_prob = self.newest(self.trainer.ring.columns.log_prob)  # [B, A + branches]
        if not isinstance(self.trainer.policy, GaussianPolicy) or len(log_prob) < ENOUGH_EPISODES:
            return None
        entropy, size = -log_prob.mean(0), self.trainer.spec.actions.continuous_size
        return float(np.exp(entropy[:size]).sum() + entropy[size:].sum())


def few_updates(case: Case) -> str | None:
    hyper, max_steps = case.settings.hyperparameters, case.settings.max_steps
    if isinstance(hyper, ReplaySettings):
        warm_up = max(hyper.buffer_init_steps, hyper.batch_size)
        count, few = int(max(0, max_steps - warm_up) / hyper.steps_per_update), FEW_BATCHES
        setting = "buffer_init_steps" if 2 * warm_up > max_steps else "steps_per_update"
    else:
        setting = "batch_size" if isinstance(hyper, A2CSettings | ACERSettings) else "buffer_size"
        count, few = max_steps // getattr(hyper, setting), FEW_ROLLOUTS
    if count >= few:
        return None
    return (
        f"max_steps leaves room for about {count} update{'s' * (count != 1)}, too few to learn "
        f"from, so raise it or lower hyperparameters.{setting}"
    )


def no_episode_ends(case: Case) -> str | None:
    age = case.newest(case.trainer.ring.columns.age).max(initial=0)
    overdue = age >= LONG_EPISODE and not case.env.max_episode_steps
    late = case.steps >= max(ENOUGH_STEPS, case.settings.max_steps / 2)
    if case.trainer.score.episodes or not (overdue or late):
        return None
    return (
        f"no episode has ended in {case.trainer.steps:,} steps, so there is no reward to report; "
        f"{'lower' if case.env.max_episode_steps else 'set'} env_settings.max_episode_steps"
    )


def reward_never_varies(case: Case) -> str | None:
    returns = case.trainer.score.returns
    enough = len(returns) >= (RECENT if case.is_early else ENOUGH_EPISODES)
    if case.has_varied or not (enough and case.steps >= ENOUGH_STEPS and case.from_scratch):
        return None
    return (
        f"the last {len(returns)} episodes all earned {returns[0]:g}, which gives nothing to learn "
        "from, so check the rewards or, if they are only rare, add reward_signals.curiosity"
    )


def huge_observations(case: Case) -> str | None:
    if case.settings.network_settings.normalize:
        return None
    trainer = case.trainer
    columns = trainer.ring.columns.observations
    for sensor, column in zip(trainer.spec.observations, columns, strict=False):
        # Only vectors are ever normalised.
        if len(sensor.shape) == 1 and sensor.dtype == "float32":
            values = case.newest(column).astype(float)
            if values.size and (size := np.sqrt(np.square(values).mean(0).max())) > HUGE:
                return (
                    f"the observation {sensor.name!r} holds values of about {size:,.0f}, where "
                    "networks want about 1, so set network_settings.normalize to true"
                )
    return None


def entropy_collapsed(case: Case) -> str | None:
    """A policy that is sure of itself because it has learned the task is left alone."""
    first, now = case.first_randomness, case.randomness()
    stuck = len(case.first_returns) == ENOUGH_EPISODES and not case.has_improved
    telling = case.from_scratch and not case.settings.self_play  # where reward stays level anyway
    collapsed = first and now is not None and now < COLLAPSED * first
    if not (collapsed and case.is_early and stuck and telling):
        return None
    also = " or raise hyperparameters.beta" * hasattr(case.settings.hyperparameters, "beta")
    return (
        f"entropy has collapsed by step {case.steps:,} and the reward has not risen, so the policy "
        f"has stopped exploring; lower hyperparameters.learning_rate{also}"
    )


def group_rewards_without_poca(case: Case) -> str | None:
    """MADDPG is left alone, since its critics see the other agents."""
    trainer = case.trainer
    is_maddpg = isinstance(case.settings.hyperparameters, MADDPGSettings)
    if trainer.algorithm.learns_in_groups or is_maddpg or not trainer.actor.has_group_rewards:
        return None
    return (
        f"its agents get group rewards, but {case.settings.trainer_type} ignores groups and only "
        "adds those rewards to each agent's own, so an agent gets no credit for what its group "
        "earns after it has left, and the reward curve leaves them out; set trainer_type to poca"
    )


RULES: tuple[Callable[[Case], str | None], ...] = (
    few_updates,
    no_episode_ends,
    reward_never_varies,
    huge_observations,
    entropy_collapsed,
    group_rewards_without_poca,
)


def waits_while_cores_idle(case: Case, seconds: Mapping[str, float]) -> str | None:
    """This one is about the whole run, of which the case tells how far it has got."""
    spent = {phase: total - case.first_seconds[phase] for phase, total in seconds.items()}
    so_far, stop = sum(spent.values()), case.settings.stop
    # Since the last look. Whatever the machine is busy with may be on the cores that we have.
    busy = sum(psutil.cpu_percent(percpu=True)) / 100
    if so_far < WATCHED_SECONDS or not case.steps:
        return None
    in_all = so_far * (case.settings.max_steps - case.first_step) / case.steps
    if stop and stop.minutes:
        in_all = min(in_all, 60 * stop.minutes)
    share, cure = spent["environment"] / so_far, _more_copies(case.env)
    if in_all < LONG_RUN_SECONDS or share < 0.7 or usable_cores() - busy < 0.8 or not cure:
        return None
    return f"{share:.0%} of the time goes to the environment while cores are idle, so {cure}"


def _more_copies(env: EnvSettings) -> str | None:
    if env.cluster or str(env.env).startswith(f"{GIVEN_CLASS}:"):
        return None  # this machine's cores are not the ones, or no setting would use them
    if env.env is None:
        return "make a build, name it in env_settings.env and raise num_envs"
    if is_unity(env.env):
        return "raise env_settings.num_envs"
    if max(1, env.num_workers or 0) < env.num_envs:
        return "raise env_settings.num_workers, or num_envs if each copy has a worker"
    return "raise env_settings.num_envs" + " and num_workers" * (env.num_workers is not None)


class Adviser:
    def __init__(self, settings: RunSettings) -> None:
        self.settings = settings
        self._cases: dict[Trainer, Case] = {}
        self._told_of_waiting = False

    def advise(self, trainers: Iterable[Trainer], seconds: Mapping[str, float]) -> None:
        """`seconds` is the time so far in each phase of the loop."""
        for trainer in trainers:
            if trainer not in self._cases:
                self._cases[trainer] = Case(trainer, self.settings, seconds)
            if trainer.steps >= (case := self._cases[trainer]).next_look and trainer.learning:
                self._examine(case, seconds)

    def _examine(self, case: Case, seconds: Mapping[str, float]) -> None:
        case.look()
        for rule in list(case.rules):
            if sentence := rule(case):
                case.rules.remove(rule)
                logger.warning("Advice for %s: %s.", case.trainer.name, sentence)
        if not self._told_of_waiting and (sentence := waits_while_cores_idle(case, seconds)):
            self._told_of_waiting = True
            logger.warning("Advice: %s.", sentence)
