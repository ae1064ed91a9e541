"""The check for episodes that have no time limit."""

from collections.abc import Iterator

from rltrain.diagnosis.problem import Problem
from rltrain.specs import Array

LONG_EPISODE = 5000  # decisions; Unity's usual Max Step, with a Decision Period of 1
LONG_SEARCH = 1050  # just over that Max Step with a Decision Period of 5
ENOUGH_WINS = 5  # fewer do not show that nothing else ends an episode


def no_time_limit(symptom: str) -> Problem:
    return Problem(
        "never_ends",
        symptom,
        "set the agent's Max Step above 0 in the Inspector, or call EpisodeInterrupted() when time "
        "is up",
        "set env_settings.max_episode_steps",
    )


def never_ends(won: Array, longest: int) -> Iterator[Problem]:
    """`won` has a flag for each episode that ended. `longest` counts the open ones too."""
    if not len(won) and longest > LONG_EPISODE:
        yield no_time_limit(f"no episode has ended, and one has lasted {longest:,} steps")
    elif len(won) >= ENOUGH_WINS and won.all() and longest > LONG_SEARCH:
        yield no_time_limit(
            f"episodes end only at the goal, and one lasted {longest:,} steps, so an agent that is "
            "stuck stays stuck"
        )
