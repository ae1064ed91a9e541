"""The settings of Ape-X (Horgan et al. 2018): DQN or DDPG, fed by many actors."""

from typing import Self

from attrs import evolve, frozen

from rltrain.config.fields import derived, redefault, setting
from rltrain.config.hyperparameters.ddpg import DDPGSettings
from rltrain.config.hyperparameters.dqn import DQNSettings


def _refresh_steps() -> int:
    return setting(400, "Steps that an actor plays with one copy of the weights.", minimum=1)


def _set_by_actor_eps() -> float:
    meaning = "Has no effect: each actor has its own chance. The curve shows the first's."
    return setting(derived(lambda self: self.actor_eps), meaning, minimum=0, maximum=1)


@frozen(kw_only=True)
class ApexDQNSettings(DQNSettings):
    """Double dueling DQN on prioritised n-step replay, fed by actors that explore unequally."""

    wants_workers = workers_prioritize = True

    n_step: int = redefault(DQNSettings, "n_step", 3)
    prioritized_replay: bool = redefault(DQNSettings, "prioritized_replay", True)
    dueling: bool = redefault(DQNSettings, "dueling", True)
    refresh_steps: int = _refresh_steps()
    actor_eps: float = setting(
        0.4,
        "The first actor's chance of a random action.",
        minimum=0,
        maximum=1,
    )
    actor_eps_exponent: float = setting(
        7.0, "The last actor's chance is `actor_eps` to the power of 1 plus this.", minimum=0
    )
    exploration_initial_eps: float = _set_by_actor_eps()
    exploration_final_eps: float = _set_by_actor_eps()

    def for_worker(self, index: int, count: int) -> Self:
        chance = self.actor_eps ** (1 + self.actor_eps_exponent * index / max(1, count - 1))
        return evolve(self, exploration_initial_eps=chance, exploration_final_eps=chance)

    def steps_between_reports(self, workers: int) -> int:
        return self.refresh_steps


@frozen(kw_only=True)
class ApexDDPGSettings(DDPGSettings):
    """DDPG on prioritised n-step replay, fed by many actors."""

    wants_workers = workers_prioritize = True

    n_step: int = redefault(DDPGSettings, "n_step", 3)
    prioritized_replay: bool = redefault(DDPGSettings, "prioritized_replay", True)
    noise_scale: float = redefault(DDPGSettings, "noise_scale", 0.3)
    steps_per_update: float = redefault(DDPGSettings, "steps_per_update", 2.0)
    reward_signal_steps_per_update: float = redefault(  # again, to follow what it is derived from
        DDPGSettings, "reward_signal_steps_per_update", derived(lambda self: self.steps_per_update)
    )
    refresh_steps: int = _refresh_steps()

    def steps_between_reports(self, workers: int) -> int:
        return self.refresh_steps
