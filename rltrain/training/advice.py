"""Advice to the user: signs that a run is going wrong, each logged once with the setting to change.

A behaviour is checked whenever its steps have grown by a tenth, so about 150 times in ten million
steps. The rules read its counters and its ring, and so do not depend on `summary_freq`. Those
about mistakes in the game take their checks and their words from `diagnosis/`.
"""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import fmean, pstdev

import numpy as np
import psutil

from rltrain.config.environment_kinds import kind_of
from rltrain.config.registry import GROUP_TRAINER
from rltrain.config.settings import RunSettings
from rltrain.diagnosis import rewards
from rltrain.diagnosis.endings import LONG_EPISODE, no_time_limit
from rltrain.diagnosis.game_errors import BuildLogs
from rltrain.diagnosis.observations import constant_sensors
from rltrain.diagnosis.problem import Problem
from rltrain.environments.manager import how_to_use_more_cores
from rltrain.environments.survey import never_varies
from rltrain.networks.policy import GaussianPolicy
from rltrain.processes.resources import usable_cores
from rltrain.specs import Array
from rltrain.training.trainers.base import Trainer
from rltrain.training.trainers.scores import RECENT
from rltrain.wording import counted

logger = logging.getLogger(__name__)

SAMPLE = 256  # the newest rows, which the rules look at
REWARD_SAMPLE = 4096  # the same for rewards, whose rare values matter
ENOUGH_EPISODES, ENOUGH_STEPS = 20, 2000  # for a rule to draw a conclusion
HUGE = 50.0  # root mean square of one feature
EARLY = 0.25  # the share of max_steps that counts as early
COLLAPSED = 0.05  # the share of its first randomness at which a policy has stopped exploring
FLAT_STEPS = 100_000  # after which a long run's curve counts as flat, though it is still early
AT_LIMIT = 0.98  # the size from which an action counts as at its limit
SATURATED = 0.9  # the share of such actions that is too much
WATCHED_SECONDS = 60.0  # before a run's speed is judged
LONG_RUN_SECONDS = 600.0  # a shorter run is not worth speeding up


class History:
    """One behaviour's trainer, and what the earlier checks of it have found."""

    def __init__(self, trainer: Trainer, run: RunSettings, seconds: Mapping[str, float]) -> None:
        self.trainer, self.settings, self.env = trainer, trainer.settings, run.env_settings
        self.first_step = self.next_check = trainer.steps
        self.first_seconds = dict(seconds)
        self._rules = list(RULES)  # those whose advice has not been given yet
        # Flat returns and low entropy are no sign of trouble in a policy that may be good already,
        # or that learns from more than the task's reward.
        self.is_untrained = not (
            run.checkpoint_settings.resume
            or run.checkpoint_settings.initialize_from
            or self.settings.init_path
            or self.settings.behavioral_cloning
        )
        signals = self.settings.reward_signals.keys()
        self.from_scratch = self.is_untrained and signals == {"extrinsic"}
        self.needs_rewards = self.is_untrained and "extrinsic" in signals and "gail" not in signals
        self.is_alone = True  # whether the run has no other behaviour
        self.first_returns: list[float] = []
        self.first_randomness: float | None = None
        self.lengths: set[int] = set()  # of episodes, until the returns have varied
        self.has_varied = self.has_improved = False
        self.unchanged: dict[int, Array] | None = None  # by sensor, the one value that it has shown

    @property
    def steps(self) -> int:
        """The steps since this run was started or resumed."""
        return self.trainer.steps - self.first_step

    @property
    def is_early(self) -> bool:
        return self.trainer.steps <= EARLY * self.settings.planned_steps

    @property
    def is_stuck(self) -> bool:
        """Whether the reward is expected to rise, and has not. In self-play it never does."""
        has_not_risen = len(self.first_returns) == ENOUGH_EPISODES and not self.has_improved
        return has_not_risen and self.from_scratch and not self.settings.self_play

    @property
    def is_flat(self) -> bool:
        """Whether the reward should have risen by now, and has not."""
        is_due = self.steps >= ENOUGH_STEPS and (not self.is_early or self.steps >= FLAT_STEPS)
        return is_due and self.is_stuck

    def check(self) -> list[str]:
        """Look at the behaviour again, and return the advice that has not been given before."""
        self._update()
        advice = {rule: sentence for rule in self._rules if (sentence := rule(self))}
        self._rules = [rule for rule in self._rules if rule not in advice]
        return list(advice.values())

    def tell(self, problems: Iterable[Problem]) -> str | None:
        """The first of these, in the terms of the game's language."""
        in_unity = kind_of(self.env.env).is_program
        return next((each.describe(in_unity=in_unity) for each in problems), None)

    def _update(self) -> None:
        self.next_check = self.trainer.steps + 1 + self.steps // 10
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

        if self.trainer.ring.count and self.unchanged != {}:
            self._compare_observations()

    def _compare_observations(self) -> None:
        columns = self.trainer.ring.columns.observations[: len(self.trainer.spec.observations)]
        numbers = range(len(columns)) if self.unchanged is None else self.unchanged
        seen = {n: values for n in numbers if (values := self.newest(columns[n])).size}
        if seen:
            first = self.unchanged or {n: values[0].copy() for n, values in seen.items()}
            self.unchanged = {
                n: first[n] for n, values in seen.items() if (values == first[n]).all()
            }

    def newest(self, column: Array) -> Array:
        """The column's values in the newest rows that hold a decision."""
        ring = self.trainer.ring
        slots = ring.newest_slots(SAMPLE)
        return column[slots[~ring.columns.final[slots]]]

    def usual_rewards(self) -> Array:
        """The rewards of the newest steps that ended no episode."""
        ring = self.trainer.ring
        slots, columns = ring.newest_slots(REWARD_SAMPLE), ring.columns
        slots = slots[~columns.final[slots]]
        slots = slots[~columns.final[ring.slots(columns.next[slots])]]
        return columns.reward[slots] + columns.group_reward[slots]

    def randomness(self) -> float | None:
        """How random the latest actions were, from their entropy. It is zero if they never vary."""
        log_prob = self.newest(self.trainer.ring.columns.log_prob)  # [B, A + branches]
        if not isinstance(self.trainer.policy, GaussianPolicy) or len(log_prob) < ENOUGH_EPISODES:
            return None
        entropy, size = -log_prob.mean(0), self.trainer.spec.actions.continuous_size
        return float(np.exp(entropy[:size]).sum() + entropy[size:].sum())


