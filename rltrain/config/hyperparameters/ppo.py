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

    can_share_encoder = True

    beta: float = setting(
        5e-3,
        "Rewards the policy for staying random. Raise it if the agent stops exploring too early.",
        minimum=0,
    )
    beta_schedule: Schedule = setting(
        derived(like_learning_rate),
        "`linear` ends at 1e-5. By default `constant` if the learning rate is, else `linear`.",
        check=check_schedule,
    )
    epsilon: float = setting(
        0.2,
        "How much one round of updates may change the policy. Lower is steadier, but slower.",
        minimum=0,
    )
    epsilon_schedule: Schedule = setting(
        derived(like_learning_rate),
        "`linear` ends at 0.1. By default `constant` if the learning rate is, else `linear`.",
        check=check_schedule,
    )
    lambd: float = setting(
        0.95,
        "How much to rely on the rewards received (1) rather than on the critic's estimates (0).",
        minimum=0,
        maximum=1,
    )
    num_epoch: int = setting(
        3, "Passes over the gathered steps in each round of updates.", minimum=1
    )
    joint_ratio: bool = setting(
        False,
        "Apply `epsilon` to the action as a whole, and not to each continuous action and branch.",
    )
    normalize_rewards: bool = setting(
        False,
        "Rescale rewards, so that very large or small ones train as well as others.",
        structural=True,
    )
    normalize_values: bool = setting(
        False,
        "Rescale what the critic learns (PopArt), so that the size of the rewards does not matter.",
        structural=True,
    )
    target_kl: float | None = setting(
        None,
        "Adapt the learning rate so that a round changes the policy by about this KL divergence.",
        above=0,
        structural="shapes",
    )
    max_kl: float | None = setting(
        None,
        "Lower the learning rate while a round changes the policy by more than this KL divergence, "
        "such as 0.03. It cannot be combined with `target_kl`.",
        above=0,
    )
    initial_std: float = setting(
        1.0,
        "How random continuous actions are at the start. Their standard deviation is a third of "
        "this.",
        above=0,
    )

    def steps_between_reports(self, workers: int) -> int:
        return max(1, self.buffer_size // (4 * workers))  # each reports four times for one buffer

    def conflicts(self, behavior: Behavior, env: str | None) -> Iterator[Conflict]:
        if self.max_kl and self.target_kl:
            cause = "would lower the learning rate that target_kl raises. Remove one of the two"
            yield Conflict("hyperparameters.max_kl", cause)


@frozen(kw_only=True)
class PPOSettings(OnPolicySettings):
    """Proximal policy optimisation."""

    shared_critic: bool = setting(
        False, "The critic shares the policy's hidden layers.", structural=True
    )

    def conflicts(self, behavior: Behavior, env: str | None) -> Iterator[Conflict]:
        yield from super().conflicts(behavior, env)
        if self.shared_critic:
            yield from unshareable(behavior)


@frozen(kw_only=True)
class POCASettings(OnPolicySettings):
    """Posthumous credit assignment, for groups of agents."""

    def conflicts(self, behavior: Behavior, env: str | None) -> Iterator[Conflict]:
        yield from super().conflicts(behavior, env)
        network = behavior.network_settings
        if (width := network.for_role("critic").widths[0]) % 4:
            block = "critic_settings." if network.critic_settings.hidden_units else ""
            cause = f"must divide by 4, the heads of poca's attention, and {width} does not"
            yield Conflict(f"network_settings.{block}hidden_units", cause)
