"""The settings of self-play."""

from attrs import frozen

from rltrain.config.fields import derived, setting


@frozen(kw_only=True)
class SelfPlaySettings:
    """Play against earlier copies of the policy. Any map, `{}` too, turns it on."""

    save_steps: int = setting(
        20000, "Steps between snapshots of the policy, which later serve as opponents.", minimum=1
    )
    team_change: int = setting(
        derived(lambda self: 5 * self.save_steps),
        "Steps for which one team learns before another does. By default five times `save_steps`.",
        minimum=1,
    )
    swap_steps: int = setting(
        2000, "Steps that an opponent plays before another one is drawn.", minimum=1
    )
    window: int = setting(
        10, "How many of the latest snapshots can be drawn as opponents.", minimum=1
    )
    play_against_latest_model_ratio: float = setting(
        0.5,
        "The chance that the opponent is the present policy, and not a snapshot.",
        minimum=0,
        maximum=1,
    )
    initial_elo: float = setting(1200.0, "The Elo rating at the start.")
