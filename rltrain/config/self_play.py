"""The settings of self-play."""

from attrs import frozen

from rltrain.config.fields import derived, setting
from rltrain.config.opponents import check_opponents


@frozen(kw_only=True)
class SelfPlaySettings:
    """Play against earlier copies of the policy. Any map, `{}` too, turns it on."""

    opponents: tuple[str, ...] = setting(
        (),
        "Fixed opponents that also take this behaviour's seats: each a model, `random` or "
        "`python:module:name`.",
        check=check_opponents,
    )
    simultaneous: bool = setting(
        derived(lambda self: bool(self.opponents)),
        "All teams learn at once, and not in turns as in ML-Agents. By default only with "
        "`opponents`.",
    )
    zero_sum: bool = setting(
        derived(lambda self: self.simultaneous),
        "Learn as if the winner's last reward were as large as the loser's cost, so that avoiding "
        "a decision never pays. By default as `simultaneous`.",
    )
    save_steps: int = setting(
        20000, "Steps between snapshots of the policy, which later serve as opponents.", minimum=1
    )
    team_change: int = setting(
        derived(lambda self: 5 * self.save_steps),
        "Steps for which one team learns before another does, unless `simultaneous`. By default "
        "five times `save_steps`.",
        minimum=1,
    )
    swap_steps: int = setting(
        2000, "Steps that an opponent plays before another one is drawn.", minimum=1
    )
    window: int = setting(10, "How many snapshots can be drawn as opponents.", minimum=1)
    play_against_latest_model_ratio: float = setting(
        0.5,
        "The chance that the opponent is the present policy, and not a snapshot.",
        minimum=0,
        maximum=1,
    )
    initial_elo: float = setting(1200.0, "The Elo rating at the start.")

    @property
    def meets_opponents(self) -> bool:
        """Whether any game is played against something other than the live policy."""
        return self.play_against_latest_model_ratio < 1
