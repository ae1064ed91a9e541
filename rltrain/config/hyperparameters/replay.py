"""The settings of the trainers that learn from a replay buffer."""

# ruff: noqa: RUF009 (`setting` returns an attrs field)

from collections.abc import Mapping
from typing import Literal

from attrs import Factory, frozen

from rltrain.config.fields import derived, redefault, setting
from rltrain.config.hyperparameters.common import (
    Hyperparameters,
    Schedule,
    check_schedule,
)


def _own_rate(of: str) -> float | None:
    return setting(None, f"Step size of {of}; null is `learning_rate`.", minimum=0)


def _own_schedule() -> Schedule | None:
    return setting(None, "Its schedule; null is `learning_rate_schedule`.", check=check_schedule)


@frozen(kw_only=True)
class PrioritySettings:
    """How prioritised replay weighs steps."""

    alpha: float = setting(0.6, "Exponent of the error; 0 is uniform.", minimum=0, maximum=1)
    beta: float = setting(
        0.4, "Exponent of the importance weights; rises to 1 over the run.", minimum=0, maximum=1
    )
    epsilon: float = setting(1e-6, "Added to each error, so that no step is forgotten.", above=0)


@frozen(kw_only=True)
class ReplaySettings(Hyperparameters):
    """What the trainers that learn from a replay buffer share."""

    batch_size: int = redefault(Hyperparameters, "batch_size", 128)
    buffer_size: int = setting(50000, "Steps that the replay buffer holds.", minimum=1)
    learning_rate_schedule: Schedule = redefault(
        Hyperparameters, "learning_rate_schedule", "constant"
    )
    buffer_init_steps: int = setting(0, "Steps gathered before the first update.", minimum=0)
    tau: float = setting(0.005, "How far targets move in an update.", minimum=0, maximum=1)
    steps_per_update: float = setting(1.0, "Steps per gradient update.", above=0)
    reward_signal_steps_per_update: float = setting(
        derived(lambda self: self.steps_per_update),
        "Steps per update of the reward models. By default `steps_per_update`.",
        above=0,
    )
    save_replay_buffer: bool = setting(False, "Keep the replay buffer with the checkpoint.")
    n_step: int = setting(1, "Rewards summed before bootstrapping.", minimum=1, maximum=1000)
    prioritized_replay: bool = setting(False, "Replay badly predicted steps more often.")
    priority: PrioritySettings = setting(Factory(PrioritySettings), "Its constants.")
    value_loss: Literal["squared", "huber"] = setting("squared", "The loss of value estimates.")


@frozen(kw_only=True)
class SACSettings(ReplaySettings):
    """Soft actor-critic."""

    init_entcoef: float = setting(1.0, "The entropy coefficient, at the start.", minimum=0)
    critic_learning_rate: float | None = _own_rate("the critics")
    critic_learning_rate_schedule: Schedule | None = _own_schedule()
    entcoef_learning_rate: float | None = _own_rate("the entropy coefficients")
    entcoef_learning_rate_schedule: Schedule | None = _own_schedule()


@frozen(kw_only=True)
class DQNSettings(ReplaySettings):
    """Deep Q-learning, for discrete actions."""

    batch_size: int = redefault(ReplaySettings, "batch_size", 64)
    buffer_size: int = redefault(ReplaySettings, "buffer_size", 100000)
    learning_rate: float = redefault(ReplaySettings, "learning_rate", 1e-3)
    buffer_init_steps: int = redefault(ReplaySettings, "buffer_init_steps", 1000)
    steps_per_update: float = redefault(ReplaySettings, "steps_per_update", 4.0)
    reward_signal_steps_per_update: float = redefault(  # again, to follow what it is derived from
        ReplaySettings,
        "reward_signal_steps_per_update",
        derived(lambda self: self.steps_per_update),
    )
    max_grad_norm: float | None = redefault(ReplaySettings, "max_grad_norm", 10.0)
    tau: float = redefault(ReplaySettings, "tau", 0.02)
    mode: Literal["vanilla", "fixed_target", "double"] = setting(
        "double", "No target network; one that chooses and judges; one that only judges."
    )
    target_update_interval: int | None = setting(
        None, "Updates between copies to the target network; null moves it by `tau`.", minimum=1
    )
    exploration_initial_eps: float = setting(
        1.0, "Chance of a random action at the start.", minimum=0, maximum=1
    )
    exploration_final_eps: float = setting(0.05, "That chance in the end.", minimum=0, maximum=1)
    exploration_fraction: float = setting(
        0.1, "The share of `max_steps` over which it falls.", minimum=0, maximum=1
    )
    dueling: bool = setting(
        False, "Estimate a state's value apart from its actions' advantages.", structural=True
    )
    noisy: bool = setting(
        False, "Explore by learned noise in the last two layers.", structural=True
    )
    noisy_std: float = setting(0.5, "The size of that noise, at the start.", above=0)
    atoms: int = setting(
        1,
        "Above 1, learn a distribution of returns on this many points.",
        minimum=1,
        maximum=1000,
        structural=True,
    )
    value_min: float = setting(
        -100.0, "The lowest atom: no discounted return should lie below.", structural=True
    )
    value_max: float = setting(100.0, "The highest atom: none should lie above.", structural=True)
    atom_spacing: Literal["even", "logarithmic"] = setting(
        "even",
        "`logarithmic` crowds the atoms around zero, to serve small and large returns.",
        structural=True,
    )

    def output_scale(self) -> object:
        return (self.value_min, self.value_max, self.atom_spacing) if self.atoms > 1 else None


