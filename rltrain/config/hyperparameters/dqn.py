"""The settings of DQN and Rainbow."""

from collections.abc import Iterator
from typing import Literal

from attrs import frozen

from rltrain.config.fields import derived, redefault, setting
from rltrain.config.hyperparameters.common import Behavior, Conflict
from rltrain.config.hyperparameters.replay import ReplaySettings


def _has_atoms(settings: "DQNSettings") -> bool:
    return settings.atoms > 1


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
        "double",
        "`vanilla` has no target network. In `fixed_target`, one chooses and values the next "
        "action. In `double`, it only values it.",
    )
    target_update_interval: int | None = setting(
        None, "Updates between copies to the target network; null moves it by `tau`.", minimum=1
    )
    exploration_initial_eps: float = setting(
        1.0, "Chance of a random action at the start.", minimum=0, maximum=1
    )
    exploration_final_eps: float = setting(0.05, "That chance in the end.", minimum=0, maximum=1)
    exploration_fraction: float = setting(
        0.1, "The share of `max_steps` over which that chance falls.", minimum=0, maximum=1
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
        "Above 1, learn how likely each of this many total rewards (atoms) is, and not only "
        "their mean.",
        minimum=1,
        maximum=1000,
        structural=True,
    )
    value_min: float = setting(
        -100.0,
        "The lowest atom at the start. The range grows to fit returns.",
        structural=_has_atoms,
    )
    value_max: float = setting(100.0, "The highest atom at the start.", structural=_has_atoms)
    atom_spacing: Literal["even", "logarithmic"] = setting(
        "even",
        "`logarithmic` crowds the atoms around zero, to serve small and large returns.",
        structural=_has_atoms,
    )

    def conflicts(self, behavior: Behavior, env: str | None) -> Iterator[Conflict]:
        yield from super().conflicts(behavior, env)
        if self.value_min >= self.value_max:
            cause = f"{self.value_min} must be below value_max, {self.value_max}"
            yield Conflict("hyperparameters.value_min", cause)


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
