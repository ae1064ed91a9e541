"""The settings of MADDPG."""

from collections.abc import Iterator, Mapping

from attrs import Factory, frozen

from rltrain.config.environment_kinds import kind_of
from rltrain.config.fields import derived, redefault, setting
from rltrain.config.hyperparameters.common import Behavior, Conflict
from rltrain.config.hyperparameters.ddpg import DDPGSettings


def _check_visible(lists: Mapping[str, tuple[str, ...]]) -> str | None:
    blind = [agent for agent, names in lists.items() if agent not in names]
    return f"the list of {blind[0]} must include {blind[0]} itself" if blind else None


@frozen(kw_only=True)
class MADDPGSettings(DDPGSettings):
    """DDPG for a fixed set of named agents, each with a critic that sees the others."""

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
        "The number of policies, of which each agent draws one for an episode.",
        minimum=1,
        maximum=100,
        structural=True,
    )

    def conflicts(self, behavior: Behavior, env: str | None) -> Iterator[Conflict]:
        yield from super().conflicts(behavior, env)
        if not kind_of(env).names_agents:
            cause = "maddpg needs a fixed set of named agents, which Unity and Gymnasium lack"
            yield Conflict("trainer_type", f"{cause}; set a PettingZoo env, or use poca")
        if behavior.network_settings.memory:
            cause = "maddpg replays single steps, so it has no memory; stack observations instead"
            yield Conflict("network_settings.memory", cause)
        if behavior.self_play:
            cause = "maddpg learns from the experience of all sides, and past opponents store none"
            yield Conflict("self_play", f"{cause}; for variety, set sub_policies")
        if self.prioritized_replay:
            cause = "maddpg draws each agent's steps evenly, and keeps no priorities"
            yield Conflict("hyperparameters.prioritized_replay", cause)
        if self.demonstrations:
            cause = "hold one agent's steps, and maddpg's critics need all; use behavioral_cloning"
            yield Conflict("hyperparameters.demonstrations", cause)
        if behavior.behavioral_cloning and self.sub_policies > 1:
            cause = "would teach only the first sub-policy; set sub_policies to 1"
            yield Conflict("behavioral_cloning", cause)
