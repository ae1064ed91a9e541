"""The settings of PPO and POCA."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from collections.abc import Iterator

from attrs import frozen

from rltrain.config.fields import derived, setting
from rltrain.config.hyperparameters.common import (
    Behavior,
    Conflict,
    Hyperparameters,
    Schedule,
    check_schedule,
    like_learning_rate,
    unshareable,
)


@frozen(kw_only=True)
class OnPolicySettings(Hyperparameters):
    """What the trainers that learn from fresh rollouts share."""

    beta: float = setting(5e-3, "Weight of the entropy bonus.", minimum=0)
    beta_schedule: Schedule = setting(
        derived(like_learning_rate),
        "`linear` ends at 1e-5. By default `constant` if the learning rate is, else `linear`.",
        check=check_schedule,
    )
    epsilon: float = setting(0.2, "How far an update may move the probability ratio.", minimum=0)
    epsilon_schedule: Schedule = setting(
        derived(like_learning_rate),
        "`linear` ends at 0.1. By default `constant` if the learning rate is, else `linear`.",
        check=check_schedule,
    )
    lambd: float = setting(0.95, "Lambda of the advantage estimate.", minimum=0, maximum=1)
    num_epoch: int = setting(3, "Passes over the buffer in each round.", minimum=1)
    joint_ratio: bool = setting(
        False, "Clip one ratio for the whole action, not one for each dimension and branch."
    )
    normalize_rewards: bool = setting(
        False, "Divide rewards by the running size of returns.", structural=True
    )
    normalize_values: bool = setting(
        False,
        "The critic learns standardised returns, so their size does not matter.",
        structural=True,
    )
    target_kl: float | None = setting(
        None,
        "Steer the learning rate so that a round moves the policy about this far.",
        above=0,
        structural="shapes",
    )
    initial_std: float = setting(
        1.0, "First deviation of continuous samples, where 3 is a full action.", above=0
    )

    def steps_between_reports(self, workers: int) -> int:
        return max(1, self.buffer_size // (4 * workers))  # each reports four times for one buffer


@frozen(kw_only=True)
class PPOSettings(OnPolicySettings):
    """Proximal policy optimisation."""

    shared_critic: bool = setting(False, "The critic shares the actor's body.", structural=True)

    def conflicts(self, behavior: Behavior, env: str | None) -> Iterator[Conflict]:
        if self.shared_critic:
            yield from unshareable(behavior)


@frozen(kw_only=True)
class POCASettings(OnPolicySettings):
    """Posthumous credit assignment, for groups of agents."""

    def conflicts(self, behavior: Behavior, env: str | None) -> Iterator[Conflict]:
        network = behavior.network_settings
        if (width := network.for_role("critic").widths[0]) % 4:
            block = "critic_settings." if network.critic_settings.hidden_units else ""
            cause = f"must divide by 4, the heads of poca's attention, and {width} does not"
            yield Conflict(f"network_settings.{block}hidden_units", cause)
