"""All the checks that random play can answer."""

from collections.abc import Iterator

import numpy as np

from rltrain.config.environment_kinds import kind_of
from rltrain.config.settings import EnvSettings
from rltrain.diagnosis import rewards
from rltrain.diagnosis.actions import dead_actions
from rltrain.diagnosis.endings import never_ends
from rltrain.diagnosis.observations import constant_observations, unseen_tags, world_positions
from rltrain.diagnosis.problem import Problem
from rltrain.environments.survey import Survey


def problems_in(found: Survey, settings: EnvSettings, *, is_alone: bool) -> Iterator[Problem]:
    """`is_alone` tells whether the game has no other behaviour."""
    seen, spec = found.steps.sightings(), found.spec
    if seen is None:
        return
    if not (np.isfinite(seen.features).all() and np.isfinite(seen.reward).all()):
        yield Problem(
            "not_finite",
            "an observation or a reward was NaN or infinite, which stops training",
            "look for a division by zero in CollectObservations or in an AddReward(...)",
            "look for a division by zero in step",
        )
        return
    episodes, usual = found.outcomes.latest(), found.usual_rewards
    won = rewards.wins(episodes, usual) | (episodes.success == 1)  # paid or not
    wins, in_unity = int(won.sum()), kind_of(settings.env).is_program
    interacts = found.grouped or len(found.teams) > 1 or not is_alone

    yield from constant_observations(seen, spec, wins=wins, in_unity=in_unity)
    yield from unseen_tags(seen, spec, wins=wins)
    yield from world_positions(seen, spec)
    yield from dead_actions(seen, spec, episodes, wins=wins, interacts=interacts)
    played = len(found.returns), len(found.rewards)
    if not (any(found.rewards) or seen.reward.any()) and rewards.is_unpaid_for_long(*played):
        yield rewards.no_reward(len(found.returns))
    yield from rewards.reward_after_end(seen)
    yield from rewards.reward_farming(episodes, usual)
    yield from rewards.dying_pays(episodes, usual)
    if not (settings.max_episode_steps or spec.time_limit or found.time_limit):
        yield from never_ends(won, found.longest)