def few_updates(history: History) -> str | None:
    if history.settings.is_auto:
        return None
    count, fewest, setting = history.settings.hyperparameters.updates_in(
        history.settings.planned_steps
    )
    if count >= fewest:
        return None
    updates = counted(count, "update")
    return (
        f"max_steps leaves room for about {updates}, too few to learn "
        f"from, so raise it or lower hyperparameters.{setting}"
    )


def no_episode_ends(history: History) -> str | None:
    age = history.newest(history.trainer.ring.columns.age).max(initial=0)
    overdue = age >= LONG_EPISODE and not history.env.max_episode_steps
    late = history.steps >= max(ENOUGH_STEPS, history.settings.planned_steps / 2)
    is_carried = history.trainer.actor.earlier_steps  # and so may be good enough to last long
    if history.trainer.score.episodes or not (overdue or (late and not is_carried)):
        return None
    symptom = (
        f"no episode has ended in {history.trainer.steps:,} steps, so there is no reward to report"
    )
    if history.env.max_episode_steps:
        return f"{symptom}; lower env_settings.max_episode_steps"
    return history.tell([no_time_limit(symptom)])


def reward_never_varies(history: History) -> str | None:
    score = history.trainer.score
    if history.has_varied or not (score.returns and history.needs_rewards):
        return None
    if not history.from_scratch:  # a bonus for exploring is at work, and needs time to find one
        is_due = rewards.is_unpaid_for_long(score.episodes, history.steps)
        return history.tell([rewards.no_reward(score.episodes, score.returns[0])] if is_due else [])
    enough = len(score.returns) >= (RECENT if history.is_early else ENOUGH_EPISODES)
    if not (enough and history.steps >= ENOUGH_STEPS):
        return None
    cure = "add reward_signals.curiosity"
    return history.tell([rewards.no_reward(len(score.returns), score.returns[0], if_rare=cure)])


def winning_does_not_pay(history: History) -> str | None:
    """Warn of rewards that favour lasting or failing over the goal. Rivals' rewards do not tell."""
    log = history.trainer.score.log
    if history.settings.self_play or not history.trainer.ring.count:
        return None
    usual, latest = history.usual_rewards(), log.latest()
    # Unity does not say whose a statistic is, and one behaviour's success may be another's failure.
    is_own = history.is_alone or not kind_of(history.env.env).is_program
    if not is_own:
        latest = latest._replace(success=np.full(len(latest.success), np.nan))
    problems = [*rewards.reward_farming(latest, usual), *rewards.dying_pays(latest, usual)]
    if is_own and log.success_tag:
        ends = log.first(2 * RECENT), log.latest(2 * RECENT)
        problems += rewards.reward_without_success(*ends, usual, log.success_tag)
    return history.tell(problems)


def huge_observations(history: History) -> str | None:
    if history.settings.network_settings.normalize:
        return None
    trainer = history.trainer
    columns = trainer.ring.columns.observations
    for sensor, column in zip(trainer.spec.observations, columns, strict=False):
        # Only vectors are ever normalised.
        if len(sensor.shape) == 1 and sensor.dtype == "float32":
            values = history.newest(column).astype(float)
            if values.size and (size := np.sqrt(np.square(values).mean(0).max())) > HUGE:
                return (
                    f"the observation {sensor.name!r} holds values of about {size:,.0f}, where "
                    "networks want about 1, so set network_settings.normalize to true"
                )
    return None


def observation_never_changes(history: History) -> str | None:
    if not (history.unchanged and history.is_flat):
        return None
    sensors = [history.trainer.spec.observations[n] for n in history.unchanged]
    return f"the reward has not risen, and {history.tell([constant_sensors(sensors)])}"