@frozen(kw_only=True)
class RainbowSettings(DQNSettings):
    """DQN with all of its parts switched on."""

    n_step: int = redefault(DQNSettings, "n_step", 3)
    prioritized_replay: bool = redefault(DQNSettings, "prioritized_replay", True)
    exploration_initial_eps: float = redefault(DQNSettings, "exploration_initial_eps", 0.0)
    exploration_final_eps: float = redefault(DQNSettings, "exploration_final_eps", 0.0)
    dueling: bool = redefault(DQNSettings, "dueling", True)
    noisy: bool = redefault(DQNSettings, "noisy", True)
    atoms: int = redefault(DQNSettings, "atoms", 51)
    atom_spacing: Literal["even", "logarithmic"] = redefault(
        DQNSettings, "atom_spacing", "logarithmic"
    )


@frozen(kw_only=True)
class DDPGSettings(ReplaySettings):
    """Deep deterministic policy gradient. Noise is on the scale of actions from -1 to 1."""

    buffer_size: int = redefault(ReplaySettings, "buffer_size", 100000)
    learning_rate: float = redefault(ReplaySettings, "learning_rate", 1e-3)
    buffer_init_steps: int = redefault(ReplaySettings, "buffer_init_steps", 1000)
    critic_learning_rate: float | None = _own_rate("the critics")
    critic_learning_rate_schedule: Schedule | None = _own_schedule()
    noise: Literal["normal", "uniform", "clipped_normal", "ornstein_uhlenbeck"] = setting(
        "normal", "What is added to continuous actions to explore."
    )
    noise_scale: float = setting(0.1, "Its deviation; for `uniform`, its bound.", minimum=0)
    noise_clip: float = setting(0.5, "The bound of `clipped_normal`.", minimum=0)
    noise_theta: float = setting(
        0.15, "How far `ornstein_uhlenbeck` returns to zero in a step.", minimum=0, maximum=1
    )
    q_increase_rate: float = setting(1.0, "Weight of errors that raise a value.", minimum=0)
    q_decrease_rate: float = setting(
        1.0, "Weight of errors that lower one. Below the other, learning is hysteretic.", minimum=0
    )
    twin_critics: bool = setting(
        False, "Bootstrap from the lesser of two critics.", structural=True
    )
    target_noise: float = setting(0.0, "Deviation of the noise on target actions.", minimum=0)
    target_noise_clip: float = setting(0.5, "The bound of that noise.", minimum=0)
    policy_delay: int = setting(1, "Critic updates per update of actor and targets.", minimum=1)


@frozen(kw_only=True)
class TD3Settings(DDPGSettings):
    """DDPG with twin critics, smoothed targets and a delayed actor."""

    twin_critics: bool = redefault(DDPGSettings, "twin_critics", True)
    target_noise: float = redefault(DDPGSettings, "target_noise", 0.2)
    policy_delay: int = redefault(DDPGSettings, "policy_delay", 2)


def _check_visible(lists: Mapping[str, tuple[str, ...]]) -> str | None:
    blind = [agent for agent, names in lists.items() if agent not in names]
    return f"the list of {blind[0]} must include {blind[0]} itself" if blind else None


@frozen(kw_only=True)
class MADDPGSettings(DDPGSettings):
    """DDPG for a fixed cast of agents, each with a critic that sees the others."""

    tolerates_lag = False  # the rows of its agents are linked as they are played
    sees_other_behaviors = True

    batch_size: int = redefault(DDPGSettings, "batch_size", 256)
    buffer_size: int = redefault(DDPGSettings, "buffer_size", 300000)
    tau: float = redefault(DDPGSettings, "tau", 0.02)
    steps_per_update: float = redefault(DDPGSettings, "steps_per_update", 12.0)
    reward_signal_steps_per_update: float = redefault(  # again, to follow what it is derived from
        DDPGSettings, "reward_signal_steps_per_update", derived(lambda self: self.steps_per_update)
    )
    visible: Mapping[str, tuple[str, ...]] = setting(
        Factory(dict),
        "By agent, the agents that its critic sees, itself among them. Without a list it sees all.",
        check=_check_visible,
        structural=True,
    )
    sub_policies: int = setting(
        1,
        "Actors, of which each agent draws one for an episode.",
        minimum=1,
        maximum=100,
        structural=True,
    )