def actions_saturate(history: History) -> str | None:
    actions = np.abs(history.newest(history.trainer.ring.columns.continuous))
    if not (
        actions.size and history.is_flat and (share := (actions > AT_LIMIT).mean()) > SATURATED
    ):
        return None
    also = (
        "" if history.settings.network_settings.normalize else "set network_settings.normalize or "
    )
    return (
        f"the reward has not risen, and {share:.0%} of the continuous actions are at their limits, "
        f"where they no longer explore; {also}lower hyperparameters.learning_rate"
    )


def entropy_collapsed(history: History) -> str | None:
    """Warn if the policy has stopped exploring early, unless its reward has risen."""
    first, now = history.first_randomness, history.randomness()
    collapsed = first and now is not None and now < COLLAPSED * first
    if not (collapsed and history.is_early and history.is_stuck):
        return None
    has_beta = hasattr(history.settings.hyperparameters, "beta")
    also = " or raise hyperparameters.beta" if has_beta else ""
    return (
        f"entropy has collapsed by step {history.steps:,} and the reward has not risen, so the "
        f"policy has stopped exploring; lower hyperparameters.learning_rate{also}"
    )


def group_rewards_ignored(history: History) -> str | None:
    """Warn of group rewards, unless the algorithm uses groups or its critics see all agents."""
    trainer = history.trainer
    if history.settings.self_play and history.settings.self_play.simultaneous:
        return None  # there, a critic for groups often costs more than it gains
    sees_others = history.settings.hyperparameters.sees_other_behaviors
    if trainer.algorithm.learns_in_groups or sees_others or not trainer.actor.has_group_rewards:
        return None
    return (
        f"its agents get group rewards, but {history.settings.trainer_type} ignores groups and "
        "only adds those rewards to each agent's own, so an agent gets no credit for what its "
        "group earns after it has left; "
        f"set trainer_type to {GROUP_TRAINER}"
    )


RULES: tuple[Callable[[History], str | None], ...] = (
    few_updates,
    no_episode_ends,
    reward_never_varies,
    winning_does_not_pay,
    huge_observations,
    observation_never_changes,
    actions_saturate,
    entropy_collapsed,
    group_rewards_ignored,
)


def waits_while_cores_idle(history: History, seconds: Mapping[str, float]) -> str | None:
    """Warn if a long run mostly waits for its environment while cores are free.

    This rule is about the whole run. `history` only tells how far the run has got.
    """
    spent = {phase: total - history.first_seconds[phase] for phase, total in seconds.items()}
    so_far, stop = sum(spent.values()), history.settings.stop
    # Busy cores since the last check. Other programs' load may be on the cores that this run has.
    busy = sum(psutil.cpu_percent(percpu=True)) / 100
    if so_far < WATCHED_SECONDS or not history.steps:
        return None
    in_all = so_far * (history.settings.planned_steps - history.first_step) / history.steps
    if stop and stop.minutes:
        in_all = min(in_all, 60 * stop.minutes)
    share, fix = spent["environment"] / so_far, how_to_use_more_cores(history.env)
    if in_all < LONG_RUN_SECONDS or share < 0.7 or usable_cores() - busy < 0.8 or not fix:
        return None
    return f"{share:.0%} of the time goes to the environment while cores are idle, so {fix}"


class Advisor:
    """Checks each learning behaviour against the rules now and then, and logs their advice."""

    def __init__(self, settings: RunSettings, file: Path | None = None) -> None:
        """`file` keeps the advice for the report, over all launches. Builds log into its folder."""
        self.settings, self._file = settings, file
        self._histories: dict[Trainer, History] = {}
        self._told_of_waiting = False
        self._build_logs = BuildLogs(file.parent, since=time.time()) if file else None

    def advise(self, trainers: Iterable[Trainer], seconds: Mapping[str, float]) -> None:
        """`seconds` is the time so far in each phase of the loop."""
        for trainer in trainers:
            if trainer not in self._histories:
                self._histories[trainer] = History(trainer, self.settings, seconds)
            history = self._histories[trainer]
            if trainer.steps >= history.next_check and trainer.learning:
                history.is_alone = len(self._histories) == 1
                self._examine(history, seconds)

    def _examine(self, history: History, seconds: Mapping[str, float]) -> None:
        for advice in history.check():
            self._give(f"Advice for {history.trainer.name}: {advice}.")
        if not self._told_of_waiting and (sentence := waits_while_cores_idle(history, seconds)):
            self._told_of_waiting = True
            self._give(f"Advice: {sentence}.")
        if self._build_logs and (sentence := history.tell(self._build_logs.problems())):
            self._build_logs = None
            self._give(f"Advice: {sentence}. The details are in run_logs/Player-*.log.")

    def _give(self, advice: str) -> None:
        logger.warning("%s", advice)
        if self._file:
            with (
                suppress(OSError),
                self._file.open("a", encoding="utf-8", errors="replace") as file,
            ):
                print(advice, file=file)
